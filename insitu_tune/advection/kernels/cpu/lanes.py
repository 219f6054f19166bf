"""SIMD lanes, each of which holds one particle and a copy of its cell. Compiled code.

Most samples then read no field memory, and do not care how the field is laid out. This vector
path knows the rectilinear grid, and the steady and unsteady velocities. A set of lanes is passed as
the bits of an integer.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.integrate import velocities
from insitu_tune.advection.integrate.rk4 import stage_time, take_stage
from insitu_tune.advection.integrate.velocities import UnsteadyVelocity
from insitu_tune.advection.mesh import rectilinear
from insitu_tune.advection.mesh.interface import NOWHERE, Location, steps_here
from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.mesh.storage import (
    Storage,
    edges_at,
    next_place,
    place_of,
    prefetch_cell,
    trilinear,
)
from insitu_tune.advection.records import Records

Moved = tuple[int, int, int]  # for each axis, the lanes whose stage position has left their cell

COUNT = 7 * simd.WIDTH  # enough to overlap many cache misses, few enough to stay in the L1 cache

# Rows of `values`, three for each. From `_EDGES` on, each component has the 8 of `read_edges`.
POSITION, PREVIOUS, STAGE_POSITION, _SLOPE_SUM, _LOW, _HIGH, _PER_WIDTH, _EDGES = range(0, 24, 3)
# With two time levels, the next level's edges follow, and the steps taken so far.
_NEXT_EDGES, CLOCK = _EDGES + 24, _EDGES + 48

LANES = np.dtype(
    [
        ("values", "f8", (CLOCK + 1, COUNT)),
        ("cell", "i8", (3, COUNT)),
        ("block", "i8", COUNT),  # its record has the block in which the step began
        ("slot", "i8", COUNT),
        ("particle", "i8", COUNT),  # its row in the page
        ("pause_at", "i8", COUNT),  # the particle's step count at the end of this launch
        ("pause_round", "i8", COUNT),  # the round in which it gets there
        ("observe_round", "i8", COUNT),  # the round after which the observer is due
    ]
)


@inlined
def _edge(values: Any, row: int, first: int) -> Any:
    return simd.load(values, row, first), simd.load(values, row + 1, first)


@inlined
def _component(values: Any, row: int, first: int, weights: Any) -> Any:
    e00, e10 = _edge(values, row, first), _edge(values, row + 2, first)
    e01, e11 = _edge(values, row + 4, first), _edge(values, row + 6, first)
    return trilinear((e00, e10, e01, e11), weights)


@inlined
def _weight(values: Any, axis: int, first: int) -> Any:
    offset = simd.load(values, STAGE_POSITION + axis, first) - simd.load(values, _LOW + axis, first)
    return offset * simd.load(values, _PER_WIDTH + axis, first)


@inlined
def take_stage_in_lanes(
    frame: Any,
    values: Any,
    busy: int,
    stage: int,
    step_size: float,
    unsteady: UnsteadyVelocity | None,
) -> tuple[Moved, int]:
    """Take one RK4 stage in the first `busy` lanes. Return those that moved, and that stalled."""
    x_moved = y_moved = z_moved = stalled = 0
    for first in range(0, busy, simd.WIDTH):
        weights = _weight(values, 0, first), _weight(values, 1, first), _weight(values, 2, first)
        clock = simd.load(values, CLOCK, first) + stage_time(stage)
        shared = frame, values, first, weights, clock, stage, step_size
        # Written out, since LLVM would not unroll a loop over the axes.
        x_left, x_still = _stage_along(0, shared, unsteady)
        y_left, y_still = _stage_along(1, shared, unsteady)
        z_left, z_still = _stage_along(2, shared, unsteady)
        x_moved |= x_left << first
        y_moved |= y_left << first
        z_moved |= z_left << first
        if unsteady is None:
            stalled |= (x_still & y_still & z_still) << first
        elif stage == 3:
            simd.store(values, CLOCK, first, clock)
    in_use = (1 << busy) - 1
    return (x_moved & in_use, y_moved & in_use, z_moved & in_use), stalled & in_use


@inlined
def _stage_along(axis: int, shared: Any, unsteady: UnsteadyVelocity | None) -> tuple[int, int]:
    """Return the lanes of one vector that leave their cell, and that start a step at rest."""
    frame, values, first, weights, clock, stage, step_size = shared
    slope = _component(values, _EDGES + 8 * axis, first, weights)
    if unsteady is not None:
        later = _component(values, _NEXT_EDGES + 8 * axis, first, weights)
        slope = velocities.blend(unsteady, clock, slope, later)
    start = simd.load(values, POSITION + axis, first)
    slope_sum = simd.load(values, _SLOPE_SUM + axis, first)
    slope_sum, position = take_stage(stage, step_size, start, slope_sum, slope)
    if stage == 3:
        simd.store(values, PREVIOUS + axis, first, start)
        simd.store(values, POSITION + axis, first, position)
    else:
        simd.store(values, _SLOPE_SUM + axis, first, slope_sum)
    position = rectilinear.wrapped(frame, axis, position)
    simd.store(values, STAGE_POSITION + axis, first, position)
    low, high = simd.load(values, _LOW + axis, first), simd.load(values, _HIGH + axis, first)
    return simd.outside(low, position, high), simd.zeros(slope) if stage == 0 else 0


@inlined
def find_cells(grid: RectilinearGrid, lanes: Any, moved: Moved, fallback: int) -> tuple[int, int]:
    """Move lanes to their cells.

    Add those that left the grid to `fallback`. Also return the others that left their block.
    """
    # Written out, since LLVM would not unroll a loop over the axes.
    fallback, x_crossed = _find_along(0, grid, lanes, moved[0], fallback)
    fallback, y_crossed = _find_along(1, grid, lanes, moved[1], fallback)
    fallback, z_crossed = _find_along(2, grid, lanes, moved[2], fallback)
    return fallback, (x_crossed | y_crossed | z_crossed) & ~fallback


@inlined
def _find_along(
    axis: int, grid: RectilinearGrid, lanes: Any, moved: int, fallback: int
) -> tuple[int, int]:
    crossed, rest = 0, moved & ~fallback
    while rest:
        on_grid, in_block = _move_along(grid, lanes, _lowest(rest), axis)
        if not in_block:
            crossed |= rest & -rest
            fallback |= 0 if on_grid else rest & -rest
        rest &= rest - 1
    return fallback, crossed


@inlined
def change_blocks(grid: RectilinearGrid, lanes: Any, page: Records, crossed: int) -> int:
    """Move lanes to their cells' blocks. Return those that this rank does not advect there."""
    lost = 0
    while crossed:
        lane = _lowest(crossed)
        cell, particle = _cell_of(lanes, lane)[1], page[lanes["particle"][lane]]
        block = rectilinear.block_of_cell(grid, cell, lanes["block"][lane])
        location = Location(block, cell, (0.0, 0.0, 0.0), False)
        if block != NOWHERE and steps_here(grid, location, particle["id"]):
            lanes["block"][lane], lanes["slot"][lane] = block, grid.slots[block]
        else:
            lost |= crossed & -crossed
        crossed &= crossed - 1
    return lost


