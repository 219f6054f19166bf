"""The search space of one workload: the coordinates, neighbours and correlation of settings."""

import itertools
import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import crowding, on_fullest_rank
from insitu_tune.core.settings import SETTINGS, Size
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs

Point = tuple[int, ...]  # as `Knobs.encode` gives
Array = NDArray[np.float64]

STRIDE = 4.3  # a trial makes at most this many times the launches of a point that was run
_LADDER = sorted({round(2 ** (half / 2)) for half in range(2, 41)})  # numbers of launches
_SHORT, _LONG = 1.7, 6.0  # distances over which costs stay alike, in natural logarithms
_SHORT_SHARE = 0.9  # of the variance, that has the shorter distance
# Correlations. A switch changes what the sizes do; a declared knob more often just adds to it.
_ACROSS_SWITCH, _ACROSS_DECLARED = 0.55, 0.8
# Shares of the waiting that may go: with `balance`; with small sizes; if sent early too.
_BALANCE_CUT, _SIZE_CUT, _EARLY_CUT = 0.5, 0.1, 0.15
_SIZES = [n for n, setting in enumerate(SETTINGS.values()) if isinstance(setting, Size)]
_SWITCHES = [n for n in range(len(SETTINGS)) if n not in _SIZES]
_BALANCE, _DELAY_SEND = map(list(SETTINGS).index, ("balance", "delay_send"))


class Candidates(NamedTuple):
    """Points to choose among. Each array has a row for each.

    Attributes:
        rows: Each point's row.
        places: Their coordinates.
        launches: How many each makes, where the largest sizes make one.
        wait_cuts: The share of the waiting that each is expected to remove, a priori.
        advice: Their log costs over the baseline's by the trained model, after its weight.
    """

    points: list[Point]
    rows: dict[Point, int]
    places: Array
    launches: Array
    wait_cuts: Array
    advice: Array


class Space:
    """An axis for each knob. A size lies at the logarithm of the number of launches it makes.

    Attributes:
        balanced: The baseline with `balance` turned on. None if the knobs leave no such choice.
        has_declared: Whether a knob of the user's has more than one value.
    """

    def __init__(self, knobs: Knobs, workload: Workload, ranks: int | None, variant: str) -> None:
        uneven = crowding(workload.seeding, workload.imbalance, ranks or 1)
        fullest = on_fullest_rank(workload.particles, ranks or 1, uneven)
        wholes = vars(workload) | {"particles": fullest}
        self._axes: list[_SizeAxis | _CategoricalAxis] = []
        for name, setting in SETTINGS.items():
            values = [int(value or 0) for value in knobs.values(name)]
            if name == "batch_size" and variant == "II":
                values[1:] = [size for size in values[1:] if size < workload.steps]
            self._axes.append(
                _SizeAxis(wholes[setting.counts], None if name in knobs.free else values)
                if isinstance(setting, Size)
                else _CategoricalAxis(values)
            )
        self._axes += map(_declared, knobs.declared.values())
        self.baseline: Point = knobs.encode(knobs.baseline)
        self._varying = [n for n, axis in enumerate(self._axes) if axis.near(self.baseline[n])]
        self.balanced = _moved(self.baseline, _BALANCE, 1) if _BALANCE in self._varying else None
        self._has_sizes = any(n in _SIZES for n in self._varying)
        self.has_declared = any(n >= len(SETTINGS) for n in self._varying)

    def admits(self, point: Point) -> bool:
        pairs = zip(self._axes, point, strict=True)
        return point == self.baseline or all(axis.admits(value) for axis, value in pairs)

    def launches(self, point: Point) -> float:
        return math.exp(sum([self._axes[n].place(point[n]) for n in _SIZES]))

    def neighbours(self, point: Point, most_launches: float, balance: bool) -> list[Point]:
        """Return the points with one knob moved, or with the sizes and a switch moved together.

        `balance` moves only alone, and only if allowed: searching the sizes under both of its
        values would halve the trials for each.
        """
        moves = {n: self._axes[n].near(point[n]) for n in self._varying if balance or n != _BALANCE}
        lines = {n: [_moved(point, n, value) for value in values] for n, values in moves.items()}
        sizes = [n for n in _SIZES if n in moves]
        sized = [each for n in sizes for each in lines[n]]
        for a, b in itertools.combinations(sizes, 2):
            pairs = itertools.product(moves[a][:7:2], moves[b][:7:2])
            sized += [_moved(_moved(point, a, first), b, second) for first, second in pairs]
        sized = [each for each in sized if self.launches(each) <= most_launches]
        flips = [(n, v) for n in _SWITCHES if n != _BALANCE for v in moves.get(n, ())]
        alone = [each for n, line in lines.items() if n not in sizes for each in line]
        alone += [self.balanced] if balance and self.balanced and not point[_BALANCE] else []
        return alone + sized + [_moved(each, n, value) for each in sized for n, value in flips]

    def candidates(self, points: list[Point], advice: Array) -> Candidates:
        table = [[a.place(v) for a, v in zip(self._axes, point, strict=True)] for point in points]
        places = np.array(table, float)
        launches = np.exp(places[:, _SIZES].sum(axis=1))
        early = (_SIZE_CUT + _EARLY_CUT * (1 - places[:, _DELAY_SEND])) * (1 - launches**-0.5)
        wait_cuts = np.where(places[:, _BALANCE], _BALANCE_CUT, early)
        rows = {point: row for row, point in enumerate(points)}
        return Candidates(points, rows, places, launches, wait_cuts, advice)

    def kernels(self, places: Array, columns: list[int]) -> tuple[Array, Array, Array]:
        """Return three kernels between all `places` and those in `columns`.

        The first is the correlation over all knobs, and the second over the declared ones. The
        third counts the fixed costs that two points share: of each switch, and of having any size.
        """
        depths = places[:, _SIZES].sum(axis=1)
        fixed_costs = 1.0 * ((depths[:, None] > 0) == (depths[columns] > 0))
        squares = np.zeros_like(fixed_costs)
        switches, declared = np.ones((2, *fixed_costs.shape))
        for n in self._varying:
            apart = places[:, n, None] - places[columns, n]
            if n in _SIZES:
                squares += apart**2
            elif n in _SWITCHES:
                angles = places[:, n] * math.acos(_ACROSS_SWITCH)
                if n == _DELAY_SEND and self._has_sizes:  # with one launch it matters little
                    angles = (math.acos(_ACROSS_SWITCH) - angles) * (1 - 0.7 * np.exp(-depths))
                switches *= np.cos(angles[:, None] - angles[columns])
                fixed_costs += apart == 0
            else:
                alike = _smooth(abs(apart)) if self._axes[n].ordered else apart == 0
                declared *= _ACROSS_DECLARED + (1 - _ACROSS_DECLARED) * alike
        return _smooth(np.sqrt(squares)) * switches * declared, declared, fixed_costs


