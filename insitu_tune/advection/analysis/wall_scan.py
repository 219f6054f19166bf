"""One pass over a rank's field, for its speeds and its walls.

A wall is NaN, a hole, or a solid at rest. What is found is projected onto each axis, as a
profile with a value for each plane of points. The job's profile is the maximum of its ranks'.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, compiled, inlined
from insitu_tune.advection.mesh.box_sets import covered, shapes
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK, RectilinearGrid
from insitu_tune.advection.mesh.storage import (
    ADDRESS,
    ITEM_SIZE,
    STRIDES,
    Storage,
    address_at,
    read_value,
)
from insitu_tune.core.boxes import BoxIndex

# A profile is indexed [axis, row, plane]. Its rows hold the top speed along the axis, and the
# kind of wall, if any, whose first or last point is in that plane.
SPEED, FIRST, LAST = ROWS = range(3)
AT_REST, UNDEFINED = 1.0, 2.0  # the kinds; a hole is undefined, as NaN is
Profile = NDArray[np.float64]

_TILE = 32  # cells along an axis, whose points are read at once
_STILL, _NOT_FINITE = 1, 2  # the bits of a point's mark; the second comes with the first
_BOX_COST, _FACE_COST, _SEARCH_COST = 30, 100, 20_000  # in the points read in the same time
_SAMPLES = 64
_SPREAD = 2**0.5, 3**0.5, 5**0.5  # the fractions of their multiples fill a box evenly


def scan(domain: Domain, profile: Profile) -> int:
    """Add this rank's boxes, which are in host memory, to `profile`. Return the cost in points."""
    marks = np.empty((_TILE + 1,) * 3, np.uint8)
    points = _scan_boxes(domain.mesh.own_boxes, domain.storage, marks, profile)
    return points + _BOX_COST * len(domain.storage) + _mark_holes(domain, profile)


@compiled(array_of(np.int64, 2), Storage, array_of(np.uint8, 3), array_of(np.float64, 3))
def _scan_boxes(boxes: Any, storage: Storage, marks: Any, profile: Any) -> int:
    """Go through each box in tiles that share their faces. Return the cost in points."""
    cost, tile = 0, len(marks) - 1
    for slot in range(len(boxes)):
        box = boxes[slot]
        strides = _stride(storage, slot, 0), _stride(storage, slot, 1), _stride(storage, slot, 2)
        # One layer stands for the whole of an axis that is broadcast.
        ni = box[HIGH] - box[LOW] if strides[0] else 0
        nj = box[HIGH + 1] - box[LOW + 1] if strides[1] else 0
        nk = box[HIGH + 2] - box[LOW + 2] if strides[2] else 0
        for i in range(0, max(ni, 1), tile):
            for j in range(0, max(nj, 1), tile):
                for k in range(0, max(nk, 1), tile):
                    low = box[LOW] + i, box[LOW + 1] + j, box[LOW + 2] + k
                    shape = min(ni - i, tile) + 1, min(nj - j, tile) + 1, min(nk - k, tile) + 1
                    size = shape[0] * shape[1] * shape[2]
                    cost += size
                    if _read_tile(storage, slot, low, shape, strides, box, marks, profile):
                        _mark_walls(marks, low, shape, profile)
                        cost += size
    return cost


@inlined
def _stride(storage: Storage, slot: int, axis: int) -> int:
    rows, column = storage[slot], STRIDES + axis
    return int(max(abs(rows[0, column]), abs(rows[1, column]), abs(rows[2, column])))


@inlined
def _read_tile(
    storage: Storage,
    slot: int,
    low: Any,
    shape: Any,
    strides: Any,
    box: Any,
    marks: Any,
    profile: Any,
) -> bool:
    """Note a tile's speeds, and mark its points. Return whether their marks differ."""
    some, every, top, rows = 0, _STILL | _NOT_FINITE, (0.0, 0.0, 0.0), storage[slot]
    is_x_inner = 0 < strides[0] < strides[2] or not strides[2]
    outer_count, inner_count = (shape[2], shape[0]) if is_x_inner else (shape[0], shape[2])
    for outer in range(outer_count):
        for j in range(shape[1]):
            for inner in range(inner_count):
                i, k = (inner, outer) if is_x_inner else (outer, inner)
                point = low[0] + i, low[1] + j, low[2] + k
                u = abs(read_value(address_at(storage, slot, 0, point), rows[0, ITEM_SIZE]))
                v = abs(read_value(address_at(storage, slot, 1, point), rows[1, ITEM_SIZE]))
                w = abs(read_value(address_at(storage, slot, 2, point), rows[2, ITEM_SIZE]))
                mark = _STILL | _NOT_FINITE
                if u < math.inf and v < math.inf and w < math.inf:
                    mark = _STILL if u + v + w == 0 else 0
                    _note_speed(profile, 0, point[0], u)
                    _note_speed(profile, 1, point[1], v)
                    _note_speed(profile, 2, point[2], w)
                    top = max(top[0], u), max(top[1], v), max(top[2], w)
                marks[i, j, k], some, every = mark, some | mark, every & mark
    for axis in range(3):
        for plane in range(low[axis], 0 if strides[axis] else box[HIGH + axis] + 1):
            _note_speed(profile, axis, plane, top[axis])
    return some != every


