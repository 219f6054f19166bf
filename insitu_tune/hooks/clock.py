"""The simulation's cycle and time: whether the hook is due, and whether time has jumped."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.core.checks import as_count, as_time
from insitu_tune.core.collective import Intracomm, differ, extremes, greatest, together
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.convert import stated

Warn = Callable[[str, str], None]  # takes a topic and a message, and warns once a topic

_TIME = "the simulation's time"
_TIME_TOLERANCE = 1e-3  # relative; ranks may have summed their steps in single precision
_GARBAGE_CYCLES, _GARBAGE_TIME = 2**30, 1e30  # ranks so far apart have not merely drifted
# The limits on an interval between two due cycles; docs/hook.md has them as a table.
_FEW_STEPS = 10_000  # an interval of up to so many is always crossed
_MANY_STEPS = 1_000_000  # a longer one is crossed only if such intervals are the rule
_MOST_STEPS = 10_000_000
_STEADY, _SUDDEN = 2, 1_000  # times the usual interval
_SUDDEN_AT_FIRST = 100_000  # where a jump costs no steps; many codes begin with a tiny time step
_OnFirst = Callable[[int, Callable[[], float | None]], None]


class DueCycle(NamedTuple):
    """A cycle in which the hook runs."""

    cycle: int
    time: float | None  # None if the host does not state it
    count_due: int  # of the due cycles so far, those that failed or were skipped included
    count_skipped: int = 0  # of those that the budget has skipped


class SimulationClock:
    """Agrees on each call's cycle and time. If the ranks differ, the latest values are used.

    A rank may state 0 or nothing. While the host states 0 for every cycle, the calls are counted.

    Args:
        needs_time: Read the time, and refuse a bad one.
        logs_time: Read the time even if it is not needed; a bad one is then none.

    Attributes:
        cycle: The latest call's cycle; None if it was refused.
        last_due: The latest cycle that was due.
        count_skipped: The hook counts here the due cycles that it skips.
    """

    def __init__(
        self, comm: Intracomm, every: int, needs_time: bool, logs_time: bool, warn: Warn
    ) -> None:
        self._comm, self._every, self._needs_time, self._warn = comm, every, needs_time, warn
        self._reads_time = needs_time or logs_time
        self._last_time, self._count_due, self.count_skipped = 0.0, 0, 0
        self.cycle: int | None = None
        self._last_cycle: int | None = None
        self._host_counts = False
        self.last_due: int | None = None
        self._stride = 0  # the most cycles between two due ones

    @property
    def next_due(self) -> int | None:
        """The first later cycle that will be due; None while the calls are counted."""
        if self._last_cycle is None or not self._host_counts:
            return None
        return (self._last_cycle // self._every + 1) * self._every

    def due(
        self, mesh: Any, cycle: object, time: object, on_first: _OnFirst | None = None
    ) -> DueCycle | None:
        """Return the cycle if it reaches or passes a multiple of `every`. Collective.

        `on_first` gets the first call's cycle and a function for its time, and may call `restore`.
        """
        self.cycle = None
        with together(self._comm):
            own = stated(mesh, "cycle", as_count) if cycle is None else as_count(cycle, "cycle")
        given, nonzero = extremes(self._comm, own, own or None)
        if nonzero and differ(nonzero):
            self._disagree("cycle", *nonzero, _GARBAGE_CYCLES)
        counted = 0 if self._last_cycle is None else self._last_cycle + 1
        self._host_counts |= bool(nonzero)
        now = given[1] if given and self._host_counts else counted
        if on_first and self._last_cycle is None:
            on_first(now, partial(self._agree_on_time, mesh, time))
        last, every = self._last_cycle, self._every
        self.cycle = self._last_cycle = now
        before = now - 1 if last is None or last > now else last
        if now // every <= before // every:
            return None
        agreed = self._agree_on_time(mesh, time) if self._reads_time else None
        self._count_due += 1
        self._stride = max(self._stride, 0 if self.last_due is None else now - self.last_due)
        self.last_due = now
        return DueCycle(now, agreed, self._count_due, self.count_skipped)

    def stored(self) -> dict[str, Any]:
        counts = {"due": self._count_due, "skipped": self.count_skipped, "stride": self._stride}
        return {"last_due": self.last_due, "time": self._last_time, **counts}

    def restore(self, stored: dict[str, Any], first: int) -> bool:
        """Go on from a checkpoint. Return whether cycles before `first` seem to have been due.

        Missed cycles count as failed ones do, if it is known how often the host calls.
        """
        self._last_cycle = self.last_due = stored["last_due"]
        self._last_time, self._stride = stored["time"], stored["stride"]
        missed: int = max(first - stored["last_due"] - 1, 0) // max(self._stride, self._every)
        self._count_due = stored["due"] + missed * bool(self._stride)
        self.count_skipped = stored["skipped"]
        return missed > 0

    def _agree_on_time(self, mesh: Any, time: object) -> float | None:
        own = None
        with together(self._comm) if self._needs_time else suppress(Exception):
            own = stated(mesh, "time", as_time) if time is None else as_time(time, _TIME)
        found = np.array([own is not None, *((-own, own) if own else (-math.inf, -math.inf))])
        greatest(self._comm, found)
        is_stated, earliest, latest = bool(found[0]), -float(found[1]), float(found[2])
        if latest == -math.inf:
            return 0.0 if is_stated else None
        tolerance = _TIME_TOLERANCE * max(abs(latest), abs(self._last_time))
        if self._needs_time and latest - earliest > tolerance:
            self._disagree("time", earliest, latest, _GARBAGE_TIME)
        self._last_time = latest
        return latest

    def _disagree(self, name: str, low: float, high: float, garbage: float) -> None:
        message = f"the ranks disagree on the {name}: from {low} to {high}"
        if high - low > garbage:
            raise InputError(message)
        self._warn(f"ranks' {name}", f"{message}; the latest counts")


class JumpDetector:
    """Tells a jump in time from an interval that tracers should cross.

    It compares each interval with the usual one: the longest that was crossed, or the last.
    An interval that spans skipped cycles is compared as its mean for a due cycle.
    """

    def __init__(self, steps: int | None, step_size: float | None, warn: Warn) -> None:
        self._steps, self._step_size, self._warn = steps or 0, step_size, warn
        self._longest = self._last = 0.0
        self._count = 0  # of the intervals so far

    def stored(self) -> dict[str, Any]:
        return {"longest": self._longest, "last": self._last, "count": self._count}

    def restore(self, stored: dict[str, Any]) -> None:
        self._longest, self._last, self._count = stored["longest"], stored["last"], stored["count"]

    def is_jump(self, last: DueCycle, now: DueCycle) -> bool:
        """Whether the tracers must start again. If so, it warns."""
        if last.time is None or now.time is None or now.time == last.time:
            return False
        span, usual = now.time - last.time, max(self._longest, self._last)
        interval = span / (1 + now.count_skipped - last.count_skipped)
        self._last, is_steady = interval, interval <= _STEADY * usual
        self._count += 1
        sudden = _SUDDEN if self._step_size or self._count > 3 else _SUDDEN_AT_FIRST
        is_jump = 0 < sudden * usual < interval or math.isinf(interval)
        cost = ""
        if self._step_size:
            steps = span / self._step_size
            cost = f", which is {steps:.3g} steps of {self._step_size:g}"
            is_jump |= steps > (_MOST_STEPS if is_steady else _MANY_STEPS)
            is_jump &= steps > max(_FEW_STEPS, self._steps)
        if not is_jump:
            self._longest = max(self._longest, interval)
        elif is_steady:
            self._warn(
                "interval",
                f"due cycles are {span:g} apart{cost}, and the limit is {_MOST_STEPS:,}: the "
                "tracers start again in every such cycle, and give no result; check that the time "
                "and step_size have one unit, or set steps to at least that count",
            )
        else:
            self._warn(
                f"jump {now.cycle}",
                f"time leaps forward from {last.time:g} to {now.time:g} in cycle {now.cycle}"
                f"{cost}, so the tracers start again",
            )
        return is_jump
