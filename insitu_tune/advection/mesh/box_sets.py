"""The algebra of `core/boxes.py` for many boxes at once. A box is a row of its two corners."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, compiled, inlined
from insitu_tune.core.boxes import BoxIndex

Indices = NDArray[np.int64]
Boxes = NDArray[np.int64]

_TABLE, _LIST = array_of(np.int64, 2), array_of(np.int64)
_QUERIES = 1 << 16  # in one pass of `covered`; it bounds the temporary arrays


class Groups(NamedTuple):
    """Boxes in groups: group `g` is `boxes[starts[g]:starts[g + 1]]`."""

    boxes: Boxes
    starts: Indices


class Pieces(NamedTuple):
    """Parts of boxes, with the row of the box that each came from, and of any hole that has it."""

    boxes: Boxes
    origins: Indices
    holes: Indices

    def grouped(self, count: int) -> Groups:
        """Return a group for each of the `count` boxes that were cut up."""
        return Groups(self.boxes, np.searchsorted(self.origins, np.arange(count + 1)))


def grown(boxes: Boxes, below: int, above: int) -> Boxes:
    return np.asarray(boxes[:, :6] + np.array([-below] * 3 + [above] * 3))


def shapes(boxes: Boxes) -> Indices:
    return boxes[:, 3:6] - boxes[:, :3]


def common(first: Boxes, second: Boxes) -> Boxes:
    low, high = np.maximum(first[:, :3], second[:, :3]), np.minimum(first[:, 3:6], second[:, 3:6])
    return np.hstack([low, high])


def meeting(index: BoxIndex, boxes: Boxes) -> tuple[Indices, Indices]:
    """Return each pair of a row of `boxes` and an indexed box that share something, by row."""
    lattice = np.array([index.width, index.bins])
    given = np.ascontiguousarray(boxes), index.rows, lattice, index.starts, index.members

    def fill(pairs: Indices) -> int:
        return _meeting(*given, np.full(len(index.rows), -1), pairs)

    rows, numbers = _collected(fill, 8 * len(boxes), 2).T
    return rows, numbers


def subtract(boxes: Boxes, holes: Groups, groups: Indices, *, inside: bool = False) -> Pieces:
    """Cut the holes of group `groups[n]` out of box `n`, in their order.

    Return disjoint boxes that cover what is left, or with `inside`, what each hole took.
    """
    stack = np.empty((5 * np.diff(holes.starts).max(initial=0) + 2, 7), np.int64)
    given = map(np.ascontiguousarray, (boxes, *holes, groups))
    arguments: list[Any] = [*given, int(inside), stack]
    found = _collected(partial(_subtract, *arguments), 5 * len(boxes), 8)
    return Pieces(found[:, :6], found[:, 6], found[:, 7])


def covered(index: BoxIndex, boxes: Boxes) -> NDArray[np.bool_]:
    """Say for each box whether the indexed boxes, together, hold all of it."""
    whole = np.ones(len(boxes), bool)
    for first in range(0, len(boxes), _QUERIES):
        whole[first + uncovered(index, boxes[first : first + _QUERIES]).origins] = False
    return whole


def uncovered(index: BoxIndex, boxes: Boxes) -> Pieces:
    """Return the parts of the boxes that no indexed box holds."""
    rows, numbers = meeting(index, boxes)
    groups = np.arange(len(boxes) + 1)
    holes = Groups(index.rows.take(numbers, axis=0), np.searchsorted(rows, groups))
    return subtract(boxes, holes, groups[:-1])


def _collected(fill: Callable[[Indices], int], guess: int, columns: int) -> Indices:
    """Call `fill`, which writes the rows that fit and counts all, until it has room."""
    rows = np.empty((guess, columns), np.int64)
    if (count := fill(rows)) > guess:
        fill(rows := np.empty((count, columns), np.int64))
    return rows[:count]


@inlined
def _meet(first: Any, m: int, second: Any, n: int) -> Any:
    meet = True
    for a in range(3):
        meet &= max(first[m, a], second[n, a]) < min(first[m, a + 3], second[n, a + 3])
    return meet


@inlined
def _bins(boxes: Any, n: int, lattice: Any, axis: int) -> Any:
    width, bins = lattice[0, axis], lattice[1, axis]
    return range(max(boxes[n, axis], 0) // width, min((boxes[n, axis + 3] - 1) // width + 1, bins))


@compiled(_TABLE, _TABLE, _TABLE, _LIST, array_of(np.int32), _LIST, _TABLE)
def _meeting(
    boxes: Any, rows: Any, lattice: Any, starts: Any, members: Any, seen_by: Any, pairs: Any
) -> int:
    count = 0
    for n in range(len(boxes)):
        across, deep = _bins(boxes, n, lattice, 1), _bins(boxes, n, lattice, 2)
        for i in _bins(boxes, n, lattice, 0):
            for j in across if len(deep) else deep:
                line = (i * lattice[1, 1] + j) * lattice[1, 2]
                for entry in range(starts[line + deep.start], starts[line + deep.stop]):
                    member = members[entry]
                    if _meet(boxes, n, rows, member) and seen_by[member] != n:
                        seen_by[member] = n
                        if count < len(pairs):
                            pairs[count, 0], pairs[count, 1] = n, member
                        count += 1
    return count


@compiled(_TABLE, _TABLE, _LIST, _LIST, int, _TABLE, _TABLE)
def _subtract(
    boxes: Any, holes: Any, starts: Any, groups: Any, inside: int, stack: Any, pieces: Any
) -> int:
    """Cut depth first. A row of `stack` is a box and its next hole. The last is being cut."""
    count, current = 0, len(stack) - 1
    for n in range(len(boxes)):
        for column in range(6):
            stack[0, column] = boxes[n, column]
        stack[0, 6], stop = starts[groups[n]], starts[groups[n] + 1]
        depth = 1 if _meet(boxes, n, boxes, n) else 0
        while depth:
            depth -= 1
            for column in range(6):
                stack[current, column] = stack[depth, column]
            hole = stack[depth, 6]
            while hole < stop and not _meet(stack, current, holes, hole):
                hole += 1
            if hole < stop:
                depth = _push_outside(stack, depth, holes, hole)
            if (hole < stop) == inside:
                if count < len(pieces):
                    for column in range(6):
                        pieces[count, column] = stack[current, column]
                    pieces[count, 6], pieces[count, 7] = n, hole
                count += 1
    return count


@inlined
def _push_outside(stack: Any, depth: int, holes: Any, hole: int) -> int:
    """Shrink the current box to its part in the hole. Push the rest, so that x comes off first."""
    current, first = len(stack) - 1, depth
    for side in range(6):
        axis, is_high = side >> 1, side & 1
        near, far = axis + 3 * is_high, axis + 3 * (1 - is_high)
        face = holes[hole, near]
        if face < stack[current, near] if is_high else face > stack[current, near]:
            for column in range(6):
                stack[depth, column] = stack[current, column]
            stack[depth, far], stack[depth, 6], stack[current, near] = face, hole + 1, face
            depth += 1
    for low in range(first, (first + depth) >> 1):
        high = first + depth - 1 - low
        for column in range(6):
            stack[low, column], stack[high, column] = stack[high, column], stack[low, column]
    return depth
