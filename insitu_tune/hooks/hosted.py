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


def lasting_hook(config: str, comm: Intracomm) -> AdvectionHook:
    """Return this file's hook on `comm`, making it at the first call. Collective.

    It lasts as long as `comm`, and needs no closing: each cycle is on disk when it is over.
    """
    hooks: Any = comm.Get_attr(_key())
    if hooks is None:
        comm.Set_attr(_key(), hooks := {})
    if config not in hooks:
        hooks[config] = AdvectionHook(config, comm=comm)
    hook: AdvectionHook = hooks[config]
    return hook


@cache
def _key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()