@inlined
def _note_speed(profile: Any, axis: int, plane: int, speed: float) -> None:
    if speed > profile[axis, SPEED, plane]:
        profile[axis, SPEED, plane] = speed


@inlined
def _mark_walls(marks: Any, low: Any, shape: Any, profile: Any) -> None:
    """Note the planes in which a wall begins or ends.

    A solid needs a cell's face with all its corners still: a stagnation line is no wall.
    """
    flat, steps = marks.flat, (len(marks) ** 2, len(marks), 1)
    for axis in range(3):
        b, c = (1 if axis == 0 else 0), (1 if axis == 2 else 2)
        ahead, db, dc = steps[axis], steps[b] * (shape[b] > 1), steps[c] * (shape[c] > 1)
        for plane in range(shape[axis] - 1):
            begins = ends = 0
            for m in range(max(shape[b] - 1, 1)):
                for n in range(max(shape[c] - 1, 1)):
                    at = plane * ahead + m * db + n * dc
                    here = there = _STILL
                    for corner in (at, at + db, at + dc, at + db + dc):
                        before, after = flat[corner], flat[corner + ahead]
                        begins |= after & ~before & _NOT_FINITE
                        ends |= before & ~after & _NOT_FINITE
                        here, there = here & before, there & after
                    begins, ends = begins | (there & ~here), ends | (here & ~there)
            first, last = low[axis] + plane + 1, low[axis] + plane
            profile[axis, FIRST, first] = max(profile[axis, FIRST, first], _kind(begins))
            profile[axis, LAST, last] = max(profile[axis, LAST, last], _kind(ends))


@inlined
def _kind(mark: int) -> float:
    return UNDEFINED if mark & _NOT_FINITE else AT_REST if mark else 0.0


def _mark_holes(domain: Domain, profile: Profile) -> int:
    """Look for cells that no box holds, in the layers round this rank's boxes."""
    own, cells = domain.mesh.own_boxes[:, :RANK], [axis.cells for axis in domain.axes]
    own = own[(shapes(own) > 0).all(axis=1)]  # a block that is one point thick has no cells
    if (shapes(own) == cells).all():
        return 0
    index, faces = BoxIndex(domain.mesh.boxes, cells), 0
    for a, axis in enumerate(domain.axes):
        short = own[shapes(own)[:, a] < axis.cells]
        for row, layer in ((FIRST, short[:, HIGH + a]), (LAST, short[:, LOW + a] - 1)):
            layers = short.copy()
            layers[:, LOW + a] = layer % axis.cells
            layers[:, HIGH + a] = layers[:, LOW + a] + 1
            layers = layers if axis.period else layers[layers[:, LOW + a] == layer]
            profile[a, row, layers[~covered(index, layers), LOW + a] + (row == FIRST)] = UNDEFINED
            faces += len(layers)
    return _SEARCH_COST + _FACE_COST * (faces + len(index.rows))


@compiled(RectilinearGrid, Storage)
def sampled_speed(grid: RectilinearGrid, storage: Storage) -> float:
    """Return the largest finite component at a few points, always the same, on this rank."""
    top = 0.0
    for n in range(_SAMPLES if len(storage) else 0):
        slot = n * len(storage) // _SAMPLES
        box = grid.boxes[grid.first_block + slot]
        for component in range(3):
            address = storage[slot, component, ADDRESS]
            for axis in range(3):
                low, high = box[LOW + axis], box[HIGH + axis]
                index = low + int(n * _SPREAD[axis] % 1 * (high - low + 1))
                address += index * storage[slot, component, STRIDES + axis]
            speed = abs(read_value(address, storage[slot, component, ITEM_SIZE]))
            if top < speed < math.inf:
                top = speed
    return top
