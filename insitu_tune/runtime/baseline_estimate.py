"""Estimate what a workload's tuned cycles would have cost with the baseline settings.

A unit cost is the seconds for a unit of work. The baseline's is interpolated linearly between
the baseline cycles on either side of each stretch of tuned cycles.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from insitu_tune.core.settings import Settings

_SPIKE = 1.3  # times the cycle before, or more where timings are noisy
_STALE = 120  # cycles over which the baseline's cost may be extrapolated from one side


@dataclass(slots=True)
class Stretch:
    """Consecutive tuned cycles, and the unit costs of the two baseline cycles on either side."""

    earlier: float | None = None
    before: float | None = None
    after: float | None = None
    later: float | None = None
    cycles: int = 0
    seconds: float = 0.0
    work: float = 0.0
    spike_ratio: float = _SPIKE

    @property
    def ends(self) -> list[float]:
        """The unit costs that are known: two, one, or none if there can be no estimate."""
        known = [cost for cost in (self.before, self.after) if cost is not None]
        return known if len(known) == 2 or self.cycles <= _STALE else []

    def unit_cost(self, work_done: float) -> float:
        """Return the baseline's unit cost after `work_done` of the stretch's work, or NaN.

        An end that is a spike beside both its neighbours is replaced by the slower neighbour.
        """
        costs, ends = (self.earlier, self.before, self.after, self.later), []
        for left, cost, right in (costs[:3], costs[1:]) if self.ends else ():
            if cost:
                beside = max(filter(None, (left, right)), default=cost)
                ends.append(beside if cost > self.spike_ratio * beside else cost)
        return ends[0] + (ends[-1] - ends[0]) * work_done / self.work if ends else math.nan


class Saving(NamedTuple):
    seconds: float = 0.0
    variance: float = 0.0
    covered: float = 0.0  # the seconds of tuned cycles that have an estimate


class _StretchSums(NamedTuple):
    """Stretches, added up. A baseline cycle's weight is the seconds estimated from it."""

    baseline_seconds: float = 0.0
    seconds: float = 0.0
    squared_weights: float = 0.0
    drift_variance: float = 0.0
    latest_weight: float = 0.0  # of the baseline cycle that the next stretch shares

    def plus(self, stretch: Stretch) -> "_StretchSums":
        if not (ends := len(stretch.ends)):
            return self
        first, last = ((c or 0.0) * stretch.work / ends for c in (stretch.before, stretch.after))
        return _StretchSums(
            self.baseline_seconds + first + last,
            self.seconds + stretch.seconds,
            self.squared_weights + (self.latest_weight + first) ** 2,
            self.drift_variance + (ends == 2) * (first - last) ** 2 / 3,
            last,
        )


class BaselineEstimate:
    """The estimate for the cycles of one workload, made online and in constant memory.

    One spike would distort a long stretch. So a baseline cycle is replaced by the next if that
    is much faster, and the total is raised by what spikes add on average.
    """

    def __init__(self) -> None:
        self._sums = _StretchSums()
        self._closed, self._open = Stretch(), Stretch()  # the last two, which are not in the sums
        self._just_closed = False  # whether the latest baseline cycle gave `_closed.after`
        self._last: tuple[Settings, float] | None = None
        self._pairs, self._scatter = 0, 0.0  # of successive cycles with equal settings
        self._spike_ratio = _SPIKE
        self._spike_variance = self._outlier_variance = 0.0
        self._calm_seconds = self._spike_seconds = 0.0

    def add(self, settings: Settings, baseline: bool, seconds: float, work: float) -> Stretch:
        """Return the stretch that a tuned cycle joins. Later cycles complete that stretch."""
        cost, stretch, before = seconds / work, self._open, self._open.before
        if self._last and (self._last[0] is settings or self._last[0] == settings):
            self._add_repeat(cost / self._last[1], seconds)
        elif not baseline and before and cost > 2 * before:
            self._outlier_variance += (seconds - work * before) ** 2  # a bad trial, or a spike
        self._last = settings, cost
        if not baseline:
            stretch.cycles += 1
            stretch.seconds += seconds
            stretch.work += work
            stretch.spike_ratio = self._spike_ratio
            return stretch
        self._closed.later = self._closed.later or cost
        if stretch.cycles:
            self._sums = self._sums.plus(self._closed)
            self._closed, self._open, self._just_closed = stretch, Stretch(), True
            stretch.after = cost
        elif self._just_closed and before and before > self._spike_ratio * cost:
            self._closed.after = cost
        else:
            self._just_closed = False
        self._open.earlier, self._open.before = before, cost
        return stretch

    def saving(self) -> Saving:
        if self._pairs < 3 or not self._calm_seconds:
            return Saving()
        sums = self._sums.plus(self._closed).plus(self._open)
        spikes = sums.baseline_seconds * self._spike_seconds / self._calm_seconds
        weights = sums.squared_weights + sums.latest_weight**2
        noise = weights * self._scatter / self._pairs
        variance = noise + sums.drift_variance + self._outlier_variance
        share = sums.baseline_seconds / self._calm_seconds  # how far the spikes seen are scaled up
        variance += self._spike_variance * share * max(share, 1)
        return Saving(sums.baseline_seconds + spikes - sums.seconds, variance, sums.seconds)

    def _add_repeat(self, ratio: float, seconds: float) -> None:
        """Measure noise and spikes by the `ratio` of two successive costs of equal settings."""
        spike = seconds * (1 - 1 / ratio) if ratio > self._spike_ratio else 0.0
        self._spike_variance += spike**2
        self._pairs += 1
        self._scatter += min(abs(math.log(ratio)), math.log(self._spike_ratio)) ** 2 / 2
        self._spike_ratio = max(_SPIKE, math.exp(3 * math.sqrt(2 * self._scatter / self._pairs)))
        self._calm_seconds += seconds - spike
        self._spike_seconds += spike
