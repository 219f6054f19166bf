"""An Ascent Python extract: tuned advection through the published mesh.

It reads the file that INSITU_TUNE_CONFIG names, or else insitu-tune.toml.
"""

import ascent_extract

from insitu_tune.hooks.hosted import default_config, lasting_hook, serial_comm

if hasattr(ascent_extract, "ascent_mpi_comm_id"):  # only in Ascent's MPI builds
    from mpi4py import MPI

    comm = MPI.Intracomm(MPI.Comm.f2py(ascent_extract.ascent_mpi_comm_id()))
else:
    comm = serial_comm("Ascent")

# Ascent runs this file again in every cycle, so the hook is kept with the communicator.
lasting_hook(default_config(), comm)(ascent_extract.ascent_data())
