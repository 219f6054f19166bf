"""For scripts that a compiled host runs: the host, not Python, owns MPI."""

import os

import mpi4py

from insitu_tune.core.collective import Intracomm
from insitu_tune.core.communicators import attached
from insitu_tune.core.errors import InputError
from insitu_tune.core.launcher_env import launched
from insitu_tune.hooks.hook import AdvectionHook

mpi4py.rc.errors = "default"  # or it would stop the simulation's MPI errors from being fatal


def default_config() -> str:
    return os.environ.get("INSITU_TUNE_CONFIG") or "insitu-tune.toml"


def serial_comm(host: str) -> Intracomm:
    """The communicator for a host that was built without MPI."""
    if (launch := launched()) and launch.several:
        raise InputError(
            f"this {host} has no MPI, but the job has several ranks: each would advect through "
            "its own piece alone, and write the same files"
        )
    from mpi4py import MPI

    return MPI.COMM_SELF


def fortran_comm(handle: int) -> Intracomm:
    """The communicator that a host gives as the result of `MPI_Comm_c2f`."""
    from mpi4py import MPI

    return MPI.Intracomm(MPI.Comm.f2py(handle))


def lasting_hook(config: str, comm: Intracomm) -> AdvectionHook:
    """Return this file's hook on `comm`, making it at the first call. Collective.

    It is closed when the host frees `comm`, but need not be: each cycle is on disk when it is over.
    """
    if config not in (hooks := attached(comm, _LastingHooks).hooks):
        hooks[config] = AdvectionHook(config, comm=comm)
    return hooks[config]


class _LastingHooks:
    def __init__(self, _comm: Intracomm) -> None:
        self.hooks: dict[str, AdvectionHook] = {}

    def free(self) -> None:
        for hook in self.hooks.values():
            hook.close()
