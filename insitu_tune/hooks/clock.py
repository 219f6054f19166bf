"""Which cycle and time the simulation is at, and whether the hook is due."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insitu_tune.core.collective import extremes, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.values import as_count
from insitu_tune.hooks.meshes import stated_cycle, stated_time

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Moment(NamedTuple):
    """`time` is None if the host does not say it."""

    cycle: int
    time: float | None


class Clock:
    """Some hosts say 0 for every cycle. Until they say otherwise, the calls are counted."""

    def __init__(self, comm: Intracomm, every: int, needs_time: bool) -> None:
        self._comm, self._every, self._needs_time = comm, every, needs_time
        self._last_cycle: int | None = None
        self._host_counts = False

    def due(self, mesh: Any, cycle: object, time: object) -> Moment | None:
        """Agree on the moment, if its cycle reaches or passes a multiple of `every`. Collective."""
        with together(self._comm):
            own = stated_cycle(mesh) if cycle is None else as_count(cycle, "cycle")
        (stated,) = extremes(self._comm, own)
        last, every = self._last_cycle, self._every
        counted = 0 if last is None else last + 1
        self._host_counts |= bool(stated and stated[1])
        self._last_cycle = now = stated[1] if stated and self._host_counts else counted
        before = now - 1 if last is None or last > now else last
        if now // every <= before // every:
            return None
        agreed = self._agree_on_time(mesh, time) if self._needs_time else None
        return Moment(now, agreed)

    def _agree_on_time(self, mesh: Any, time: object) -> float | None:
        from mpi4py import MPI

        with together(self._comm):
            own = stated_time(mesh) if time is None else time
            if own is not None and not (isinstance(own, Real) and math.isfinite(own)):
                raise InputError(f"the simulation's time must be a finite number, not {own!r}")
        latest = np.array([-math.inf if own is None else own], np.float64)
        self._comm.Allreduce(MPI.IN_PLACE, latest, MPI.MAX)
        return None if latest[0] == -math.inf else float(latest[0])
