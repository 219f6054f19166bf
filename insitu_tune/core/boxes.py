"""The algebra of boxes of grid indices, and a spatial index that finds boxes by position."""

from collections.abc import Iterable, Sequence
from operator import add, itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.runs import runs

Window = tuple[slice, ...]  # a box as numpy takes it, for indexing


class Box(NamedTuple):
    """The points, or the cells, from `low` up to but not including `high`."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    @classmethod
    def from_row(cls, row: Sequence[int]) -> Self:
        return cls(tuple(row[:3]), tuple(row[3:6]))

    @classmethod
    def from_window(cls, window: Window, shape: Sequence[int]) -> Self:
        """Return the part of an array of `shape` that the slices select. They may be open-ended."""
        low, high, _ = zip(*map(slice.indices, window, shape), strict=True)
        return cls(low, tuple(map(max, low, high)))

    @classmethod
    def from_extent(cls, extent: Sequence[int]) -> Self:
        return cls(tuple(extent[::2]), tuple(last + 1 for last in extent[1::2]))

    @property
    def window(self) -> Window:
        return tuple(map(slice, self.low, self.high))

    @property
    def extent(self) -> list[int]:
        """VTK's form: the first and the last index along each axis in turn."""
        return [end for low, high in zip(*self, strict=True) for end in (low, high - 1)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(high - low for low, high in zip(self.low, self.high, strict=True))

    @property
    def empty(self) -> bool:
        low, high = self
        return low[0] >= high[0] or low[1] >= high[1] or low[2] >= high[2]

    def grown(self, below: int, above: int) -> "Box":
        return Box(tuple(i - below for i in self.low), tuple(i + above for i in self.high))

    def extended(self, amounts: Iterable[int]) -> "Box":
        """Return this box with its upper end moved by an amount for each axis."""
        return Box(self.low, tuple(map(add, self.high, amounts)))

    def shifted(self, offsets: Sequence[int]) -> "Box":
        return Box(tuple(map(add, self.low, offsets)), tuple(map(add, self.high, offsets)))

    def meets(self, other: "Box") -> bool:
        (a, b, c), (d, e, f) = self
        (p, q, r), (s, t, u) = other
        return a < s and p < d and b < t and q < e and c < u and r < f

    def common(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.low, other.low)), tuple(map(min, self.high, other.high)))

    def along(self, axis: int, start: int, stop: int) -> "Box":
        """Return this box with another range on one axis."""
        low, high = self
        return Box((*low[:axis], start, *low[axis + 1 :]), (*high[:axis], stop, *high[axis + 1 :]))

    def within(self, outer: "Box", stride: int = 1) -> Window:
        """Return the slices that select this box from an array that covers `outer`."""
        return tuple(
            slice(low - first, high - first, stride)
            for low, high, first in zip(self.low, self.high, outer.low, strict=True)
        )


def subtract(boxes: list[Box], holes: Iterable[Box]) -> list[Box]:
    """Return disjoint boxes that cover what is in `boxes` and in none of `holes`."""
    for hole in holes:
        if not hole.empty and any(box.meets(hole) for box in boxes):
            boxes = [part for box in boxes for part in _without(box, hole)]
    return boxes


def _without(box: Box, hole: Box) -> list[Box]:
    if not box.meets(hole):
        return [box]
    parts, common = [], box.common(hole)
    for axis, (low, high) in enumerate(zip(*common, strict=True)):
        parts += [box.along(axis, box.low[axis], low), box.along(axis, high, box.high[axis])]
        box = box.along(axis, low, high)
    return [part for part in parts if not part.empty]


class BoxIndex:
    """A spatial index: uniform bins over the grid, each listing the boxes that reach into it.

    Bins are about the size of a box, so a look-up reads a few entries however many
    boxes there are. Bin `b` lists `members[starts[b]:starts[b + 1]]`. They are ordered by
    position and not by number, so that which of two overlapping boxes is found first does
    not depend on the ranks that hold them.
    """

    def __init__(self, rows: NDArray[np.int64], extent: Sequence[int]) -> None:
        self.rows = rows
        low, high = rows[:, :3], rows[:, 3:6]
        self.width = _bin_width(low, high, extent)
        self.bins = -(-np.asarray(extent, np.int64) // self.width)

        first = low // self.width
        reach = (high - 1) // self.width - first + 1
        counts = np.where((high > low).all(axis=1), reach.prod(axis=1), 0)
        by_position = np.lexsort(rows[:, :6].T)
        counts = counts[by_position]
        box = np.repeat(by_position, counts)
        nth = runs(np.zeros_like(counts), counts)
        rest, k = np.divmod(nth, reach[box, 2])
        i, j = np.divmod(rest, reach[box, 1])
        bins = np.ravel_multi_index((first[box] + np.stack([i, j, k], 1)).T, self.bins)

        order = np.argsort(bins, kind="stable")
        self.members = box[order].astype(np.int32)
        self.starts = np.searchsorted(bins[order], np.arange(self.bins.prod() + 1)).astype(np.int64)


def _bin_width(
    low: NDArray[np.int64], high: NDArray[np.int64], extent: Sequence[int]
) -> NDArray[np.int64]:
    """Return the boxes' mean size or the large ones' pitch, whichever leaves fewer in a bin.

    The pitch lines the bins up with equal blocks that have thin halo boxes between them.
    """
    sizes, choices = high - low, []
    volumes = sizes.prod(axis=1)
    starts = low[2 * volumes >= volumes.max()].T
    pitch = [np.diff(np.unique(np.append(starts[a], extent[a]))).max(initial=1) for a in range(3)]
    for size in (sizes.mean(axis=0), pitch):
        width = np.maximum(np.ceil(size), 1).astype(np.int64)
        while (bins := np.ceil(np.divide(extent, width)).prod()) > 8 * len(low) + 64:
            width *= 2
        entries = ((high - 1) // width - low // width + 1).prod(axis=1).sum()
        choices.append((entries / bins, width))
    return np.asarray(min(choices, key=itemgetter(0))[1])
