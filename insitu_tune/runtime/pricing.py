"""What a workload's tuned cycles would have cost with the baseline settings."""

import math
from typing import NamedTuple

from insitu_tune.core.settings import Settings

_SPIKE = 1.3  # times the cycle before, or more where timings are noisy
_STALE = 120  # cycles after the baseline's last, beyond which it says nothing


class Totals(NamedTuple):
    saved: float = 0.0
    variance: float = 0.0
    judged: float = 0.0  # seconds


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


class Series:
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
            self._calm += seconds - spike
            self._spikes += spike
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

    def totals(self) -> Totals:
        if self._pairs < 3 or not self._calm:
            return Totals()
        priced = self._priced.plus(self._closed).plus(self._open(None))
        raised = priced.counterfactual * self._spikes / self._calm
        weights = priced.squared_weights + priced.latest_weight**2
        variance = weights * self._scatter / self._pairs + priced.drift + self._doubtful
        share = priced.counterfactual / self._calm  # how far the spikes seen are scaled up
        variance += self._squared_spikes * share * max(share, 1)
        return Totals(priced.counterfactual + raised - priced.seconds, variance, priced.seconds)

    def _open(self, after: float | None) -> _Stretch:
        return _Stretch(self._price, self._cycles, self._seconds, self._work, after)
