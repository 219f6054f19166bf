"""Hooks for hosts that run a script afresh in every cycle, as Ascent does."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from insitu_tune.hooks.hook import AdvectionHook

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_hooks: dict[tuple[str, int], AdvectionHook] = {}


def default_config() -> str:
    return os.environ.get("INSITU_TUNE_CONFIG") or "insitu-tune.toml"


def lasting_hook(config: str, comm: Intracomm) -> AdvectionHook:
    """Return this file's hook on `comm`, making it at the first call. Collective.

    Such a host gives no notice of its end. None is needed: each cycle is on disk when it is over.
    """
    key = config, comm.py2f()
    if key not in _hooks:
        _hooks[key] = AdvectionHook(config, comm=comm)
    return _hooks[key]
