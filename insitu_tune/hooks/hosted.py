"""For scripts that a compiled host runs: the host, not Python, owns MPI."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any

import mpi4py

from insitu_tune.core.errors import InputError
from insitu_tune.core.launched import launched
from insitu_tune.hooks.hook import AdvectionHook

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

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
    kept: Any = comm.Get_attr(_key())
    if kept is None:
        # On a copy, since MPI deletes the engine's attributes of `comm` in no set order with ours.
        comm.Set_attr(_key(), kept := (comm.Dup(), {}))
    own, hooks = kept
    if config not in hooks:
        hooks[config] = AdvectionHook(config, comm=own)
    hook: AdvectionHook = hooks[config]
    return hook


@cache
def _key() -> int:
    from mpi4py import MPI

    def release(comm: MPI.Comm, _key: int, kept: tuple[MPI.Comm, dict[str, AdvectionHook]]) -> None:
        own, hooks = kept
        if comm != MPI.COMM_WORLD:  # whose attributes go, if at all, when MPI has half shut down
            for hook in hooks.values():
                hook.close()
            own.Free()

    return MPI.Comm.Create_keyval(delete_fn=release)