@inlined
def note_blocks(lanes: Any, page: Records, crossed: int) -> None:
    """Give the records of these lanes the blocks in which their steps have ended."""
    while crossed:
        page[lanes["particle"][_lowest(crossed)]]["block"] = lanes["block"][_lowest(crossed)]
        crossed &= crossed - 1


@inlined
def read_cells(
    storage: Storage, unsteady: UnsteadyVelocity | None, lanes: Any, changed: int
) -> None:
    """Copy in these lanes' cells. All are prefetched first, so that their cache misses overlap."""
    rest = changed
    while rest:
        slot, cell = _cell_of(lanes, _lowest(rest))
        prefetch_cell(storage, slot, cell)
        if unsteady is not None:
            prefetch_cell(unsteady.next_storage, slot, cell)
        rest &= rest - 1
    while changed:
        _read_cell(storage, lanes, _lowest(changed), _EDGES)
        if unsteady is not None:
            _read_cell(unsteady.next_storage, lanes, _lowest(changed), _NEXT_EDGES)
        changed &= changed - 1


@inlined
def _lowest(lanes: int) -> Any:
    return np.uint64(trailing_zeros(lanes))  # unsigned, so numba does not test it for wrapping


@inlined
def _move_along(grid: RectilinearGrid, lanes: Any, lane: Any, axis: int) -> Any:
    """Move the lane along one axis to its stage position's cell.

    Say if the grid has that cell, and if the lane's block does.
    """
    values, frame, coords = lanes["values"], grid.frame, grid.coords
    x, count = values[STAGE_POSITION + axis, lane], grid.counts[rectilinear.CELLS, axis]
    along = (x - frame[rectilinear.START, axis]) * frame[rectilinear.CELLS_PER_UNIT, axis]
    cell = (
        int(along)
        if frame[rectilinear.SPACING, axis] and 0 <= along < count
        else lanes["cell"][axis, lane]
    )
    low, high = coords[axis, np.uint64(cell)], coords[axis, np.uint64(cell + 1)]
    if not low <= x < high:
        cell = rectilinear.search_axis(coords, axis, count, x, cell)
        low, high = coords[axis, cell], coords[axis, cell + 1]
        if not low <= x < high:
            return False, False
    lanes["cell"][axis, lane] = cell
    values[_LOW + axis, lane], values[_HIGH + axis, lane] = low, high
    values[_PER_WIDTH + axis, lane] = 1.0 / (high - low)
    slot = np.uint64(lanes["slot"][lane])
    return True, (grid.held[slot, rectilinear.LOW + axis] <= cell) & (
        cell < grid.held[slot, rectilinear.HIGH + axis]
    )


@inlined
def _cell_of(lanes: Any, lane: Any) -> Any:
    """Return the lane's slot and its cell."""
    cells, slot = lanes["cell"], np.uint64(lanes["slot"][lane])
    return slot, (cells[0, lane], cells[1, lane], cells[2, lane])


@inlined
def _read_cell(storage: Storage, lanes: Any, lane: Any, row: int) -> None:
    values, (slot, cell) = lanes["values"], _cell_of(lanes, lane)
    place = place_of(storage, slot, 0, cell)
    for component in range(3):
        edges, first = edges_at(place), row + 8 * component
        if component < 2:
            place = next_place(storage, slot, component, cell, place)
        for n in range(4):
            values[first + 2 * n, lane], values[first + 2 * n + 1, lane] = edges[n]
