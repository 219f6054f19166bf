"""Fields from the bare arrays of HDF5, NetCDF and numpy files.

Each `*_file` module lists a file's arrays as `Variable`s, and `field.array_field` does the rest.
An axis is known by a letter: x, y, z, t for time, or c for the components.
"""
