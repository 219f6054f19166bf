"""What tuning saved: in all for `Tuner.summary`, and cycle by cycle for reports and training."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from insitu_tune.runtime.baseline_estimate import BaselineEstimate, Saving, Stretch
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.workload_index import WorkloadIndex, hook_of

_COMPARABLE = math.log(1.3)  # a workload this near the last one counts as the same
_Z = 2.2  # a little over the normal 1.96, since timings have long tails and few are compared
_MOST_UNCOVERED = 0.25  # of the tuned cycles' time may lack an estimate; then nothing is claimed


@dataclass(frozen=True)
class Summary:
    """What tuning did for a run. Its text is one sentence.

    Attributes:
        cycles: How many cycles were timed.
        tuned_cycles: How many had other settings than the baseline, exploration included.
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
        saved, (low, high) = self.saved_seconds, self.interval
        if not self.conclusive:
            interval = f"95% interval {low:+.3g} to {high:+.3g} s"
            return f"{run}. Cannot tell whether tuning saved time ({interval})."
        share = abs(saved) / ((self.seconds + saved) or math.inf)
        verb, low, high = ("saved", low, high) if saved > 0 else ("cost", -high, -low)
        return (
            f"{run}. Tuning {verb} {abs(saved):.3g} s, or {share:.1%} of the baseline's time, "
            f"exploration included (95% interval {low:.3g} to {high:.3g} s)."
        )


class Savings:
    """Adds up cycles in bounded memory, with a `BaselineEstimate` for each workload."""

    def __init__(self) -> None:
        self._estimates: WorkloadIndex[BaselineEstimate] = WorkloadIndex(self._keep_saving)
        self._dropped = Saving()  # of the estimates that the index has dropped
        self._cycles = self._tuned_cycles = 0
        self._seconds = self._tuned_seconds = self._overhead = 0.0

    def add(self, cycle: Cycle, compare: bool = True) -> Stretch | None:
        """Count a cycle. If it can be compared with others, return the stretch that it is in."""
        workload, seconds = cycle.workload, cycle.seconds
        if seconds is None:
            return None
        self._cycles += 1
        self._seconds += seconds
        self._overhead += cycle.decision_seconds
        if not cycle.baseline:
            self._tuned_cycles += 1
            self._tuned_seconds += seconds
        if not compare or cycle.cost is None:
            return None
        key = cycle.run_id, hook_of(workload), cycle.work is None  # what makes costs comparable
        if estimate := self._estimates.get(key, workload, _COMPARABLE, follow=True):
            return estimate.add(cycle.settings, cycle.baseline, seconds, cycle.amount)
        # A first cycle may pay for compiling, whatever its settings, so it is left out.
        self._estimates.add(key, workload, BaselineEstimate())
        self._tuned_seconds -= seconds * (not cycle.baseline)
        return None

    def summary(self) -> Summary:
        saved, variance, covered = _sum(self._dropped, *(e.saving() for e in self._estimates))
        counts = self._cycles, self._tuned_cycles, self._seconds + self._overhead
        rest = self._tuned_seconds - covered
        if rest > _MOST_UNCOVERED * self._tuned_seconds or (self._tuned_cycles and not covered):
            return Summary(*counts, None, None)
        saved -= self._overhead
        half = _Z * math.sqrt(variance) + max(rest, 0.0)
        return Summary(*counts, saved, (saved - half, saved + half))

    def _keep_saving(self, estimate: BaselineEstimate) -> None:
        self._dropped = _sum(self._dropped, estimate.saving())


def summarise(cycles: Iterable[Cycle]) -> Summary:
    savings = Savings()
    for cycle in cycles:
        savings.add(cycle)
    return savings.summary()


def measured_speedups(cycles: Sequence[Cycle]) -> list[float]:
    """Return each cycle's speedup over the baseline, for equal work; NaN where it is not known."""
    savings, speedups, tuned = Savings(), [math.nan] * len(cycles), []
    for n, cycle in enumerate(cycles):
        if (stretch := savings.add(cycle)) and cycle.baseline:
            speedups[n] = 1.0
        elif stretch and cycle.seconds:
            tuned.append((n, stretch, stretch.work - cycle.amount / 2, cycle.seconds))
    for n, stretch, midpoint, seconds in tuned:
        speedups[n] = stretch.unit_cost(midpoint) * cycles[n].amount / seconds
    return speedups


def _sum(*parts: Saving) -> Saving:
    return Saving(*map(sum, zip(*parts, strict=True)))
