"""RK4 steps that are split into parts, so that none passes a Courant number. Compiled code.

A step is halved until its parts are short enough. Parts are numbered as in a binary heap: 1 is the
whole step, and the halves of part `n` are `2n` and `2n + 1`. A particle carries that number with
its stage, so it can change ranks inside a part and get the same bits.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from insitu_tune.advection.backend.jit import called, inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.integrate.rk4 import (
    STAGES,
    get_point,
    keep_hint,
    kept_hint,
    put_state,
    stage_time,
    take_stage,
)
from insitu_tune.advection.integrate.velocities import (
    Velocity,
    crossing_rate_at,
    if_unsteady,
    velocity_at,
)
from insitu_tune.advection.mesh.interface import (
    NOWHERE,
    Mesh,
    asks_other_ranks,
    cells_between,
    is_finite,
    leeway,
    locate,
    meets_wall,
    steps_here,
)
from insitu_tune.advection.records import (
    ACTIVE,
    DEPARTED,
    DONE,
    INVALID,
    LEFT_DOMAIN,
    MOST_PARTS,
    OUTSIDE,
    STALLED,
    WHOLE_STEP,
)

_AT_WALL = 1e-3  # cells; a part that is shorter, and still meets a wall, ends the particle


@called
def integrate_in_parts(
    mesh: Mesh,
    velocity: Velocity,
    particle: Any,
    step_size: float,
    courant: float,
    last_step: int,
    pause_at: int,
) -> int:
    """As `rk4.integrate`. A particle that ends stays where its last whole part took it.

    A part is too long if a stage moves over `courant` cells, or if the fastest flow in a stage's
    cell would. The second keeps it from overshooting a wall at which the flow slows to rest. A
    part that leaves the mesh is halved too, where the mesh can tell.
    """
    stage, steps, block = int(particle["stage"]), particle["steps"], as_index(particle["block"])
    part, position = np.int64(particle["part"]), get_point(particle["position"])
    slope_sum = get_point(particle["slope_sum"])
    stage_position = get_point(particle["stage_position"]) if stage else position
    cell, sampled = kept_hint(mesh, particle), block
    while True:
        location = locate(mesh, stage_position, block, cell)
        block, cell = location.block, location.cell
        if block == NOWHERE or (location.outside and stage == STAGES):
            status = LEFT_DOMAIN if stage else OUTSIDE
            break
        is_here = steps_here(mesh, location, particle["id"])
        if asks_other_ranks(mesh):
            status, sampled = DEPARTED, block
            if not is_here:
                break
        if stage == STAGES:
            position, stage, part = stage_position, 0, (part + 1) >> trailing_zeros(part + 1)
            steps += part == WHOLE_STEP
        status = DONE if steps == last_step else ACTIVE if is_here else DEPARTED
        if status != ACTIVE or steps == pause_at:
            break
        share = _share_of_step(part)
        clock = steps + ((part + stage_time(stage)) * share - 1.0)
        slope, sampled = velocity_at(velocity, mesh, location, clock), block
        if if_unsteady(velocity) is None and stage == 0 and slope == (0.0, 0.0, 0.0):
            status = STALLED
            break
        cells_a_step = abs(step_size) * crossing_rate_at(velocity, mesh, location)
        while stage == 0 and share * cells_a_step > courant and part < MOST_PARTS:
            part, share = 2 * part, share / 2  # a first half has the same first slope
        x = take_stage(stage, share * step_size, position[0], slope_sum[0], slope[0])
        y = take_stage(stage, share * step_size, position[1], slope_sum[1], slope[1])
        z = take_stage(stage, share * step_size, position[2], slope_sum[2], slope[2])
        sampled_at = stage_position
        slope_sum, stage_position, stage = (x[0], y[0], z[0]), (x[1], y[1], z[1]), stage + 1
        if not is_finite(stage_position):
            status = INVALID
            break
        cells = max(share * cells_a_step, cells_between(mesh, position, stage_position, location))
        most = courant * leeway(mesh) if part >= MOST_PARTS else courant
        if cells > most or meets_wall(mesh, sampled_at, stage_position, location):
            if part >= MOST_PARTS or cells < min(_AT_WALL, courant):
                status = INVALID if cells > most else LEFT_DOMAIN
                break
            stage_position, stage, part = position, 0, 2 * part
    put_state(particle, position, stage_position, slope_sum)
    particle["stage"], particle["part"], particle["steps"] = stage, part, steps
    particle["block"], particle["status"] = block, status
    keep_hint(mesh, particle, cell[0])
    return sampled


@inlined
def _share_of_step(part: Any) -> Any:
    return 1.0 / (1 << (63 - leading_zeros(part)))
