"""The cycles that gave no time or a very long one, and the settings to avoid because of them."""

import math
from collections import Counter, deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.space import Candidates, Point

_MOST_BARRED = 96
_LAUNCH_COST = 0.005  # assumed, as a share of a cycle
_QUARANTINE = 30  # cycles, for each cycle's time that a trial lost


class _Quarantine(NamedTuple):
    """Before cycle `until`, avoid the point and all that make at least so many `launches`."""

    until: float
    point: Point
    launches: float


class Failures:
    """What is known of the cycles that raised or were cut off.

    Attributes:
        barred: The points that are not run again.
        counts: Each point's failures since a cycle was last timed.
        baseline_cut_off: The baseline runs into a time limit.
    """

    def __init__(self) -> None:
        self.barred: deque[Point] = deque(maxlen=_MOST_BARRED)
        self.counts: Counter[Point] = Counter()
        self.baseline_cut_off = False
        self._quarantines: deque[_Quarantine] = deque(maxlen=_MOST_BARRED)

    def inherit(self, other: "Failures") -> None:
        self.barred.extend(other.barred)
        self._quarantines.extend(other._quarantines)

    def quarantine(self, point: Point, loss: float, now: int, launches: float, own: float) -> None:
        """Avoid a trial that lost so many cycles' time, for long enough to repay that.

        If it made more `launches` than the incumbent's `own`, they may be the cause. So points that
        are at least halfway to it, on a log scale, are avoided too.
        """
        limit = math.sqrt(launches * own) if launches > 1.01 * own else math.inf
        self._quarantines.append(_Quarantine(now + _QUARANTINE * loss, point, limit))

    def unbar_incumbent(self) -> None:
        """Lift the bar on an incumbent that has just failed, since the baseline fails too."""
        for point, count in self.counts.items():
            if count > 1 and point in self.barred:
                self.barred.remove(point)

    def allowed(self, candidates: Candidates, now: int) -> NDArray[np.bool_]:
        """Return whether each candidate may run."""
        active = [each for each in self._quarantines if now < each.until]
        avoided = {*self.barred, *(each.point for each in active)}
        limit = min((each.launches for each in active), default=math.inf)
        pairs = zip(candidates.points, candidates.launches.tolist(), strict=True)
        return np.array([point not in avoided and launches < limit for point, launches in pairs])

    def is_turn_of(self, baseline: Point) -> bool:
        """Whether the baseline runs next. It gets every second cycle, in case it fits again."""
        return 2 * self.counts[baseline] <= self.counts.total() + 1

    def likeliest_to_finish(self, candidates: Candidates) -> Point | None:
        """Of the points that have failed least, return the one that is expected to be fastest."""
        costs = candidates.advice - candidates.wait_cuts + _LAUNCH_COST * candidates.launches
        ranked = [
            (self.counts[point], cost, point)
            for point, cost in zip(candidates.points, costs, strict=True)
            if point not in self.barred
        ]
        return min(ranked)[-1] if ranked else None
