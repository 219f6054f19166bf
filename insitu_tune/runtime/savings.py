"""What tuning saved: in all for `Tuner.summary`, and cycle by cycle for reports and training."""

import math
from array import array
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from insitu_tune.core.settings import Settings
from insitu_tune.runtime.baseline_estimate import Saving, Timings, estimate
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.regression import Floats
from insitu_tune.runtime.workload_index import WorkloadIndex, labels_of

# A workload this near the last one is estimated with it: for the saving, and for single speedups.
_RELATED, _SAME = math.log(4), math.log(1.3)
_WINDOW = 300  # cycles are estimated so many at a time; the last window has up to twice as many
_MOST_UNCOVERED = 0.25  # of the tuned cycles' time may lack an estimate; then nothing is claimed
_COLUMNS = len(Timings._fields) + 1  # the last is the cycle's place among all that were added
_JOB = Timings._fields.index("job")


@dataclass(frozen=True)
class Summary:
    """What tuning did for a run. Its text is one sentence.

    Attributes:
        cycles: How many cycles were timed.
        tuned_cycles: How many had other settings than the baseline, exploration included.
        seconds: The time of all the cycles and of choosing their settings.
        saved_seconds: Against running the baseline throughout; negative is a loss.
            None if that cannot be told, because the baseline was not timed near the others.
        interval: A 95% interval for the saving.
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
        run = f"{self.cycles:,} cycle{'s' * (self.cycles != 1)} took {self.seconds:.4g} s"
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


class _CycleWindow:
    """One workload's latest cycles, and the saving of those before them.

    Args:
        speedups: If given, receives each cycle's speedup at the cycle's place, once it is settled.
    """

    def __init__(self, speedups: list[float] | None) -> None:
        self.clock = 0
        self._rows, self._settled, self._speedups = array("d"), Saving(), speedups
        self._baseline: Settings | None = None
        self._labels: dict[Settings, int] = {}
        self._last_label = 0
        self._starts: dict[str, int] = {}  # each job's first clock, which also labels the job

    def add(self, cycle: Cycle, seconds: float, place: int | None) -> bool:
        """Add a cycle, which counts if it has a `place`. Return whether it is its job's first."""
        self.clock += 1
        start = self._starts.setdefault(cycle.run_id, self.clock)
        settings, workload, label = cycle.settings, cycle.workload, 0
        if not cycle.baseline:
            if not (label := self._labels.get(settings, 0)):
                label = self._labels[settings] = self._last_label = self._last_label + 1
        elif settings is not self._baseline:
            if self._baseline and settings != self._baseline:  # other knobs, so start afresh
                self.settle(int((self._table()[:, _JOB] < start).sum()))
            self._baseline = settings
        size = workload.particles * workload.steps
        when = self.clock, self.clock - start, start
        counted = place is not None
        self._rows.extend((*when, label, seconds, cycle.amount, size, counted, place or 0))
        if len(self._rows) >= 2 * _WINDOW * _COLUMNS:
            self.settle(_WINDOW)
        return start == self.clock

    def saving(self) -> Saving:
        return _sum(self._settled, self._estimate(self._table()))

    def settle(self, count: int | None = None) -> None:
        """Estimate the oldest `count` cycles, or all, for good. Then forget them."""
        table = self._table()
        self._settled = _sum(self._settled, self._estimate(table[:count]))
        del self._rows[: len(table[:count]) * _COLUMNS]
        left = Timings(*self._table().T[:-1])
        labels, jobs = set(left.settings.tolist()), set(left.job.tolist())
        self._labels = {key: label for key, label in self._labels.items() if label in labels}
        self._starts = {k: at for k, at in self._starts.items() if at in jobs or at == self.clock}

    def _table(self) -> Floats:
        return np.array(self._rows).reshape(-1, _COLUMNS)

    def _estimate(self, table: Floats) -> Saving:
        *columns, places = table[np.argsort(table[:, _JOB], kind="stable")].T
        saving, speedups = estimate(Timings(*columns))
        if self._speedups is not None:
            for place, speedup in zip(places.tolist(), speedups.tolist(), strict=True):
                self._speedups[int(place)] = speedup
        return saving


