"""A lane holds one particle and a copy of the cell that it is in. Compiled code.

Most samples then read no field memory, and do not care how the field is laid out. Sets
of lanes are passed as the bits of an integer.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from insitu_tune.advection.kernels import vectors as v
from insitu_tune.advection.kernels.jit import inlined
from insitu_tune.advection.kernels.locating import find_cell
from insitu_tune.advection.kernels.stepping import corner_address, read_edge, stage_time
from insitu_tune.advection.mesh.rectilinear import (
    CELLS,
    CELLS_PER_UNIT,
    HIGH,
    ITEM_SIZE,
    LOW,
    PACKED,
    PERIOD,
    SPACING,
    START,
    STRIDES,
    TURNS_PER_UNIT,
    Later,
    Tables,
)

Moved = tuple[int, int, int]

COUNT = 7 * v.WIDTH  # enough to overlap many cache misses, few enough to stay in the L1 cache

# Rows of `values`, three for each. A component then has a value and a change on each of
# the cell's four edges along x.
POSITION, PREVIOUS, PROBE, _SLOPES, _LOW, _HIGH, _PER_WIDTH, _EDGES = range(0, 24, 3)
# With two time levels, the second one's edges follow, and the steps taken so far.
_LATER_EDGES, CLOCK = _EDGES + 24, _EDGES + 48
LANES = np.dtype(
    [
        ("values", "f8", (CLOCK + 1, COUNT)),
        ("cell", "i8", (3, COUNT)),
        ("box", "i8", COUNT),
        ("particle", "i8", COUNT),
        ("pause_at", "i8", COUNT),  # the particle's step count at the end of this launch
        ("due", "i8", COUNT),  # the round in which it gets there
        ("mark", "i8", COUNT),  # the round after which its next point is recorded
    ]
)


@inlined
def _component(values: Any, row: int, first: int, wx: Any, wy: Any, wz: Any) -> Any:
    v00 = v.fma(wx, v.load(values, row + 1, first), v.load(values, row, first))
    v10 = v.fma(wx, v.load(values, row + 3, first), v.load(values, row + 2, first))
    v01 = v.fma(wx, v.load(values, row + 5, first), v.load(values, row + 4, first))
    v11 = v.fma(wx, v.load(values, row + 7, first), v.load(values, row + 6, first))
    v0, v1 = v.fma(wy, v10 - v00, v00), v.fma(wy, v11 - v01, v01)
    return v.fma(wz, v1 - v0, v0)


@inlined
def _weight(values: Any, axis: int, first: int) -> Any:
    offset = v.load(values, PROBE + axis, first) - v.load(values, _LOW + axis, first)
    return offset * v.load(values, _PER_WIDTH + axis, first)


@inlined
def take_stage(
    frame: Any, values: Any, busy: int, stage: int, step_size: float, later: Later | None
) -> tuple[Moved, int]:
    """Sample in every lane and set its next probe, which after stage 3 is its position.

    Returns:
        For each axis the lanes whose probe has left their cell, and those that found no flow.
    """
    reach = v.splat(step_size / (6.0 if stage == 3 else 1.0 if stage == 2 else 2.0))
    x_moved = y_moved = z_moved = stalled = 0
    for first in range(0, busy, v.WIDTH):
        wx, wy, wz = _weight(values, 0, first), _weight(values, 1, first), _weight(values, 2, first)
        still = -1 if stage == 0 and later is None else 0
        if later is not None:
            clock = v.load(values, CLOCK, first) + v.splat(stage_time(stage))
            blend = (clock - v.splat(later.first_step)) * v.splat(later.per_step)
            if stage == 3:
                v.store(values, CLOCK, first, clock)
        for axis in range(3):
            slope = _component(values, _EDGES + 8 * axis, first, wx, wy, wz)
            if later is not None:
                end = _component(values, _LATER_EDGES + 8 * axis, first, wx, wy, wz)
                slope = v.fma(blend, end - slope, slope)
            slopes, position = _SLOPES + axis, v.load(values, POSITION + axis, first)
            if stage == 0:
                still &= v.zeros(slope)
                v.store(values, slopes, first, slope)
            elif stage == 3:
                slope = slope + v.load(values, slopes, first)
            else:
                v.store(
                    values, slopes, first, v.fma(v.splat(2.0), slope, v.load(values, slopes, first))
                )
            probe = v.fma(reach, slope, position)
            if stage == 3:
                v.store(values, PREVIOUS + axis, first, position)
                v.store(values, POSITION + axis, first, probe)
            if frame[PERIOD, axis]:
                turns = (probe - v.splat(frame[START, axis])) * v.splat(frame[TURNS_PER_UNIT, axis])
                probe = v.fma(v.floor(turns), v.splat(-frame[PERIOD, axis]), probe)
            v.store(values, PROBE + axis, first, probe)
            low, high = v.load(values, _LOW + axis, first), v.load(values, _HIGH + axis, first)
            left = v.outside(low, probe, high) << first
            x_moved |= left if axis == 0 else 0
            y_moved |= left if axis == 1 else 0
            z_moved |= left if axis == 2 else 0
        stalled |= still << first
    in_use = (1 << busy) - 1
    return (x_moved & in_use, y_moved & in_use, z_moved & in_use), stalled & in_use


@inlined
def change_cells(t: Tables, lanes: Any, moved: Moved, stuck: int, later: Later | None) -> int:
    """Copy in the cells that the probes have moved to. Return the lanes that are stuck now.

    All the cells are prefetched before any is read, so that their cache misses overlap.
    """
    for axis in range(3):
        rest = moved[axis] & ~stuck
        while rest:
            stuck |= 0 if _find_cell(t, lanes, _lowest(rest), axis) else rest & -rest
            rest &= rest - 1
    rest = changed = (moved[0] | moved[1] | moved[2]) & ~stuck
    while rest:
        _prefetch_cell(t, t.storage, lanes, _lowest(rest))
        if later is not None:
            _prefetch_cell(t, later.storage, lanes, _lowest(rest))
        rest &= rest - 1
    while changed:
        _read_cell(t, t.storage, lanes, _lowest(changed), _EDGES)
        if later is not None:
            _read_cell(t, later.storage, lanes, _lowest(changed), _LATER_EDGES)
        changed &= changed - 1
    return stuck


@inlined
def _lowest(lanes: int) -> Any:
    return np.uint64(trailing_zeros(lanes))  # unsigned, so numba does not test it for wrapping


@inlined
def _find_cell(t: Tables, lanes: Any, lane: Any, axis: int) -> Any:
    """Move the lane along one axis to its probe's cell. Say whether that is in its box."""
    values, frame, coords = lanes["values"], t.frame, t.coords
    x, count = values[PROBE + axis, lane], t.counts[CELLS, axis]
    along = (x - frame[START, axis]) * frame[CELLS_PER_UNIT, axis]
    cell = int(along) if frame[SPACING, axis] and 0 <= along < count else lanes["cell"][axis, lane]
    low, high = coords[axis, np.uint64(cell)], coords[axis, np.uint64(cell + 1)]
    if not low <= x < high:
        cell = find_cell(coords, axis, count, x, cell)
        low, high = coords[axis, cell], coords[axis, cell + 1]
        if not low <= x < high:
            return False
    lanes["cell"][axis, lane] = cell
    values[_LOW + axis, lane], values[_HIGH + axis, lane] = low, high
    values[_PER_WIDTH + axis, lane] = 1.0 / (high - low)
    box = np.uint64(lanes["box"][lane])
    return (t.boxes[box, LOW + axis] <= cell) & (cell < t.boxes[box, HIGH + axis])


