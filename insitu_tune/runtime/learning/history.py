"""The timed cycles of one workload, in bounded memory, and their summary for the cost model."""

import math
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.noise import Noise, estimate_noise, periodic_offsets
from insitu_tune.runtime.learning.space import Array, Point

# A row's columns. The cost and the wait are stored less their periodic offsets, which follow them.
_CYCLE, _POINT, _COST, _WAIT, _COST_OFFSET, _WAIT_OFFSET, _COLUMNS = range(7)
_MOST_ROWS, _MOST_SAMPLES = 384, 56  # the second also keeps numpy's BLAS from starting threads
_RECENT = 96  # rows from which the noise and the period are estimated
_WINDOW, _WINDOW_NOISE, _MOST_WINDOWS = 12, 0.055, 4  # cycles for each so much noise; at most
_OUTLIER = 4.0  # standard deviations from the median of a sample's runs
_MEMORY = 15000  # cycles in which the correlation of a point's cost with itself falls to 1/e
_USUAL_NOISE = 0.06, 0.01  # of the cost and the wait, before any is measured
_WAIT_NOISE = 0.12  # more of the wait's, as a share of the waiting itself


class Samples(NamedTuple):
    """Runs of one point that lie close in time, averaged. Each array has an entry a sample.

    Attributes:
        ages: Cycles since the runs.
        jumps: Changes of the level since then.
        relevance: The correlation of the points' own costs then with those now.
        waits: NaN where no waiting was reported.
        runs: How many runs are in the average, which leaves out outliers.
    """

    points: list[Point]
    ages: Array
    jumps: Array
    relevance: Array
    costs: Array
    waits: Array
    runs: Array


