"""The classic fourth-order Runge-Kutta method, for one particle. This defines a step.

A particle carries its stage, so it can change ranks in mid-step and get the same bits. The cpu
kernel's vector path takes the common steps itself, with the same `take_stage`.
"""

from typing import Any

from insitu_tune.advection.backend.jit import called, inlined
from insitu_tune.advection.backend.scalars import as_index, fma
from insitu_tune.advection.integrate.observers import (
    NO_RECORD,
    Observer,
    next_due,
    sequence_at,
)
from insitu_tune.advection.integrate.velocities import Velocity, if_unsteady, velocity_at
from insitu_tune.advection.mesh.interface import (
    NOWHERE,
    Cell,
    Mesh,
    Point,
    asks_other_ranks,
    is_finite,
    locate,
    steps_here,
)
from insitu_tune.advection.records import (
    ACTIVE,
    DEPARTED,
    DONE,
    INVALID,
    LEFT_DOMAIN,
    OUTSIDE,
    STALLED,
)

STAGES = 4  # after the last, the step is taken if its end point is in the domain


@inlined
def stage_time(stage: int) -> float:
    """Return how far into its step a stage samples."""
    return 0.0 if stage == 0 else 1.0 if stage == 3 else 0.5


@inlined
def take_stage(stage: int, step_size: float, start: Any, slope_sum: Any, slope: Any) -> Any:
    """Take one stage along one axis, on numbers or on `simd` vectors.

    Returns:
        The weighted sum of the slopes so far; and the next stage position, which after the last
        stage is the step's end point.
    """
    if stage == 3:
        slope_sum = slope_sum + slope
        return slope_sum, fma(step_size / 6.0, slope_sum, start)
    slope_sum = slope if stage == 0 else fma(2.0, slope, slope_sum)
    return slope_sum, fma(step_size if stage == 2 else step_size / 2.0, slope, start)


@inlined
def advance(
    mesh: Mesh,
    velocity: Velocity,
    observer: Observer,
    particle: Any,
    step_size: float,
    last_step: int,
    pause_at: int,
) -> int:
    """Step an active `MOVING` record in place, and set its status.

    It returns when the particle ends, needs another rank, has taken `pause_at` steps, or has been
    observed. The result is the sequence number under which to record it, or `NO_RECORD`.
    """
    due = next_due(observer, particle["steps"])
    sampled = integrate(mesh, velocity, particle, step_size, last_step, min(due, pause_at))
    return observe_if_due(observer, particle, due, sampled)


@inlined
def observe_if_due(observer: Observer, particle: Any, due: int, sampled: int) -> int:
    """Return the sequence number. A particle that has ended gets the block of its last sample."""
    sequence = sequence_at(observer, due) if particle["steps"] == due else NO_RECORD
    if particle["status"] < ACTIVE:
        particle["block"] = sampled
    return sequence


@called
def integrate(
    mesh: Mesh, velocity: Velocity, particle: Any, step_size: float, last_step: int, pause_at: int
) -> int:
    """Return the block of the last sample."""
    stage, steps, block = int(particle["stage"]), particle["steps"], as_index(particle["block"])
    position, slope_sum = get_point(particle["position"]), get_point(particle["slope_sum"])
    stage_position = get_point(particle["stage_position"]) if stage else position
    cell, sampled = kept_hint(mesh, particle), block
    while True:
        if not is_finite(stage_position):
            status = INVALID
            break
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
            position, stage, steps = stage_position, 0, steps + 1
        status = DONE if steps == last_step else ACTIVE if is_here else DEPARTED
        if status != ACTIVE or steps == pause_at:
            break
        slope, sampled = velocity_at(velocity, mesh, location, steps + stage_time(stage)), block
        if if_unsteady(velocity) is None and stage == 0 and slope == (0.0, 0.0, 0.0):
            status = STALLED
            break
        x = take_stage(stage, step_size, position[0], slope_sum[0], slope[0])
        y = take_stage(stage, step_size, position[1], slope_sum[1], slope[1])
        z = take_stage(stage, step_size, position[2], slope_sum[2], slope[2])
        slope_sum, stage_position, stage = (x[0], y[0], z[0]), (x[1], y[1], z[1]), stage + 1
    put_state(particle, position, stage_position, slope_sum)
    particle["stage"], particle["steps"] = stage, steps
    particle["block"], particle["status"] = block, status
    keep_hint(mesh, particle, cell[0])
    return sampled


@inlined
def keep_hint(mesh: Mesh, particle: Any, cell: int) -> None:
    """Between steps there is no sum of slopes. Its place keeps a cell that was dear to find."""
    if asks_other_ranks(mesh) and particle["stage"] == 0:
        particle["slope_sum"][0] = cell + 1 if particle["status"] == ACTIVE else 0


@inlined
def kept_hint(mesh: Mesh, particle: Any) -> Cell:
    is_kept = asks_other_ranks(mesh) and particle["stage"] == 0
    return int(particle["slope_sum"][0]) - 1 if is_kept else NOWHERE, NOWHERE, NOWHERE


@inlined
def get_point(field: Any) -> Point:
    return field[0], field[1], field[2]


@inlined
def put_state(particle: Any, position: Point, stage_position: Point, slope_sum: Point) -> None:
    _put(particle["position"], position)
    _put(particle["stage_position"], stage_position)
    _put(particle["slope_sum"], slope_sum)


@inlined
def _put(field: Any, point: Point) -> None:
    field[0], field[1], field[2] = point
