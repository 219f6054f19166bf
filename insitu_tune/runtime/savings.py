"""How much time tuning saved, worked out from the baseline's cycles among the others."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from insitu_tune.runtime.history import Cycle
from insitu_tune.runtime.pricing import Series, Totals
from insitu_tune.runtime.similar import COMPARABLE, Similar

_Z = 2.2  # a little over the normal 1.96, since timings have long tails and few are compared
_MOST_UNJUDGED = 0.25  # of the time in tuned cycles, beyond which nothing is claimed


@dataclass(frozen=True)
class Summary:
    """What tuning did for a run. Its text is one sentence.

    Attributes:
        cycles: Those that were timed.
        tuned_cycles: Those with other settings than the baseline, exploration included.
        seconds: The time of all the cycles and of choosing their settings.
        saved_seconds: Against running the baseline throughout; negative is a loss.
            None if that cannot be told, because the baseline was not timed beside the others.
        interval: Holds the true saving about 95% of the time.
    """

    cycles: int
    tuned_cycles: int
    seconds: float
    saved_seconds: float | None
    interval: tuple[float, float] | None

    @property
    def conclusive(self) -> bool:
        """Whether the interval tells a gain from a loss."""
        low, high = self.interval or (0, 0)
        return self.tuned_cycles > 0 and not low <= 0 <= high

    def __str__(self) -> str:
        run = f"{self.cycles:,} cycles took {self.seconds:.4g} s"
        if not self.tuned_cycles:
            return f"{run}, all with the baseline settings, so tuning saved nothing."
        if self.saved_seconds is None or self.interval is None:
            return (
                f"{run}. Cannot tell what tuning saved: the baseline settings were not timed "
                "often enough beside the others."
            )
        interval = f"95% interval {self.interval[0]:+.3g} to {self.interval[1]:+.3g} s"
        if not self.conclusive:
            return f"{run}. Cannot tell whether tuning saved time ({interval})."
        share = abs(self.saved_seconds) / ((self.seconds + self.saved_seconds) or math.inf)
        verb = "saved" if self.saved_seconds > 0 else "lost"
        return (
            f"{run}. Tuning {verb} {abs(self.saved_seconds):.3g} s, or {share:.1%} of the "
            f"baseline's time, exploration included ({interval})."
        )


class Savings:
    """Adds up cycles in bounded memory."""

    def __init__(self) -> None:
        self._series: Similar[Series] = Similar(self._settle)
        self._settled = Totals()
        self._cycles = self._tuned_cycles = 0
        self._seconds = self._tuned_seconds = self._overhead = 0.0

    def add(self, cycle: Cycle) -> None:
        workload, seconds = cycle.workload, cycle.seconds
        if seconds is None:
            return
        self.count(cycle.baseline, seconds, cycle.decision_seconds)
        if cycle.cost is not None:
            key = cycle.series
            if (series := self._series.get(key, workload, COMPARABLE, follow=True)) is not None:
                series.add(cycle.settings, cycle.baseline, seconds, cycle.amount)
            else:  # a first cycle may pay for compiling, whatever its settings
                self._series.add(key, workload, Series())
                self._tuned_seconds -= seconds * (not cycle.baseline)

    def count(self, baseline: bool, seconds: float, overhead: float) -> None:
        """Add a cycle that will have nothing to be compared with."""
        self._cycles += 1
        self._seconds += seconds
        self._overhead += overhead
        if not baseline:
            self._tuned_cycles += 1
            self._tuned_seconds += seconds

    def summary(self) -> Summary:
        saved, variance, judged = _sum([self._settled, *(each.totals() for each in self._series)])
        counts = self._cycles, self._tuned_cycles, self._seconds + self._overhead
        unjudged = self._tuned_seconds - judged
        if unjudged > _MOST_UNJUDGED * self._tuned_seconds or (self._tuned_cycles and not judged):
            return Summary(*counts, None, None)
        saved -= self._overhead
        half = _Z * math.sqrt(variance) + max(unjudged, 0.0)
        return Summary(*counts, saved, (saved - half, saved + half))

    def _settle(self, series: Series) -> None:
        self._settled = _sum([self._settled, series.totals()])


def summarise(cycles: Iterable[Cycle]) -> Summary:
    savings = Savings()
    for cycle in cycles:
        savings.add(cycle)
    return savings.summary()


def _sum(parts: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*parts, strict=True)))
