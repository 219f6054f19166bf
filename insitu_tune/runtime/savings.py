"""How much time tuning saved, worked out from the baseline's cycles among the others."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from insitu_tune.core.values import Settings
from insitu_tune.runtime.history import Cycle
from insitu_tune.runtime.similar import COMPARABLE, Similar, hook_of

_Z = 2.2  # a little over the normal 1.96, since timings have long tails and few are compared
_MOST_UNJUDGED = 0.25  # of the time in tuned cycles, beyond which nothing is claimed
_SPIKE = 1.3  # times the cycle before, or more where timings are noisy
_STALE = 120  # cycles after the baseline's last, beyond which it says nothing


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
        share = abs(self.saved_seconds) / (self.seconds + self.saved_seconds)
        verb = "saved" if self.saved_seconds > 0 else "lost"
        return (
            f"{run}. Tuning {verb} {abs(self.saved_seconds):.3g} s, or {share:.1%} of the "
            f"baseline's time, exploration included ({interval})."
        )


class _Totals(NamedTuple):
    saved: float = 0.0
    variance: float = 0.0
    judged: float = 0.0  # seconds


class Savings:
    """Adds up cycles in bounded memory."""

    def __init__(self) -> None:
        self._series: Similar[_Series] = Similar(self._settle)
        self._settled = _Totals()
        self._cycles = self._tuned_cycles = 0
        self._seconds = self._tuned_seconds = self._overhead = 0.0

    def add(self, cycle: Cycle) -> None:
        workload, seconds, work = cycle.workload, cycle.seconds, cycle.work
        if seconds is None:
            return
        self.count(cycle.baseline, seconds, cycle.decision_seconds)
        if seconds and workload.particles and workload.steps and (done := cycle.amount):
            key = cycle.run_id, hook_of(workload), work is None
            if (series := self._series.get(key, workload, COMPARABLE, follow=True)) is not None:
                series.add(cycle.settings, cycle.baseline, seconds, done)
            else:  # a first cycle may pay for compiling, whatever its settings
                self._series.add(key, workload, _Series())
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

    def _settle(self, series: "_Series") -> None:
        self._settled = _sum([self._settled, series.totals()])


def summarise(cycles: Iterable[Cycle]) -> Summary:
    savings = Savings()
    for cycle in cycles:
        savings.add(cycle)
    return savings.summary()


def _sum(parts: Iterable[_Totals]) -> _Totals:
    return _Totals(*map(sum, zip(*parts, strict=True)))


class _Stretch(NamedTuple):
    """Tuned cycles in a row, and the price of a unit of work in the baseline's on either side."""

    before: float | None = None
    cycles: int = 0
    seconds: float = 0.0
    work: float = 0.0
    after: float | None = None


class _Priced(NamedTuple):
    """Stretches, added up. A baseline cycle's noise counts by the work that stands at its price."""

    counterfactual: float = 0.0
    seconds: float = 0.0
    squared_weights: float = 0.0
    drift: float = 0.0  # a variance
    latest_weight: float = 0.0  # in seconds, of the baseline cycle that the next stretch shares

    def plus(self, stretch: _Stretch) -> "_Priced":
        before, cycles, seconds, work, after = stretch
        ends = sum(price is not None for price in (before, after))
        if not ends or (ends == 1 and cycles > _STALE):
            return self
        first, last = ((price or 0.0) * work / ends for price in (before, after))
        return _Priced(
            self.counterfactual + first + last,
            self.seconds + seconds,
            self.squared_weights + (self.latest_weight + first) ** 2,
            self.drift + (ends == 2) * (first - last) ** 2 / 3,
            last,
        )


class _Series:
    """Like workloads. Tuned cycles are priced at the baseline's cost on either side of them.

    One spike would misprice a long stretch. So a baseline cycle is replaced by the next if that
    is much faster, and all prices are raised by what spikes add on average.
    """

    def __init__(self) -> None:
        self._priced = _Priced()
        self._closed = _Stretch()  # the latest, whose closing price may yet be replaced
        self._follows = False  # whether the baseline's latest cycle gave that price
        self._price: float | None = None
        self._cycles, self._seconds, self._work = 0, 0.0, 0.0  # tuned, since then
        self._last: tuple[Settings, float] | None = None
        self._pairs, self._scatter = 0, 0.0  # of successive cycles with equal settings
        self._spike = _SPIKE
        self._squared_spikes = self._doubtful = 0.0
        self._calm = self._spikes = 0.0  # their seconds

    def add(self, settings: Settings, baseline: bool, seconds: float, work: float) -> None:
        price = seconds / work
        if self._last and self._last[0] == settings:
            ratio = price / self._last[1]
            spike = seconds * (1 - 1 / ratio) if ratio > self._spike else 0.0
            self._squared_spikes += spike**2
            self._pairs += 1
            self._scatter += min(abs(math.log(ratio)), math.log(self._spike)) ** 2 / 2
            self._spike = max(_SPIKE, math.exp(3 * math.sqrt(2 * self._scatter / self._pairs)))
            self._calm, self._spikes = self._calm + seconds - spike, self._spikes + spike
        elif not baseline and self._price and price > 2 * self._price:
            self._doubtful += (seconds - work * self._price) ** 2  # a bad trial, or a spike
        self._last = settings, price
        if not baseline:
            self._cycles += 1
            self._seconds += seconds
            self._work += work
            return
        if self._cycles:
            self._priced = self._priced.plus(self._closed)
            self._closed, self._follows = self._open(price), True
            self._cycles, self._seconds, self._work = 0, 0.0, 0.0
        elif self._follows and self._price and self._price > self._spike * price:
            self._closed = self._closed._replace(after=price)
        else:
            self._follows = False
        self._price = price

    def totals(self) -> _Totals:
        if self._pairs < 3:
            return _Totals()
        priced = self._priced.plus(self._closed).plus(self._open(None))
        raised = priced.counterfactual * self._spikes / self._calm
        weights = priced.squared_weights + priced.latest_weight**2
        variance = weights * self._scatter / self._pairs + priced.drift + self._doubtful
        share = priced.counterfactual / self._calm  # how far the spikes seen are scaled up
        variance += self._squared_spikes * share * max(share, 1)
        return _Totals(priced.counterfactual + raised - priced.seconds, variance, priced.seconds)

    def _open(self, after: float | None) -> _Stretch:
        return _Stretch(self._price, self._cycles, self._seconds, self._work, after)
