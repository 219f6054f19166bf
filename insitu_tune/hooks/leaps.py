"""Tell a leap in the simulation's time from an interval that tracers should cross."""

import math
from collections.abc import Callable

from insitu_tune.hooks.clock import Moment

_FEW_STEPS = 10_000  # so many are always taken
_MANY_STEPS = 1_000_000  # more are taken only if such intervals are the rule
_MOST_STEPS = 10_000_000
_STEADY, _SUDDEN = 2, 1_000  # times the usual interval
_SUDDEN_AT_FIRST = 100_000  # where a leap costs no steps; many codes begin with a tiny time step


class TimeLeaps:
    """Compares each interval with the usual one: the longest that was crossed, or the last."""

    def __init__(
        self, steps: int | None, step_size: float | None, warn: Callable[[str, str], None]
    ) -> None:
        self._steps, self._step_size, self._warn = steps or 0, step_size, warn
        self._longest = self._last = 0.0
        self._count = 0  # of the intervals so far

    def is_leap(self, last: Moment, now: Moment) -> bool:
        """Whether the tracers must start again. If so, it warns."""
        if last.time is None or now.time is None or now.time == last.time:
            return False
        interval, usual = now.time - last.time, max(self._longest, self._last)
        self._last, is_steady = interval, interval <= _STEADY * usual
        self._count += 1
        sudden = _SUDDEN if self._step_size or self._count > 3 else _SUDDEN_AT_FIRST
        is_leap = 0 < sudden * usual < interval or math.isinf(interval)
        cost = ""
        if self._step_size:
            steps = interval / self._step_size
            cost = f", which is {steps:.3g} steps of {self._step_size:g}"
            is_leap |= steps > (_MOST_STEPS if is_steady else _MANY_STEPS)
            is_leap &= steps > max(_FEW_STEPS, self._steps)
        if not is_leap:
            self._longest = max(self._longest, interval)
        elif is_steady:
            self._warn(
                "interval",
                f"due cycles are {interval:g} apart{cost}, and the limit is {_MOST_STEPS:,}: the "
                "tracers start again in every such cycle, and give no result; check that the time "
                "and step_size have one unit, or set steps to at least that count",
            )
        else:
            self._warn(
                f"leap {now.cycle}",
                f"time leaps forward from {last.time:g} to {now.time:g} in cycle {now.cycle}"
                f"{cost}, so the tracers start again",
            )
        return is_leap
