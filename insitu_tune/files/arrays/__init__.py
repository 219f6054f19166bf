"""Fields from the bare arrays of HDF5, NetCDF and numpy files."""
