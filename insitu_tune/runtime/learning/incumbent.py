"""The incumbent: the point that runs between the trials, with change detection on its cycles."""

import math
from collections import deque
from statistics import median_low
from typing import NamedTuple

from insitu_tune.runtime.learning.change_detector import ChangeDetector
from insitu_tune.runtime.learning.noise import Noise
from insitu_tune.runtime.learning.space import Point

_RECENT = 9  # cycles, whose median is the usual wait


class Shift(NamedTuple):
    """A lasting change, which began `ago` cycles back.

    Attributes:
        cost: How far the log cost rose.
        wait: How far the wait rose. None if it is not reported, and 0 if it shows no change.
    """

    ago: int
    cost: float
    wait: float | None


class Incumbent:
    """Follows the cost and the wait of one point, from its adoption or from a restart.

    Attributes:
        lead: Its log speedup over the baseline.
        lead_error: The standard deviation of that.
        last_cost: Of its latest cycle.
    """

    def __init__(self, point: Point, lead: float = 0.0) -> None:
        self.point, self.lead, self.lead_error = point, lead, 0.0
        self.last_cost: float | None = None
        self._waits: deque[float] = deque(maxlen=_RECENT)
        self._by_cost, self._by_wait = _detectors()

    @property
    def sure_lead(self) -> float:
        return self.lead - 2 * self.lead_error

    @property
    def wait(self) -> float | None:
        """Its usual wait, if that is reported."""
        known = [wait for wait in self._waits if not math.isnan(wait)]
        return max(median_low(known), 0.0) if known else None

    @property
    def suspicious(self) -> bool:
        """Whether its latest cycles may be the start of a shift."""
        return self._by_cost.suspicious or self._by_wait.suspicious

    def add(self, cost: float, wait: float, noise: list[Noise]) -> Shift | None:
        self.last_cost = cost
        self._waits.append(wait)
        waited = not math.isnan(wait)
        by_cost = self._by_cost.add(cost, noise[0].deviation)
        by_wait = waited and self._by_wait.add(wait, noise[1].deviation)
        if not (by_cost or by_wait):
            return None
        rise = (wait - (self._by_wait.level or 0.0)) * self._by_wait.suspicious
        cost_rise = cost - (self._by_cost.level or 0.0)
        shift = Shift(by_wait or by_cost, cost_rise, rise if waited else None)
        self._by_cost, self._by_wait = _detectors()
        self._waits = deque(list(self._waits)[-shift.ago :], _RECENT)
        return shift


def _detectors() -> tuple[ChangeDetector, ChangeDetector]:
    """Return detectors for the cost and the wait. A slow trend is a change only in the wait."""
    return ChangeDetector(least=0.03, memory=8), ChangeDetector(least=0.02, memory=math.inf)
