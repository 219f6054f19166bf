"""The lanes on a refined grid. Compiled code.

They count in cells of the lattice. A lane's box is the part of its level's cell that is in its
block, so the weights have an origin of their own.
"""

from typing import Any

import numpy as np

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.integrate.rk4 import STAGES
from insitu_tune.advection.integrate.velocities import UnsteadyVelocity
from insitu_tune.advection.kernels.cpu import grid_lanes
from insitu_tune.advection.kernels.cpu import lanes as base
from insitu_tune.advection.kernels.cpu.grid_lanes import HIGH, LOW, PER_WIDTH
from insitu_tune.advection.kernels.cpu.lanes import STAGE_POSITION, Moved, lowest
from insitu_tune.advection.mesh import rectilinear, refined
from insitu_tune.advection.mesh.interface import NOWHERE, Location, steps_here
from insitu_tune.advection.mesh.refined import RefinedGrid
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.advection.records import Records

_ORIGIN = PER_WIDTH + 3

base.coordinate.register(RefinedGrid, refined.on_lattice)
base.component.register(RefinedGrid, grid_lanes.component)
base.leaving.register(RefinedGrid, grid_lanes.leaving)


@base.weight.register(RefinedGrid)
def _weight(_grid: Any, values: Any, axis: int, first: int) -> Any:
    offset = simd.load(values, STAGE_POSITION + axis, first) - simd.load(
        values, _ORIGIN + axis, first
    )
    return offset * simd.load(values, PER_WIDTH + axis, first)


@base.update_cells.register(RefinedGrid)
def _update_cells(
    grid: RefinedGrid,
    storage: Storage,
    unsteady: UnsteadyVelocity | None,
    lanes: Any,
    page: Records,
    stage: int,
    _busy: int,
    moved: Moved,
    fallback: int,
) -> tuple[int, int]:
    # Written out, since LLVM would not unroll a loop over the axes.
    crossed = _move_along(0, grid, lanes, moved[0] & ~fallback)
    crossed |= _move_along(1, grid, lanes, moved[1] & ~fallback)
    crossed |= _move_along(2, grid, lanes, moved[2] & ~fallback)
    rest = crossed
    while rest:
        if stage == STAGES or not _change_block(grid, lanes, page, lowest(rest)):
            fallback |= rest & -rest
        rest &= rest - 1
    grid_lanes.read_cells(storage, unsteady, lanes, (moved[0] | moved[1] | moved[2]) & ~fallback)
    return fallback, crossed


@inlined
def _move_along(axis: int, grid: RefinedGrid, lanes: Any, moved: int) -> int:
    """Move these lanes along one axis. Return those that leave their block."""
    crossed = 0
    while moved:
        if not _enter(axis, grid, lanes, lowest(moved)):
            crossed |= moved & -moved
        moved &= moved - 1
    return crossed


@inlined
def _enter(axis: int, grid: RefinedGrid, lanes: Any, lane: Any) -> bool:
    """Give a lane the cell of its stage position along one axis, if its block has that."""
    values, slot, block = (
        lanes["values"],
        np.uint64(lanes["slot"][lane]),
        np.uint64(lanes["block"][lane]),
    )
    first, stop = grid.held[slot, rectilinear.LOW + axis], grid.held[slot, rectilinear.HIGH + axis]
    x = values[STAGE_POSITION + axis, lane]
    if not first <= x < stop:
        return False
    lanes["cell"][axis, lane], start, per_width = refined.level_cell(grid, block, axis, int(x))
    values[_ORIGIN + axis, lane], values[PER_WIDTH + axis, lane] = start, per_width
    values[LOW + axis, lane] = max(start, first)
    values[HIGH + axis, lane] = min(start + grid.scales[block, refined.RATIO + axis], stop)
    return True


@inlined
def _change_block(grid: RefinedGrid, lanes: Any, page: Records, lane: Any) -> bool:
    """Move a lane to the block of its stage position, if this rank advects it there."""
    at = lanes["values"][STAGE_POSITION:]
    for axis in range(3):
        if not 0 <= at[axis, lane] < grid.counts[rectilinear.CELLS, axis]:
            return False
    cell = int(at[0, lane]), int(at[1, lane]), int(at[2, lane])
    block = rectilinear.block_of_cell(grid, cell, lanes["block"][lane])
    location, particle = (
        Location(block, cell, (0.0, 0.0, 0.0), False),
        page[lanes["particle"][lane]],
    )
    if block == NOWHERE or not steps_here(grid, location, particle["id"]):
        return False
    lanes["block"][lane], lanes["slot"][lane] = block, grid.slots[block]
    for axis in range(3):
        _enter(axis, grid, lanes, lane)
    return True
