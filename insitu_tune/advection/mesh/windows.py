"""Copy many boxes of points from one `Storage` to another, in compiled code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, compiled, inlined
from insitu_tune.advection.backend.scalars import write_float32, write_float64
from insitu_tune.advection.mesh.box_sets import Boxes, Indices, shapes
from insitu_tune.advection.mesh.storage import (
    ADDRESS,
    ITEM_SIZE,
    PACKED,
    STRIDES,
    Storage,
    address_at,
    read_value,
)
from insitu_tune.core.runs import offsets_of

# A row is a window: a slot of some storage, the grid's index of its first point, its number of
# points along each axis, and the step between them.
Windows = NDArray[np.int64]
SLOT, CORNER, SHAPE, STEP = 0, 1, 4, 7


def windows_of(slots: Indices, points: Boxes, steps: Indices | int = 1) -> Windows:
    """Return the windows that have every so many points of these boxes."""
    windows = np.empty((len(points), STEP + 1), np.int64)
    windows[:, SLOT], windows[:, CORNER:SHAPE], windows[:, STEP] = slots, points[:, :3], steps
    windows[:, SHAPE:STEP] = -(-shapes(points) // windows[:, STEP:])
    return windows


class PackedBoxes:
    """A plan for boxes of float64 vectors that follow one another in one array, each in C order.

    Attributes:
        starts: Where each box starts in the array, and then the array's length.
        windows: The whole of each box.
    """

    def __init__(self, shape: Indices, corners: Indices | int = 0) -> None:
        self.windows = windows = np.ones((len(shape), STEP + 1), np.int64)
        windows[:, SLOT], windows[:, CORNER:SHAPE] = np.arange(len(shape)), corners
        windows[:, SHAPE:STEP] = shape
        self.starts = offsets_of(3 * shape.prod(axis=1))
        strides = np.full((len(shape), 3), 24)
        strides[:, 1] *= shape[:, 2]
        strides[:, 0] = strides[:, 1] * shape[:, 1]
        first = 8 * self.starts[:-1] - (strides * corners).sum(axis=1)
        self._storage = storage = np.empty((len(shape), 3, PACKED + 1), np.int64)
        storage[:, :, ADDRESS] = first[:, None] + (0, 8, 16)
        storage[:, :, STRIDES:ITEM_SIZE], storage[:, :, ITEM_SIZE:] = strides[:, None], (8, 1)

    def allocate(self) -> tuple[NDArray[np.float64], Storage]:
        """Return such an array, not yet filled, and its storage, which does not keep it alive."""
        values, storage = np.empty(self.starts[-1]), self._storage.copy()
        storage[:, :, ADDRESS] += values.ctypes.data
        return values, storage


@compiled(Storage, array_of(np.int64, 2), Storage, array_of(np.int64, 2))
def copy_windows(source: Storage, windows: Any, target: Storage, places: Any) -> None:
    """Copy each of `windows` to that row of `places`, whose step is 1. All is in host memory."""
    for n in range(len(windows)):
        window, place = windows[n], places[n]
        for component in range(3):
            reads, writes = source[window[SLOT], component], target[place[SLOT], component]
            outer = _loop(window, reads, writes, 0)
            middle, inner = _loop(window, reads, writes, 1), _loop(window, reads, writes, 2)
            outer, middle = _ordered(outer, middle)
            middle, inner = _ordered(middle, inner)
            outer, middle = _ordered(outer, middle)
            first = address_at(source, window[SLOT], component, window[CORNER:])
            to = address_at(target, place[SLOT], component, place[CORNER:])
            for i in range(outer[0]):
                for j in range(middle[0]):
                    read = first + i * outer[1] + j * middle[1]
                    write = to + i * outer[2] + j * middle[2]
                    for _ in range(inner[0]):
                        value = read_value(read, reads[ITEM_SIZE])
                        if writes[ITEM_SIZE] == 4:
                            write_float32(write, value)
                        else:
                            write_float64(write, value)
                        read, write = read + inner[1], write + inner[2]


@inlined
def _loop(window: Any, reads: Any, writes: Any, axis: int) -> tuple[int, int, int]:
    """Return the count and the two strides. A target that is broadcast takes one layer."""
    count = window[SHAPE + axis] if writes[STRIDES + axis] else 1
    return count, reads[STRIDES + axis] * window[STEP], writes[STRIDES + axis]


@inlined
def _ordered(first: Any, second: Any) -> Any:
    """Return two loops with the better inner one last: it repeats, and reads more closely."""
    if second[0] == 1 or (first[0] > 1 and abs(first[1]) < abs(second[1])):
        return second, first
    return first, second
