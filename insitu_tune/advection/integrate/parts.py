"""RK4 steps in parts: for `courant`, stop conditions and curved coordinates. Compiled code.

A step is halved until its parts are short enough. Parts are numbered as in a binary heap: 1 is the
whole step, and the halves of part `n` are `2n` and `2n + 1`. A particle carries that number with
its stage, so it can change ranks inside a part and get the same bits.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from insitu_tune.advection.backend.jit import called, inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.rk4 import (
    STAGES,
    get_point,
    keep_hint,
    kept_hint,
    put_state,
    stage_time,
    take_stage,
)
from insitu_tune.advection.integrate.stops import Stops, fraction_to_plane, passes_threshold
from insitu_tune.advection.integrate.velocities import (
    Velocity,
    crossing_rate_at,
    if_unsteady,
    velocity_at,
)
from insitu_tune.advection.mesh.coordinates import (
    CARTESIAN,
    Chart,
    counted_end,
    counted_scales,
    from_cap,
    pole_of,
    sampled_point,
    scales_at,
    slope_in_cap,
    to_cap,
)
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import (
    NOWHERE,
    Mesh,
    Point,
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
    STOPPED,
    WHOLE_STEP,
)

_AT_WALL = 1e-3  # cells; a part that is shorter, and still meets a wall, ends the particle


class StepControl(NamedTuple):
    """What a step must heed, besides the velocity.

    Attributes:
        courant: 0 if there is no such limit.
        is_scalar: A kernel's vector path can take none of the steps.
    """

    courant: float
    chart: Chart
    stops: Stops
    is_scalar: bool

    @classmethod
    def of(cls, domain: Domain, parameters: IntegrationParameters) -> Self:
        chart, courant = domain.chart, parameters.courant
        radial = domain.axes[1 - chart.angle]
        is_odd = chart.system != CARTESIAN and (radial.flat or radial.period > 0)
        stops = Stops.of(parameters.stops, domain, parameters.first_step)
        return cls(courant, chart, stops, bool(courant or is_odd))


@called
def integrate_in_parts(
    mesh: Mesh,
    velocity: Velocity,
    control: StepControl,
    particle: Any,
    step_size: float,
    last_step: int,
    pause_at: int,
) -> int:
    """As `rk4.integrate`. A particle that ends stays where its last whole part took it.

    A part is too long if a stage moves over `courant` cells, or if the fastest flow in a stage's
    cell would. The second keeps it from overshooting a wall at which the flow slows to rest. A
    part that leaves the mesh is halved too, where the mesh can tell. So is one that meets a stop
    condition, down to the shortest part, after which the particle stops.
    """
    courant, chart, stops, _ = control
    stage, steps, block = int(particle["stage"]), particle["steps"], as_index(particle["block"])
    part, position = np.int64(particle["part"]), get_point(particle["position"])
    slope_sum = get_point(particle["slope_sum"])
    stage_position = get_point(particle["stage_position"]) if stage else position
    cell, sampled, has_thresholds = kept_hint(mesh, particle), block, len(stops.thresholds) > 0
    while True:
        location = locate(mesh, sampled_point(chart, stage_position), block, cell)
        block, cell = location.block, location.cell
        if block == NOWHERE or (location.outside and stage == STAGES):
            status = LEFT_DOMAIN if stage else OUTSIDE
            break
        is_here = steps_here(mesh, location, particle["id"])
        if asks_other_ranks(mesh) or has_thresholds:
            status, sampled = DEPARTED, block
            if not is_here:
                break
        fraction = _fraction_of_step(part)
        clock = steps + ((part + (1.0 if stage == STAGES else stage_time(stage))) * fraction - 1.0)
        is_seed = stage == 0 and steps == stops.first_step != last_step and part == WHOLE_STEP
        is_past = has_thresholds and (stage == STAGES or is_seed)
        is_past = is_past and passes_threshold(stops, mesh, velocity, location, clock)
        if stage == STAGES:
            if is_past and part < MOST_PARTS:
                stage_position, stage, part = position, 0, 2 * part
                continue
            position, stage, (steps, part) = stage_position, 0, _after(steps, part)
            fraction = _fraction_of_step(part)
        status = (
            STOPPED if is_past else DONE if steps == last_step else ACTIVE if is_here else DEPARTED
        )
        if status != ACTIVE or steps == pause_at:
            break
        slope, sampled = velocity_at(velocity, mesh, location, clock), block
        if if_unsteady(velocity) is None and stage == 0 and slope == (0.0, 0.0, 0.0):
            status = STALLED
            break
        cells, sampled_at = 0.0, stage_position
        if courant:
            scales = counted_scales(chart, position)
            cells = abs(step_size) * crossing_rate_at(velocity, mesh, location, scales)
            while stage == 0 and fraction * cells > courant and part < MOST_PARTS:
                part, fraction = 2 * part, fraction / 2  # a first half has the same first slope
        slope_sum, stage_position = _take_stage(
            chart, stage, fraction * step_size, position, sampled_at, slope_sum, slope
        )
        stage += 1
        if not is_finite(stage_position):
            status = INVALID
            break
        way = fraction_to_plane(stops.planes, position, stage_position)
        if way <= 1:
            if part >= MOST_PARTS:
                position, stage = _along(position, stage_position, way), 0
                status, (steps, part) = STOPPED, _after(steps, part)
                break
            stage_position, stage, part = position, 0, 2 * part
        elif courant:
            end = counted_end(chart, position, stage_position)
            cells = max(fraction * cells, cells_between(mesh, position, end, location))
            most = courant * leeway(mesh) if part >= MOST_PARTS else courant
            end = counted_end(chart, sampled_at, stage_position)
            if cells > most or meets_wall(mesh, sampled_at, end, location):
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
def _take_stage(
    chart: Chart,
    stage: int,
    length: float,
    start: Point,
    sampled_at: Point,
    slope_sum: Point,
    velocity: Point,
) -> tuple[Point, Point]:
    """As `take_stage`, along all three axes, in the coordinates in which the step is regular."""
    origin, slope, pole = start, velocity, pole_of(chart, start)
    if pole:
        origin, slope = to_cap(chart, pole, start), slope_in_cap(chart, pole, sampled_at, velocity)
    elif chart.system != CARTESIAN:
        scales = scales_at(chart, sampled_at)
        slope = scales[0] * slope[0], scales[1] * slope[1], slope[2]
    x = take_stage(stage, length, origin[0], slope_sum[0], slope[0])
    y = take_stage(stage, length, origin[1], slope_sum[1], slope[1])
    z = take_stage(stage, length, origin[2], slope_sum[2], slope[2])
    end = x[1], y[1], z[1]
    return (x[0], y[0], z[0]), from_cap(chart, pole, end, start) if pole else end


@inlined
def _after(steps: Any, part: Any) -> Any:
    """Return the count of steps, and the part, that come after a part."""
    following = (part + 1) >> trailing_zeros(part + 1)
    return steps + (following == WHOLE_STEP), following


@inlined
def _along(start: Point, end: Point, fraction: float) -> Point:
    x, y = start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1])
    return x, y, start[2] + fraction * (end[2] - start[2])


@inlined
def _fraction_of_step(part: Any) -> Any:
    return 1.0 / (1 << (63 - leading_zeros(part)))