@inlined
def _prefetch_cell(t: Tables, storage: Any, lanes: Any, lane: Any) -> None:
    cells, slot = lanes["cell"], np.uint64(lanes["box"][lane] - t.first_box)
    corner = cells[0, lane], cells[1, lane], cells[2, lane]
    for component in range(3):
        address = corner_address(storage, slot, component, corner)
        dx, dy = storage[slot, component, STRIDES], storage[slot, component, STRIDES + 1]
        dz = storage[slot, component, STRIDES + 2]
        for edge in range(4):
            v.prefetch(address + (edge & 1) * dy + (edge >> 1) * dz)
            v.prefetch(address + (edge & 1) * dy + (edge >> 1) * dz + dx)
        if storage[slot, 0, PACKED]:  # the other components came with these cache lines
            break


@inlined
def _read_cell(t: Tables, storage: Any, lanes: Any, lane: Any, edges: int) -> None:
    values, cells = lanes["values"], lanes["cell"]
    slot = np.uint64(lanes["box"][lane] - t.first_box)
    corner = cells[0, lane], cells[1, lane], cells[2, lane]
    for component in range(3):
        address = corner_address(storage, slot, component, corner)
        size, dx = storage[slot, component, ITEM_SIZE], storage[slot, component, STRIDES]
        dy, dz = storage[slot, component, STRIDES + 1], storage[slot, component, STRIDES + 2]
        row = edges + 8 * component
        if size == 4:
            _read_edges(values, row, lane, address, dx, dy, dz, 4)
        else:
            _read_edges(values, row, lane, address, dx, dy, dz, 8)


@inlined
def _read_edges(
    values: Any, row: int, lane: Any, address: int, dx: int, dy: int, dz: int, size: int
) -> None:
    for edge in range(4):
        value, change = read_edge(address + (edge & 1) * dy + (edge >> 1) * dz, dx, size)
        values[row + 2 * edge, lane], values[row + 2 * edge + 1, lane] = value, change
