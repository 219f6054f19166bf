"""The lanes on a rectilinear grid. A lane's cell is a box, with trilinear values. Compiled code."""

from typing import Any

import numpy as np

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.integrate.rk4 import STAGES
from insitu_tune.advection.integrate.velocities import UnsteadyVelocity
from insitu_tune.advection.kernels.cpu import lanes as base
from insitu_tune.advection.kernels.cpu.lanes import (
    COUNT,
    GEOMETRY,
    NEXT_VALUES,
    POSITION,
    PREVIOUS,
    STAGE_POSITION,
    VALUES,
    Moved,
    lowest,
)
from insitu_tune.advection.mesh import rectilinear
from insitu_tune.advection.mesh.interface import NOWHERE, Location, steps_here
from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.mesh.storage import (
    PACKED,
    Storage,
    edges_at,
    next_place,
    place_of,
    prefetch_beyond,
    prefetch_cell,
    trilinear,
)
from insitu_tune.advection.records import Records

LOW, HIGH, PER_WIDTH = range(GEOMETRY, GEOMETRY + 9, 3)  # of the cell; three rows for each

base.coordinate.register(
    RectilinearGrid, lambda grid, axis, x: rectilinear.wrapped(grid.frame, axis, x)
)


@base.weight.register(RectilinearGrid)
def _weight(_grid: Any, values: Any, axis: int, first: int) -> Any:
    offset = simd.load(values, STAGE_POSITION + axis, first) - simd.load(values, LOW + axis, first)
    return offset * simd.load(values, PER_WIDTH + axis, first)


@inlined
def _edge(values: Any, row: int, first: int) -> Any:
    return simd.load(values, row, first), simd.load(values, row + 1, first)


@base.component.register(RectilinearGrid)
def component(_grid: Any, values: Any, row: int, first: int, weights: Any) -> Any:
    """The 8 rows are those of `read_edges`."""
    e00, e10 = _edge(values, row, first), _edge(values, row + 2, first)
    e01, e11 = _edge(values, row + 4, first), _edge(values, row + 6, first)
    return trilinear((e00, e10, e01, e11), weights)


@base.leaving.register(RectilinearGrid)
def leaving(_grid: Any, values: Any, axis: int, first: int, position: Any) -> Any:
    low, high = simd.load(values, LOW + axis, first), simd.load(values, HIGH + axis, first)
    return simd.outside(low, position, high)


@base.update_cells.register(RectilinearGrid)
def _update_cells(
    grid: RectilinearGrid,
    storage: Storage,
    unsteady: UnsteadyVelocity | None,
    lanes: Any,
    page: Records,
    stage: int,
    _busy: int,
    moved: Moved,
    fallback: int,
) -> tuple[int, int]:
    fallback, crossed = _find_cells(grid, lanes, moved, fallback)
    fallback |= crossed if stage == STAGES else _change_blocks(grid, lanes, page, crossed)
    read_cells(storage, unsteady, lanes, (moved[0] | moved[1] | moved[2]) & ~fallback)
    return fallback, crossed


@inlined
def _find_cells(grid: RectilinearGrid, lanes: Any, moved: Moved, fallback: int) -> tuple[int, int]:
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
        on_grid, in_block = _move_along(grid, lanes, lowest(rest), axis)
        if not in_block:
            crossed |= rest & -rest
            fallback |= 0 if on_grid else rest & -rest
        rest &= rest - 1
    return fallback, crossed


@inlined
def _change_blocks(grid: RectilinearGrid, lanes: Any, page: Records, crossed: int) -> int:
    """Move lanes to their cells' blocks. Return those that this rank does not advect there."""
    lost = 0
    while crossed:
        lane = lowest(crossed)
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
def read_cells(
    storage: Storage, unsteady: UnsteadyVelocity | None, lanes: Any, changed: int
) -> None:
    """Copy in these lanes' cells. All are prefetched first, so that their cache misses overlap."""
    # If most lanes change cells at once, the steps are long, and pass over the next cells.
    rest, looks_ahead = changed, simd.count(changed) < COUNT // 3
    while rest:
        slot, cell = _cell_of(lanes, lowest(rest))
        prefetch_cell(storage, slot, cell)
        if unsteady is not None:
            prefetch_cell(unsteady.next_storage, slot, cell)
        rest &= rest - 1
    while changed:
        _read_cell(storage, lanes, lowest(changed), VALUES, looks_ahead)
        if unsteady is not None:
            _read_cell(unsteady.next_storage, lanes, lowest(changed), NEXT_VALUES, looks_ahead)
        changed &= changed - 1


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
    values[LOW + axis, lane], values[HIGH + axis, lane] = low, high
    values[PER_WIDTH + axis, lane] = 1.0 / (high - low)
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
def _heading(values: Any, lane: Any) -> Any:
    """Say for each axis if the lane's last step went up it."""
    return (
        values[POSITION, lane] > values[PREVIOUS, lane],
        values[POSITION + 1, lane] > values[PREVIOUS + 1, lane],
        values[POSITION + 2, lane] > values[PREVIOUS + 2, lane],
    )


@inlined
def _read_cell(storage: Storage, lanes: Any, lane: Any, row: int, looks_ahead: bool) -> None:
    values, (slot, cell) = lanes["values"], _cell_of(lanes, lane)
    place = place_of(storage, slot, 0, cell)
    address, dx, dy, dz, size = place
    if storage[slot, 0, PACKED]:
        if looks_ahead:
            prefetch_beyond(place, _heading(values, lane))
        if size == 4:  # the three components are converted together
            for n in range(4):
                start, first = address + (n & 1) * dy + (n >> 1) * dz, row + 2 * n
                edge = simd.read_packed_edge(start, start + dx)
                for component in range(3):
                    values[first + 8 * component, lane] = edge[component]
                    values[first + 8 * component + 1, lane] = edge[3 + component]
            return
    for component in range(3):
        edges, first = edges_at(place), row + 8 * component
        if component < 2:
            place = next_place(storage, slot, component, cell, place)
        for n in range(4):
            values[first + 2 * n, lane], values[first + 2 * n + 1, lane] = edges[n]
