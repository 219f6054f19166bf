"""SIMD lanes, each of which holds one particle and a copy of its cell. Compiled code.

Most samples then read no field memory, and do not care how the field is laid out. Each kind
of mesh registers the `dispatched` functions here, in a module beside this one. A set of lanes is
passed as the bits of an integer.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import dispatched, inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.integrate import velocities
from insitu_tune.advection.integrate.parts import StepControl
from insitu_tune.advection.integrate.rk4 import stage_time, take_stage
from insitu_tune.advection.integrate.velocities import UnsteadyVelocity
from insitu_tune.advection.kernels.cpu import controlled_lanes
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.advection.records import Records

Moved = tuple[int, int, int]  # for each axis, the lanes whose stage position has left their cell

COUNT = 7 * simd.WIDTH  # enough to overlap many cache misses, few enough to stay in the L1 cache

# Rows of `values`, three for each. From `VALUES` on, each component of the cell has 8.
POSITION, PREVIOUS, STAGE_POSITION, _SLOPE_SUM, VALUES = range(0, 15, 3)
# With two time levels, the next level's follow, and the steps so far. The rest are the mesh's.
NEXT_VALUES, CLOCK, GEOMETRY, _ROWS = VALUES + 24, VALUES + 48, VALUES + 49, VALUES + 80

LANES = np.dtype(
    [
        ("values", "f8", (_ROWS, COUNT)),
        ("cell", "i8", (3, COUNT)),
        ("block", "i8", COUNT),  # its record has the block in which the step began
        ("slot", "i8", COUNT),
        ("particle", "i8", COUNT),  # its row in the page
        ("pause_at", "i8", COUNT),  # the particle's step count at the end of this launch
        ("pause_round", "i8", COUNT),  # the round in which it gets there
        ("observe_round", "i8", COUNT),  # the round after which the observer is due
    ]
)


@dispatched
def coordinate(mesh: Any, axis: int, x: Any) -> Any:
    """Return a number, or a vector, as the rows of `STAGE_POSITION` have it."""
    raise NotImplementedError


@dispatched
def weight(mesh: Any, values: Any, axis: int, first: int) -> Any:
    """Return the place of each stage position in its cell, for the vector of lanes from `first`."""
    raise NotImplementedError


@dispatched
def component(mesh: Any, values: Any, row: int, first: int, weights: Any) -> Any:
    """Interpolate the component whose rows start at `row`."""
    raise NotImplementedError


@dispatched
def leaving(mesh: Any, values: Any, axis: int, first: int, position: Any) -> int:
    """Return the lanes whose new stage position is known to be outside their cell."""
    raise NotImplementedError


@dispatched
def update_cells(
    mesh: Any,
    storage: Storage,
    unsteady: UnsteadyVelocity | None,
    lanes: Any,
    page: Records,
    stage: int,
    busy: int,
    moved: Moved,
    fallback: int,
) -> tuple[int, int]:
    """Move lanes to the cells of their stage positions, and copy those in.

    Add to `fallback` those that this rank does not advect there, and those whose step ends in a new
    block: a particle that ends must keep the right one. Also return all that changed blocks.
    """
    raise NotImplementedError


@inlined
def take_stage_in_lanes(
    mesh: Any,
    values: Any,
    busy: int,
    stage: int,
    step_size: float,
    unsteady: UnsteadyVelocity | None,
    control: StepControl | None,
) -> tuple[Moved, int]:
    """Take one RK4 stage in the first `busy` lanes. Return those that moved, and that fall back."""
    # Written out, so that each stage gets a loop of its own, with no tests of the stage in it.
    if stage == 0:
        return _take_stage(mesh, values, busy, as_index(0), step_size, unsteady, control)
    if stage == 3:
        return _take_stage(mesh, values, busy, as_index(3), step_size, unsteady, control)
    return _take_stage(mesh, values, busy, 1 + (stage == 2), step_size, unsteady, control)


@inlined
def _take_stage(
    mesh: Any,
    values: Any,
    busy: int,
    stage: int,
    step_size: float,
    unsteady: UnsteadyVelocity | None,
    control: StepControl | None,
) -> tuple[Moved, int]:
    x_moved = y_moved = z_moved = unfit = 0
    for first in range(0, busy, simd.WIDTH):
        weights = (
            weight(mesh, values, 0, first),
            weight(mesh, values, 1, first),
            weight(mesh, values, 2, first),
        )
        clock = simd.load(values, CLOCK, first) + stage_time(stage)
        x, y = (
            simd.load(values, STAGE_POSITION, first),
            simd.load(values, STAGE_POSITION + 1, first),
        )
        scales = controlled_lanes.angle_scales(control, x, y)
        shared = mesh, values, first, weights, clock, stage, step_size, scales
        # Written out, since LLVM would not unroll a loop over the axes.
        x_left, x_still, x_start, x_end = _stage_along(0, shared, unsteady, control)
        y_left, y_still, y_start, y_end = _stage_along(1, shared, unsteady, control)
        z_left, z_still, z_start, z_end = _stage_along(2, shared, unsteady, control)
        start, end = (x_start, y_start, z_start), (x_end, y_end, z_end)
        unfit |= controlled_lanes.unfit_stages(control, stage, start, end) << first
        x_moved |= x_left << first
        y_moved |= y_left << first
        z_moved |= z_left << first
        if unsteady is None:
            unfit |= (x_still & y_still & z_still) << first  # they have stalled
        elif stage == 3:
            simd.store(values, CLOCK, first, clock)
    in_use = (1 << busy) - 1
    return (x_moved & in_use, y_moved & in_use, z_moved & in_use), unfit & in_use


@inlined
def _stage_along(
    axis: int, shared: Any, unsteady: UnsteadyVelocity | None, control: StepControl | None
) -> Any:
    """Return the lanes of one vector that leave their cell, and that start a step at rest.

    Also return the step's start, and the next stage position.
    """
    mesh, values, first, weights, clock, stage, step_size, scales = shared
    slope = component(mesh, values, VALUES + 8 * axis, first, weights)
    if unsteady is not None:
        later = component(mesh, values, NEXT_VALUES + 8 * axis, first, weights)
        slope = velocities.blend(unsteady, clock, slope, later)
    slope = controlled_lanes.scaled(control, axis, slope, scales)
    start = simd.load(values, POSITION + axis, first)
    slope_sum = simd.load(values, _SLOPE_SUM + axis, first)
    slope_sum, position = take_stage(stage, step_size, start, slope_sum, slope)
    if stage == 3:
        simd.store(values, PREVIOUS + axis, first, start)
        simd.store(values, POSITION + axis, first, position)
    else:
        simd.store(values, _SLOPE_SUM + axis, first, slope_sum)
    in_mesh, still = coordinate(mesh, axis, position), simd.zeros(slope) if stage == 0 else 0
    simd.store(values, STAGE_POSITION + axis, first, in_mesh)
    return leaving(mesh, values, axis, first, in_mesh), still, start, position


@inlined
def note_blocks(lanes: Any, page: Records, crossed: int) -> None:
    """Give the records of these lanes the blocks in which their steps have ended."""
    while crossed:
        page[lanes["particle"][lowest(crossed)]]["block"] = lanes["block"][lowest(crossed)]
        crossed &= crossed - 1


@inlined
def lowest(lanes: int) -> Any:
    return np.uint64(trailing_zeros(lanes))  # unsigned, so numba does not test it for wrapping
