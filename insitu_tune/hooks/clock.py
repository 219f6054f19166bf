"""Which cycle and time the simulation is at, and whether the hook is due."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import differ, extremes, together
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.convert import as_time, stated_cycle, stated_time

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_TIME_TOLERANCE = 1e-3  # relative; ranks may have summed their steps in single precision
_GARBAGE_CYCLES, _GARBAGE_TIME = 2**30, 1e30  # ranks so far apart have not merely drifted


class Moment(NamedTuple):
    """`time` is None if the host does not say it."""

    cycle: int
    time: float | None


class Clock:
    """Some hosts say 0 for every cycle. Until they say otherwise, the calls are counted.

    Where the ranks disagree, the latest cycle and time count. Ranks may say 0 or nothing.

    Attributes:
        cycle: That of the latest call; None if it was refused.
    """

    def __init__(
        self, comm: Intracomm, every: int, needs_time: bool, warn: Callable[[str, str], None]
    ) -> None:
        self._warn = warn
        self._last_time = 0.0
        self._comm, self._every, self._needs_time = comm, every, needs_time
        self.cycle: int | None = None
        self._last_cycle: int | None = None
        self._host_counts = False

    def due(self, mesh: Any, cycle: object, time: object) -> Moment | None:
        """Agree on the moment, if its cycle reaches or passes a multiple of `every`. Collective."""
        self.cycle = None
        with together(self._comm):
            own = stated_cycle(mesh) if cycle is None else as_count(cycle, "cycle")
        stated, nonzero = extremes(self._comm, own, own or None)
        if nonzero and differ(nonzero):
            self._disagree("cycle", *nonzero, _GARBAGE_CYCLES)
        last, every = self._last_cycle, self._every
        counted = 0 if last is None else last + 1
        self._host_counts |= bool(nonzero)
        now = stated[1] if stated and self._host_counts else counted
        self.cycle = self._last_cycle = now
        before = now - 1 if last is None or last > now else last
        if now // every <= before // every:
            return None
        agreed = self._agree_on_time(mesh, time) if self._needs_time else None
        return Moment(now, agreed)

    def _agree_on_time(self, mesh: Any, time: object) -> float | None:
        from mpi4py import MPI

        with together(self._comm):
            own = stated_time(mesh) if time is None else as_time(time, "the simulation's time")
        found = np.array([own is not None, *((-own, own) if own else (-math.inf, -math.inf))])
        self._comm.Allreduce(MPI.IN_PLACE, found, MPI.MAX)
        is_stated, earliest, latest = bool(found[0]), -float(found[1]), float(found[2])
        if latest == -math.inf:
            return 0.0 if is_stated else None
        if latest - earliest > _TIME_TOLERANCE * max(abs(latest), abs(self._last_time)):
            self._disagree("time", earliest, latest, _GARBAGE_TIME)
        self._last_time = latest
        return latest

    def _disagree(self, name: str, low: float, high: float, garbage: float) -> None:
        told = f"the ranks disagree on the {name}: from {low} to {high}"
        if high - low > garbage:
            raise InputError(told)
        self._warn(f"ranks' {name}", f"{told}; the latest counts")
