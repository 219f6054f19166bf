"""One pass over a rank's field, for its speeds and its walls.

A wall is NaN, a hole, or a solid at rest. What is found is projected onto each axis, as a
profile with a value for each plane of points. The job's profile is the maximum of its ranks'.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import compiled
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RectilinearGrid
from insitu_tune.advection.mesh.storage import ADDRESS, ITEM_SIZE, STRIDES, Storage, read_value
from insitu_tune.core.boxes import Box, BoxIndex

# A profile is indexed [axis, row, plane]. Its rows hold the top speed along the axis, and the
# kind of wall, if any, whose first or last point is in that plane.
SPEED, FIRST, LAST = ROWS = range(3)
AT_REST, UNDEFINED = 1.0, 2.0  # the kinds; a hole is undefined, as NaN is
Profile = NDArray[np.float64]

_TILE = 1 << 15  # points that are read at once; it bounds the temporary arrays
_TILE_COST, _FACE_COST = 4_000, 5_000  # in the points that are read in the same time
_SAMPLES = 64
_SPREAD = 2**0.5, 3**0.5, 5**0.5  # the fractions of their multiples fill a box evenly


def scan(domain: Domain, profile: Profile) -> int:
    """Add this rank's boxes, which are in host memory, to `profile`. Return the cost in points."""
    boxes = [Box.from_row(row) for row in domain.mesh.own_boxes.tolist()]
    cost = _mark_holes(domain, boxes, profile)
    for cells, field in zip(boxes, domain.fields, strict=True):
        points = cells.grown(0, 1)
        strides = [max(abs(component.strides[a]) for component in field) for a in range(3)]
        for tile in _tiles(points, strides):
            # One layer stands for the whole of an axis that is broadcast.
            window = [
                w if s else slice(1) for w, s in zip(tile.within(points), strides, strict=True)
            ]
            rows = [profile[a, :, tile.low[a] : tile.high[a]] for a in range(3)]
            cost += _scan_tile([component[tuple(window)] for component in field], rows)
    return cost


def _tiles(points: Box, strides: Sequence[int]) -> Iterator[Box]:
    """Halve a box into tiles that share their faces, and are long where memory is contiguous."""
    shape = [count if stride else 1 for count, stride in zip(points.shape, strides, strict=True)]
    if math.prod(shape) <= _TILE:
        yield points
        return
    inner = min(filter(None, strides))
    axis = max(range(3), key=lambda a: (shape[a] - 2) / (8 if strides[a] == inner else 1))
    middle = points.low[axis] + shape[axis] // 2
    yield from _tiles(points.along(axis, points.low[axis], middle + 1), strides)
    yield from _tiles(points.along(axis, middle, points.high[axis]), strides)


def _scan_tile(components: Sequence[NDArray[Any]], rows: Sequence[Profile]) -> int:
    speeds = [np.abs(component) for component in components]
    top = np.maximum(np.maximum(speeds[0], speeds[1]), speeds[2])
    cost = top.size + _TILE_COST
    if not (top.min() > 0 and top.max() < math.inf):
        undefined = ~np.isfinite(top)
        still = undefined | (top == 0)
        for axis in range(3):
            speeds[axis][undefined] = 0
            _mark(_whole_faces(still.swapaxes(0, axis)), AT_REST, rows[axis])
            _mark(undefined.swapaxes(0, axis), UNDEFINED, rows[axis])
        cost += top.size + 2 * _TILE_COST
    for axis in range(3):
        seen = rows[axis][SPEED]
        np.maximum(seen, speeds[axis].swapaxes(0, axis).max(axis=(1, 2)), out=seen)
    return int(cost)


def _whole_faces(points: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The cells' faces across axis 0 with all corners set: a stagnation line is no wall."""
    edges = points[:, 1:] & points[:, :-1] if points.shape[1] > 1 else points
    return edges[:, :, 1:] & edges[:, :, :-1] if points.shape[2] > 1 else edges


def _mark(wall: NDArray[np.bool_], kind: float, rows: Profile) -> None:
    """Note the planes along axis 0 in which `wall` begins or ends."""
    if len(wall) > 1:
        firsts, lasts = rows[FIRST, 1:], rows[LAST, :-1]
        np.maximum(firsts, kind * (wall[1:] > wall[:-1]).any(axis=(1, 2)), out=firsts)
        np.maximum(lasts, kind * (wall[:-1] > wall[1:]).any(axis=(1, 2)), out=lasts)


def _mark_holes(domain: Domain, own: Sequence[Box], profile: Profile) -> int:
    """Look for cells that no box holds, in the layers round this rank's boxes."""
    layers = [
        (a, row, layer % axis.cells, box)
        for box in own
        if not box.empty  # as that of a block which is one point thick
        for a, axis in enumerate(domain.axes)
        for row, layer in ((FIRST, box.high[a]), (LAST, box.low[a] - 1))
        if box.shape[a] < axis.cells and (axis.period or 0 <= layer < axis.cells)
    ]
    if not layers:
        return 0
    boxes = domain.mesh.boxes
    index = BoxIndex(boxes, [axis.cells for axis in domain.axes])
    for a, row, layer, box in layers:
        if not index.covers(box.along(a, layer, layer + 1)):
            profile[a, row, layer + (row == FIRST)] = UNDEFINED
    return _FACE_COST * (len(layers) + 2) + 50 * len(boxes)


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