def _smooth(distances: Array) -> Array:
    """A Matérn 5/2 kernel for near points, plus an exponential one for far points."""
    scaled = distances * (math.sqrt(5) / _SHORT)
    near = (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
    return np.asarray(_SHORT_SHARE * near + (1 - _SHORT_SHARE) * np.exp(distances / -_LONG))


class _SizeAxis:
    """The axis of a batch or launch size. The value 0 stands for all, which comes to `whole`.

    Listed sizes lie at most a stride apart, so that the search can reach each of them.
    """

    ordered = True

    def __init__(self, whole: float, listed: list[int] | None) -> None:
        self._whole, self._free = max(whole, 1), listed is None
        ladder = (math.ceil(whole / count) for count in _LADDER if count < whole)
        self._places: dict[int, float] = {}
        place = last = 0.0
        for value in sorted({*(listed or (0, *ladder))}, key=self._depth):
            place += min(self._depth(value) - last, math.log(4))
            self._places[value], last = place, self._depth(value)

    def place(self, value: int) -> float:
        return self._places[value] if value in self._places else self._depth(value)

    def near(self, value: int) -> list[int]:
        return [other for other in self._places if other != value]

    def admits(self, value: int) -> bool:
        return value < self._whole if self._free else value in self._places

    def _depth(self, value: int) -> float:
        return max(math.log(self._whole / value), 0.0) if value else 0.0


class _CategoricalAxis:
    ordered = False

    def __init__(self, values: Sequence[int]) -> None:
        self._values = values

    def place(self, value: int) -> float:
        return value

    def near(self, value: int) -> list[int]:
        return [other for other in self._values if other != value]

    def admits(self, value: int) -> bool:
        return value in self._values


class _OrdinalAxis(_CategoricalAxis):
    """A declared knob whose values are numbers, such as a thread count. They go by index."""

    ordered = True

    def __init__(self, numbers: Sequence[Any]) -> None:
        super().__init__(sorted(range(len(numbers)), key=numbers.__getitem__))
        self._spacing = min(1.5, 15 / len(numbers))
        self._places = {value: n * self._spacing for n, value in enumerate(self._values)}

    def place(self, value: int) -> float:
        return self._places[value]

    def near(self, value: int) -> list[int]:
        here, longest = self._values.index(value), max(round(3 / self._spacing), 1)
        steps = {sign * max(longest // part, 1) for part in (1, 2, 4, longest) for sign in (-1, 1)}
        last = len(self._values) - 1
        others = {min(max(here + step, 0), last) for step in steps} - {here}
        return [self._values[n] for n in sorted(others)]


def _moved(point: Point, axis: int, value: int) -> Point:
    return (*point[:axis], value, *point[axis + 1 :])


def _declared(values: Sequence[Hashable]) -> _CategoricalAxis:
    numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    return _OrdinalAxis(values) if numbers else _CategoricalAxis(range(len(values)))