class History:
    """Each cycle's point, cost and wait.

    Attributes:
        clock: How many cycles there have been, timed or not.
        noise: Of the cost and of the wait, as of the last `refresh`.
    """

    def __init__(self) -> None:
        self.clock = 0
        self.noise = [Noise(usual) for usual in _USUAL_NOISE]
        self._values = array("d")
        self._numbers: dict[Point, int] = {}
        self._changes: list[tuple[int, bool, float]] = []  # as the arguments of `mark_change`
        self._offsets = [[0.0], [0.0]]  # of the cost and the wait, for each phase of their periods
        self._restarted, self._shifted, self._refresh_at = 0, 0, 6

    def add(self, point: Point, cost: float, wait: float) -> tuple[float, float]:
        """Store a cycle. Return its cost and its wait, less their periodic offsets."""
        by_cost, by_wait = (each[self.clock % len(each)] for each in self._offsets)
        number = self._numbers.setdefault(point, len(self._numbers))
        self._values.extend((self.clock, number, cost - by_cost, wait - by_wait, by_cost, by_wait))
        self.clock += 1
        if self.clock >= self._refresh_at:
            self.refresh()
        if len(self._values) > _MOST_ROWS * _COLUMNS:
            rows = self._rows()
            kept = _near_a_switch(rows, self._window // 2)
            kept |= rows[:, _CYCLE] >= self.clock - _RECENT
            self._store(rows[kept][-_MOST_ROWS * 3 // 4 :])
        return cost - by_cost, wait - by_wait

    def mark_change(self, ago: int, jump: bool, forgetting: float) -> None:
        """Note a change before the last `ago` cycles.

        With `jump` the level of all times is new. The correlation of the points' own costs across
        the change is `exp(-forgetting)`.
        """
        self._shifted = self.clock
        change = self.clock - ago, jump, forgetting
        self._changes = sorted([*self._changes[-_MOST_SAMPLES:], change])

    def restart(self, forgetting: float) -> None:
        """Note that the next cycles are of another job or size, whose period starts afresh."""
        shifted = self._shifted
        self.mark_change(0, True, forgetting)
        self._shifted = shifted
        self._offsets, self._restarted = [[0.0], [0.0]], self.clock

    def keep(self, wanted: Callable[[Point], bool]) -> None:
        rows = self._rows()
        numbers = [number for point, number in self._numbers.items() if wanted(point)]
        self._store(rows[np.isin(rows[:, _POINT], numbers)])

    def refresh(self) -> None:
        """Estimate the period and the noise from the recent cycles. `add` calls this at times."""
        self._refresh_at = self.clock + min(2 + (self.clock - self._restarted) // 2, _RECENT)
        rows = self._rows()
        recent = rows[-_RECENT:]
        cycles = recent[:, _CYCLE].astype(int)
        series = recent[:, _POINT] + len(self._numbers) * self._since(cycles)[0]
        for n, usual in enumerate(_USUAL_NOISE):
            values, offsets = recent[:, _COST + n], recent[:, _COST_OFFSET + n]
            if not (known := np.isfinite(values)).any():
                continue
            assumed = usual + (n and _WAIT_NOISE * math.expm1(values[known][-8:].mean()))
            own = known & (cycles >= self._restarted)
            found = periodic_offsets(cycles[own], series[own], (values + offsets)[own])
            if len(found) > 1 or len(self._offsets[n]) > 1:
                since = rows[np.searchsorted(rows[:, _CYCLE], self._restarted) :]
                new = found[since[:, _CYCLE].astype(int) % len(found)]
                since[:, _COST + n] += since[:, _COST_OFFSET + n] - new
                since[:, _COST_OFFSET + n], self._offsets[n] = new, found.tolist()
            self.noise[n] = estimate_noise(series[known], values[known], assumed)
        self._values = array("d", rows.tobytes())

    def samples(self) -> Samples:
        """Return the latest samples, in the order of their last runs."""
        rows = self._rows()
        rows = rows[_near_a_switch(rows, self._window // 2)]
        cycles, numbers, costs, waits = rows[:, :_COST_OFFSET].T
        jumps, forgetting = self._since(cycles)
        period = np.cumsum(_differs(cycles // self._window) | _differs(jumps + forgetting))
        keys = period * len(self._numbers) + numbers
        order = np.lexsort((costs, keys))
        first = _differs(keys[order])
        starts, sample = np.flatnonzero(first), np.cumsum(first) - 1
        medians = costs[order][starts + (np.bincount(sample) - 1) // 2]  # of two, the faster
        inlier = abs(costs[order] - medians[sample]) < _OUTLIER * self.noise[0].deviation
        runs = np.add.reduceat(inlier, starts, dtype=float)
        table = np.array([self.clock - cycles, jumps, forgetting, costs, waits])[:, order]
        means = np.add.reduceat(table * inlier, starts, axis=1) / runs
        latest = np.argsort(np.maximum.reduceat(order, starts))[-_MOST_SAMPLES:]
        ages, jumps, forgetting, costs, waits = means[:, latest]
        points = list(self._numbers)
        chosen = [points[int(number)] for number in numbers[order[starts[latest]]].tolist()]
        relevance = np.exp(-np.minimum(forgetting + ages / _MEMORY, 50))
        return Samples(chosen, ages, jumps, relevance, costs, waits, runs[latest])

    @property
    def since_shift(self) -> int:
        """How many cycles have passed since the last shift. A restart does not count."""
        return self.clock - self._shifted

    @property
    def _window(self) -> int:
        """The cycles in which a point's runs make one sample. More noise needs more runs."""
        return _WINDOW * min(max(round(self.noise[0].deviation / _WINDOW_NOISE), 1), _MOST_WINDOWS)

    def _since(self, cycles: NDArray[np.generic]) -> Array:
        """Return the jumps and the forgetting since each of these cycles, as two rows."""
        changes = np.array([*self._changes, (math.inf, 0, 0)])
        totals = changes[::-1, 1:].cumsum(axis=0)[::-1]
        return totals[np.searchsorted(changes[:, 0], cycles, side="right")].T

    def _rows(self) -> Array:
        return np.array(self._values).reshape(-1, _COLUMNS)

    def _store(self, rows: Array) -> None:
        points = list(self._numbers)
        used, rows[:, _POINT] = np.unique(rows[:, _POINT], return_inverse=True)
        self._numbers = {points[int(old)]: new for new, old in enumerate(used)}
        self._values = array("d", rows.tobytes())


def _differs(values: Array) -> NDArray[np.bool_]:
    """Whether each value differs from the one before it. The first does."""
    return np.concatenate(([True], values[1:] != values[:-1]))


def _near_a_switch(rows: Array, near: int) -> NDArray[np.bool_]:
    """Whether each row lies `near` a change of the point. Only such rows compare two points."""
    points = np.concatenate((np.full(near, -1), rows[:, _POINT], np.full(near, -1)))
    stretch = np.cumsum(_differs(points))
    return np.asarray(stretch[2 * near :] != stretch[: -2 * near])
