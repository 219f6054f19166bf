"""An Ascent Python extract: tuned advection through the published mesh.

It reads the file that INSITU_TUNE_CONFIG names, or else insitu-tune.toml.
"""


# Ascent runs this file in __main__, whose names may be those of a Python simulation.
def _insitu_tune_extract() -> None:
    import ascent_extract

    from insitu_tune.hooks.hosted import default_config, fortran_comm, lasting_hook, serial_comm

    if hasattr(ascent_extract, "ascent_mpi_comm_id"):  # only in Ascent's MPI builds
        comm = fortran_comm(ascent_extract.ascent_mpi_comm_id())
    else:
        comm = serial_comm("Ascent")
    # It runs again in every cycle. The cycle and the time are in the mesh's state.
    lasting_hook(default_config(), comm)(ascent_extract.ascent_data())


_insitu_tune_extract()
