"""An Ascent Python extract: tuned advection through the published mesh.

It reads the file that INSITU_TUNE_CONFIG names, or else insitu-tune.toml.

Ascent prints only rank 0's error, and after one it stops running the script on that rank. So a
failure to set up is raised on every rank, and a cycle that fails is only a warning.
"""


# Ascent runs this file in __main__, whose names may be those of a Python simulation.
def _insitu_tune_extract() -> None:
    import ascent_extract

    is_parallel = hasattr(ascent_extract, "ascent_mpi_comm_id")  # only in Ascent's MPI builds
    if is_parallel:
        _insitu_tune_import_together(ascent_extract.ascent_mpi_comm_id())
    from insitu_tune.hooks.hosted import default_config, fortran_comm, lasting_hook, serial_comm

    if is_parallel:
        comm = fortran_comm(ascent_extract.ascent_mpi_comm_id())
    else:
        comm = serial_comm("Ascent")
    # It runs again in every cycle. The cycle and the time are in the mesh's state.
    lasting_hook(default_config(), comm).call_or_skip(ascent_extract.ascent_data())


def _insitu_tune_import_together(handle: int) -> None:
    """Import the hook on every rank, or raise on every rank. It needs nothing but mpi4py."""
    import os
    import sys
    from array import array

    try:
        import mpi4py

        mpi4py.rc.errors = "default"  # or it would stop the simulation's errors from being fatal
        from mpi4py import MPI
    except Exception as error:  # this rank cannot tell the others, which would wait for ever
        text = f"insitu-tune: error: cannot import mpi4py ({error!r}), so the job ends"
        print(text, file=sys.stderr, flush=True)
        os._exit(1)
    comm, cause = MPI.Comm.f2py(handle), None
    try:
        import insitu_tune.hooks.hosted  # noqa: F401
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    comm.Allreduce(MPI.IN_PLACE, lowest := array("i", [comm.rank if cause else comm.size]), MPI.MIN)
    if (first := lowest[0]) < comm.size:
        raise ImportError(f"rank {first} cannot import insitu-tune: {comm.bcast(cause, first)}")


_insitu_tune_extract()
