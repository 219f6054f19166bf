"""An Ascent Python extract: tuned advection through the published mesh.

It reads the file that INSITU_TUNE_CONFIG names, or else insitu-tune.toml.
"""

import ascent_extract
from mpi4py import MPI

from insitu_tune.hooks.hosted import default_config, lasting_hook

if hasattr(ascent_extract, "ascent_mpi_comm_id"):  # only in Ascent's MPI builds
    comm = MPI.Intracomm(MPI.Comm.f2py(ascent_extract.ascent_mpi_comm_id()))
else:
    comm = MPI.COMM_SELF

# Ascent runs this file again in every cycle, so the hook is kept in a module.
lasting_hook(default_config(), comm)(ascent_extract.ascent_data())
