"""The search space of one workload: the coordinates, neighbours and correlation of settings."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import crowding, on_fullest_rank
from insitu_tune.core.settings import SETTINGS, Size
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs

Point = tuple[int, ...]  # as `Knobs.encode` gives
Places = NDArray[np.float64]  # coordinates, a row for each point

STRIDE = math.log(4.3)  # the longest step to a size that has not been tried
_LADDER = sorted({round(2 ** (half / 2)) for half in range(2, 124)})
_SHORT, _LONG = 0.8, 4.0  # distances over which costs stay alike, in natural logarithms
# Correlations. A switch changes what the sizes do; a declared knob more often just adds to it.
_ACROSS_SWITCH, _ACROSS_CHOICES = 0.45, 0.8
_SIZES = [n for n, setting in enumerate(SETTINGS.values()) if isinstance(setting, Size)]
_BALANCE = list(SETTINGS).index("balance")
_SWITCHES = [n for n in range(len(SETTINGS)) if n not in _SIZES]


class Space:
    """An axis for each knob. A size lies at the logarithm of the number of launches it makes.

    Attributes:
        balanced: The baseline with `balance` turned on. None if the knobs leave no such choice,
            or there is only one rank.
    """

    def __init__(self, knobs: Knobs, workload: Workload, ranks: int | None, variant: str) -> None:
        alone, ranks = ranks == 1, ranks or 1
        uneven = crowding(workload.seeding, workload.imbalance, ranks)
        wholes = vars(workload) | {"particles": on_fullest_rank(workload.particles, ranks, uneven)}
        self._axes: list[_SizeAxis | _CategoricalAxis] = []
        for name, setting in SETTINGS.items():
            values = [int(value or 0) for value in knobs.values(name)]
            if name == "batch_size" and variant == "II":
                values[1:] = [size for size in values[1:] if size < workload.steps]
            if name == "balance" and alone:
                del values[1:]
            self._axes.append(
                _SizeAxis(wholes[setting.counts], None if name in knobs.free else values)
                if isinstance(setting, Size)
                else _CategoricalAxis(values)
            )
        self._axes += map(_declared, knobs.declared.values())
        self.baseline: Point = knobs.encode(knobs.baseline)
        self._varying = [n for n, axis in enumerate(self._axes) if axis.near(self.baseline[n])]
        self.balanced = _moved(self.baseline, _BALANCE, 1) if _BALANCE in self._varying else None

    def admits(self, point: Point) -> bool:
        pairs = zip(self._axes, point, strict=True)
        return point == self.baseline or all(axis.admits(value) for axis, value in pairs)

    def places(self, points: Sequence[Point]) -> Places:
        rows = [[a.place(v) for a, v in zip(self._axes, point, strict=True)] for point in points]
        return np.array(rows, np.float64)

    def neighbours(self, point: Point) -> list[Point]:
        """Return the points with one knob moved a little, or a size and a switch together.

        `balance` moves only alone, since it needs no size to gain.
        """
        moves = [(n, value) for n in self._varying for value in self._axes[n].near(point[n])]
        sized = [_moved(point, n, value) for n, value in moves if n in _SIZES]
        flips = [(n, value) for n, value in moves if n in _SWITCHES and n != _BALANCE]
        both = [_moved(each, n, value) for each in sized for n, value in flips]
        return [_moved(point, n, value) for n, value in moves] + both

    @staticmethod
    def open_from(incumbent: Point, points: Iterable[Point]) -> list[Point]:
        """Keep the points with the incumbent's `balance`, and the incumbent with the other value.

        Searching the sizes under both values would halve the trials for each.
        """
        own = incumbent[_BALANCE]
        other = _moved(incumbent, _BALANCE, 1 - own)
        return [point for point in points if point[_BALANCE] == own or point == other]

    def correlation(self, first: Places, second: Places) -> NDArray[np.float64]:
        """The Gaussian process's kernel: on an ordered axis, Matérn 3/2 plus an exponential."""
        product = np.ones((len(first), len(second)))
        for n in self._varying:
            apart = abs(first[:, n, None] - second[:, n])
            if self._axes[n].ordered:
                scaled = apart * (math.sqrt(3) / _SHORT)
                product *= 0.6 * (1 + scaled) * np.exp(-scaled) + 0.4 * np.exp(apart / -_LONG)
            else:
                product *= np.where(
                    apart, _ACROSS_SWITCH if n in _SWITCHES else _ACROSS_CHOICES, 1.0
                )
        return product

    @staticmethod
    def size_distances(first: Places, second: Places) -> NDArray[np.float64]:
        return np.asarray(sum(abs(first[:, n, None] - second[:, n]) for n in _SIZES))

    @staticmethod
    def depth(places: Places) -> NDArray[np.float64]:
        """The logarithm of the number of launches, which is what makes a setting very slow."""
        return np.asarray(sum(places[:, n] for n in _SIZES))


class _SizeAxis:
    """A size, of which `whole` is all. Zero stands for all."""

    ordered = True

    def __init__(self, whole: float, listed: list[int] | None) -> None:
        self._whole, self._free = max(whole, 1), listed is None
        values = listed or [0, *itertools.takewhile(lambda size: 1.9 * size < whole, _LADDER)]
        self._values = sorted(values, key=self.place)
        self._near: dict[int, list[int]] = {}

    def place(self, value: int) -> float:
        return math.log(self._whole / value) if value else 0.0

    def near(self, value: int) -> list[int]:
        if value not in self._near:
            here = self.place(value)
            others = [(self.place(other) - here, other) for other in self._values if other != value]
            below, above = [o for d, o in others if d < 0], [o for d, o in others if d >= 0]
            within = [other for apart, other in others if abs(apart) < STRIDE]
            self._near[value] = list(dict.fromkeys([*below[-1:], *above[:1], *within]))
        return self._near[value]

    def admits(self, value: int) -> bool:
        return value < self._whole if self._free else value in self._values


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
        self._spacing = min(_SHORT, 8 / len(numbers))
        self._places = {value: n * self._spacing for n, value in enumerate(self._values)}

    def place(self, value: int) -> float:
        return self._places[value]

    def near(self, value: int) -> list[int]:
        here, longest = self._values.index(value), max(round(STRIDE / self._spacing), 1)
        steps = {sign * max(longest // part, 1) for part in (1, 2, 4, longest) for sign in (-1, 1)}
        last = len(self._values) - 1
        return [
            self._values[n] for n in sorted({min(max(here + s, 0), last) for s in steps} - {here})
        ]


def _moved(point: Point, axis: int, value: int) -> Point:
    return (*point[:axis], value, *point[axis + 1 :])


def _declared(values: Sequence[Hashable]) -> _CategoricalAxis:
    numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    return _OrdinalAxis(values) if numbers else _CategoricalAxis(range(len(values)))
