"""How much time tuning saved, worked out from the baseline's cycles among the others."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.history import COMPARABLE, Cycle, amount
from insitu_tune.runtime.similar import Similar, hook_of

_Z = 2.2  # a little over the normal 1.96, since timings have long tails and few are compared
_MOST_UNJUDGED = 0.25  # of the time in tuned cycles, beyond which nothing is claimed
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
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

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

    def add(
        self,
        workload: Workload,
        settings: Settings,
        baseline: bool,
        seconds: float,
        work: float | None,
        overhead: float = 0.0,
        run_id: str = "",
    ) -> None:
        self._cycles += 1
        self._seconds += seconds
        self._overhead += overhead
        if not baseline:
            self._tuned_cycles += 1
            self._tuned_seconds += seconds
        if seconds and workload.particles and workload.steps and (done := amount(workload, work)):
            key = run_id, hook_of(workload), work is None
            if (series := self._series.get(key, workload, COMPARABLE, follow=True)) is None:
                self._series.add(key, workload, series := _Series())
            series.add(settings, baseline, seconds, done)

    def summary(self) -> Summary:
        saved, variance, judged = _sum([self._settled, *(each.totals() for each in self._series)])
        counts = self._cycles, self._tuned_cycles, self._seconds + self._overhead
        if (unjudged := self._tuned_seconds - judged) > _MOST_UNJUDGED * self._tuned_seconds:
            return Summary(*counts, None, None)
        saved -= self._overhead
        half = _Z * math.sqrt(variance) + max(unjudged, 0.0)
        return Summary(*counts, saved, (saved - half, saved + half))

    def _settle(self, series: "_Series") -> None:
        self._settled = _sum([self._settled, series.totals()])


def summarise(cycles: Iterable[Cycle]) -> Summary:
    savings = Savings()
    for c in cycles:
        if c.seconds is not None:
            savings.add(
                c.workload, c.settings, c.baseline, c.seconds, c.work, c.decision_seconds, c.run_id
            )
    return savings.summary()


def _sum(parts: Iterable[_Totals]) -> _Totals:
    return _Totals(*map(sum, zip(*parts, strict=True)))


class _Series:
    """Like workloads. A stretch of tuned cycles is priced at the baseline's cost on either side.

    So each baseline cycle stands for some work, and its noise counts in proportion.
    """

    def __init__(self) -> None:
        self._saved = self._judged = 0.0
        self._squared_weights = self._drift = 0.0  # both in squared seconds
        self._price: float | None = None  # of a unit of work, in the baseline's latest cycle
        self._weight = 0.0  # the work that stands at that price so far
        self._stretch = (0, 0.0, 0.0)  # cycles, seconds and work since then
        self._last: tuple[Settings, float] | None = None
        self._pairs, self._scatter = 0, 0.0
        self._first = True

    def add(self, settings: Settings, baseline: bool, seconds: float, work: float) -> None:
        price, warming_up, self._first = seconds / work, self._first, False
        if warming_up and baseline:
            return
        if self._last and self._last[0] == settings:
            self._pairs += 1
            self._scatter += ((price - self._last[1]) / min(price, self._last[1])) ** 2 / 2
        self._last = None if warming_up else (settings, price)
        cycles, spent, done = self._stretch
        if not baseline:
            self._stretch = cycles + 1, spent + seconds, done + work
            return
        if self._price is None:
            self._weight = 0.0
            if cycles <= _STALE:
                self._saved, self._judged, self._weight = done * price - spent, spent, done
        else:
            self._saved += done * (self._price + price) / 2 - spent
            self._judged += spent
            self._drift += (done * (self._price - price)) ** 2 / 12
            self._squared_weights += ((self._weight + done / 2) * self._price) ** 2
            self._weight = done / 2
        self._price, self._stretch = price, (0, 0.0, 0.0)

    def totals(self) -> _Totals:
        if self._price is None or self._pairs < 3:
            return _Totals()
        cycles, spent, done = self._stretch
        if cycles > _STALE:
            spent = done = 0.0
        squared_weights = self._squared_weights + ((self._weight + done) * self._price) ** 2
        variance = squared_weights * self._scatter / self._pairs + self._drift
        return _Totals(self._saved + done * self._price - spent, variance, self._judged + spent)