class Savings:
    """Adds up cycles in bounded memory. Jobs with one machine, ranks and kernel share evidence."""

    def __init__(self) -> None:
        self._series: WorkloadIndex[_CycleWindow] = WorkloadIndex(self._keep_saving)
        self._dropped = Saving()  # of the series that the index has dropped
        self._cycles = self._tuned_cycles = 0
        self._seconds = self._tuned_seconds = self._overhead = 0.0
        self._cut_off_cycles, self._cut_off_seconds = 0, 0.0  # of the tuned ones

    def add(self, cycle: Cycle, compare: bool = True) -> None:
        """Count a cycle. With `compare`, estimate what the baseline would have taken for it."""
        is_first = compare and self._compare(cycle, self._cycles)
        if cycle.seconds is not None:
            self._cycles += 1
            self._seconds += cycle.seconds
            self._overhead += cycle.decision_seconds
            self._tuned_cycles += not cycle.baseline
            if cycle.cut_off and compare and not cycle.baseline:
                self._cut_off_cycles += 1
                self._cut_off_seconds += cycle.seconds
            elif not cycle.baseline:
                self._tuned_seconds += 0.0 if is_first else cycle.seconds  # it may have compiled

    def recall(self, cycle: Cycle) -> None:
        """Take an earlier job's cycle as evidence of the speedups, without counting it."""
        self._compare(cycle, None)

    def summary(self) -> Summary:
        total = _sum(self._dropped, *(series.saving() for series in self._series))
        counts = self._cycles, self._tuned_cycles, self._seconds + self._overhead
        rest = max(self._tuned_seconds - total.covered, 0.0)
        unknown = not total.half_width or rest > _MOST_UNCOVERED * self._tuned_seconds
        if self._tuned_cycles > self._cut_off_cycles and unknown:
            return Summary(*counts, None, None)
        # Deciding may overlap the other ranks' work, and its time leaves out the messages and log.
        half = math.hypot(total.half_width, self._overhead) + rest
        # A cycle that was cut off gave no result. The baseline might not have, either.
        saved = total.seconds - self._overhead - self._cut_off_seconds
        interval = saved - half - total.first_excess, saved + half + self._cut_off_seconds
        return Summary(*counts, saved, interval)

    def _compare(self, cycle: Cycle, place: int | None) -> bool:
        origin = cycle.machine, cycle.ranks, cycle.kernel
        return _add(self._series, origin, _RELATED, cycle, place)

    def _keep_saving(self, series: _CycleWindow) -> None:
        self._dropped = _sum(self._dropped, series.saving())


def summarise(cycles: Iterable[Cycle]) -> Summary:
    savings = Savings()
    for cycle in cycles:
        savings.add(cycle)
    return savings.summary()


def measured_speedups(cycles: Sequence[Cycle]) -> list[float]:
    """Return each cycle's speedup over the baseline, for equal work; NaN where it is not known.

    A speedup has no interval, so only baseline cycles of the same job and size are evidence.
    """
    speedups = [math.nan] * len(cycles)
    index: WorkloadIndex[_CycleWindow] = WorkloadIndex(_CycleWindow.settle)
    for place, cycle in enumerate(cycles):
        _add(index, cycle.run_id, _SAME, cycle, place, speedups)
    for series in index:
        series.settle()
    return speedups


def _add(
    index: WorkloadIndex[_CycleWindow],
    origin: Hashable,
    within: float,
    cycle: Cycle,
    place: int | None,
    speedups: list[float] | None = None,
) -> bool:
    """Add a cycle to its series. Return whether it is its job's first there."""
    workload = cycle.workload
    if not (workload.particles and workload.steps):
        return False
    key = origin, labels_of(workload), cycle.work is None  # what makes costs comparable
    series = index.get(key, workload, within, follow=True)
    if cycle.seconds is None or cycle.cost is None:
        for has_no_work in (False, True):  # a failed cycle may not show which
            if own := index.get((*key[:2], has_no_work), workload, within):
                own.clock += 1  # a period goes on through the cycle
        return False
    if not series:
        index.add(key, workload, series := _CycleWindow(speedups))
    return series.add(cycle, cycle.seconds, place)


def _sum(*parts: Saving) -> Saving:
    return Saving(*map(sum, zip(*parts, strict=True)))
