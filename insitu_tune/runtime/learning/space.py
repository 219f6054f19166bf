"""The settings open to one workload: where each lies, and which are near it."""

import itertools
import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import crowding, on_fullest_rank
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs

Point = tuple[int, ...]  # as `Knobs.encode` gives
Places = NDArray[np.float64]  # a row for each point

STRIDE = math.log(4.3)  # the longest step to a size that has not been tried
_LADDER = sorted({round(2 ** (half / 2)) for half in range(2, 124)})
_SHORT, _LONG = 0.8, 4.0  # distances over which costs stay alike, in natural logarithms
# Correlations. Delay send changes what the sizes do; a declared knob more often just adds to it.
_ACROSS_DELAY, _ACROSS_CHOICES = 0.45, 0.8


class _Axis(Protocol):
    ordered: bool

    def place(self, value: int) -> float: ...

    def near(self, value: int) -> list[int]: ...

    def admits(self, value: int) -> bool: ...


class Space:
    """A size lies at the logarithm of the number of launches that it makes."""

    def __init__(self, knobs: Knobs, workload: Workload, ranks: int, variant: str) -> None:
        uneven = crowding(workload.seeding, workload.imbalance, ranks)
        fullest = on_fullest_rank(workload.particles, ranks, uneven)
        batches, launches = (
            None if name in knobs.free else [value or 0 for value in knobs.values(name)]
            for name in ("batch_size", "launch_size")
        )
        if batches and variant == "II":
            batches = [batches[0], *(size for size in batches[1:] if size < workload.steps)]
        self._axes: list[_Axis] = [
            _Size(workload.steps, batches),
            _Choice([int(value) for value in knobs.values("delay_send")]),
            _Size(fullest, launches),
            *map(_declared, knobs.declared.values()),
        ]
        self.baseline: Point = tuple(knobs.encode(knobs.baseline))
        self._varying = [n for n, axis in enumerate(self._axes) if axis.near(self.baseline[n])]

    def admits(self, point: Point) -> bool:
        return all(axis.admits(value) for axis, value in zip(self._axes, point, strict=True))

    def places(self, points: Sequence[Point]) -> Places:
        rows = [[a.place(v) for a, v in zip(self._axes, point, strict=True)] for point in points]
        return np.array(rows, np.float64)

    def neighbours(self, point: Point) -> list[Point]:
        """One knob moved a little. A size may also move together with delay send."""
        moves = [(n, value) for n in self._varying for value in self._axes[n].near(point[n])]
        found = [(*point[:n], value, *point[n + 1 :]) for n, value in moves]
        sized = [each for each, (n, _) in zip(found, moves, strict=True) if n in (0, 2)]
        flips = self._axes[1].near(point[1])
        return found + [(each[0], delay, *each[2:]) for each in sized for delay in flips]

    def correlation(self, first: Places, second: Places) -> NDArray[np.float64]:
        """How alike the costs of two points are expected to be, for every pair."""
        product = np.ones((len(first), len(second)))
        for n in self._varying:
            apart = abs(first[:, n, None] - second[:, n])
            if self._axes[n].ordered:
                scaled = apart * (math.sqrt(3) / _SHORT)
                product *= 0.6 * (1 + scaled) * np.exp(-scaled) + 0.4 * np.exp(apart / -_LONG)
            else:
                product *= np.where(apart, _ACROSS_DELAY if n == 1 else _ACROSS_CHOICES, 1.0)
        return product

    @staticmethod
    def size_distances(first: Places, second: Places) -> NDArray[np.float64]:
        return abs(first[:, 0, None] - second[:, 0]) + abs(first[:, 2, None] - second[:, 2])

    @staticmethod
    def depth(places: Places) -> NDArray[np.float64]:
        """The logarithm of the launches. A setting that is very bad is so through their number."""
        return places[:, 0] + places[:, 2]


class _Size:
    """A batch size or a launch size. Zero is all."""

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


class _Choice:
    ordered = False

    def __init__(self, values: Sequence[int]) -> None:
        self._values = values

    def place(self, value: int) -> float:
        return value

    def near(self, value: int) -> list[int]:
        return [other for other in self._values if other != value]

    def admits(self, value: int) -> bool:
        return value in self._values


class _Ordinal(_Choice):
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


def _declared(values: Sequence[Hashable]) -> _Axis:
    numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    return _Ordinal(values) if numbers else _Choice(range(len(values)))
