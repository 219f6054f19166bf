"""RK4 for one particle, with every case. This is the definition of a step. Compiled code.

`lanes.take_stage` does the same arithmetic in the same order for the common case, so a particle
gets the same bits whichever of the two takes a step. Change them together.
"""

from typing import Any

from insitu_tune.advection.kernels.jit import called, inlined
from insitu_tune.advection.kernels.locating import Cell, Point, is_finite, is_own, locate
from insitu_tune.advection.kernels.scalars import fma, read_float32, read_float64
from insitu_tune.advection.mesh.rectilinear import (
    ADDRESS,
    ITEM_SIZE,
    NOWHERE,
    STRIDES,
    Later,
    Tables,
)
from insitu_tune.advection.records import ACTIVE, DEPARTED, DONE, INVALID, LEFT_DOMAIN, STALLED

_END_POINT = 4  # after stages 0 to 3: the step is taken if its end point is in the domain


@inlined
def corner_address(storage: Any, slot: Any, component: int, cell: Any) -> Any:
    """Return the address of a component at the lowest corner of a cell."""
    return (
        storage[slot, component, ADDRESS]
        + storage[slot, component, STRIDES] * cell[0]
        + storage[slot, component, STRIDES + 1] * cell[1]
        + storage[slot, component, STRIDES + 2] * cell[2]
    )


@inlined
def read_edge(address: int, stride: int, item_size: int) -> tuple[float, float]:
    """Return the value at one end of a cell's edge, and its change along the edge."""
    if item_size == 4:
        first, second = read_float32(address), read_float32(address + stride)
    else:
        first, second = read_float64(address), read_float64(address + stride)
    return first, second - first


@inlined
def _weight(coords: Any, axis: int, cell: int, x: float) -> Any:
    low, high = coords[axis, cell], coords[axis, cell + 1]
    return 1.0 if x >= high else (x - low) * (1.0 / (high - low))


@inlined
def _interpolate(storage: Any, slot: int, component: int, cell: Cell, weights: Point) -> Any:
    address = corner_address(storage, slot, component, cell)
    size, dx = storage[slot, component, ITEM_SIZE], storage[slot, component, STRIDES]
    dy, dz = storage[slot, component, STRIDES + 1], storage[slot, component, STRIDES + 2]
    value, change = read_edge(address, dx, size)
    v00 = fma(weights[0], change, value)
    value, change = read_edge(address + dy, dx, size)
    v10 = fma(weights[0], change, value)
    value, change = read_edge(address + dz, dx, size)
    v01 = fma(weights[0], change, value)
    value, change = read_edge(address + dy + dz, dx, size)
    v11 = fma(weights[0], change, value)
    v0, v1 = fma(weights[1], v10 - v00, v00), fma(weights[1], v11 - v01, v01)
    return fma(weights[2], v1 - v0, v0)


@inlined
def _velocity(t: Tables, storage: Any, box: int, cell: Cell, point: Point) -> Point:
    weights = (
        _weight(t.coords, 0, cell[0], point[0]),
        _weight(t.coords, 1, cell[1], point[1]),
        _weight(t.coords, 2, cell[2], point[2]),
    )
    slot = box - t.first_box
    return (
        _interpolate(storage, slot, 0, cell, weights),
        _interpolate(storage, slot, 1, cell, weights),
        _interpolate(storage, slot, 2, cell, weights),
    )


@inlined
def _add_scaled(scale: float, slope: Point, base: Point) -> Point:
    return (
        fma(scale, slope[0], base[0]),
        fma(scale, slope[1], base[1]),
        fma(scale, slope[2], base[2]),
    )


@inlined
def stage_time(stage: int) -> float:
    """How far into its step a stage samples."""
    return 0.0 if stage == 0 else 1.0 if stage == 3 else 0.5


@inlined
def _get(field: Any) -> Point:
    return field[0], field[1], field[2]


@inlined
def _put(field: Any, point: Point) -> None:
    field[0], field[1], field[2] = point


@called
def advance(
    t: Tables,
    particle: Any,
    step_size: float,
    last_step: int,
    pause_at: int,
    later: Later | None = None,
) -> None:
    """Go on until the particle ends, needs another rank, or has taken `pause_at` steps.

    numba compiles this apart for a `later` of None, so a steady field pays nothing for it.
    """
    stage, steps, box = int(particle["stage"]), particle["steps"], int(particle["box"])
    position, slopes = _get(particle["position"]), _get(particle["slopes"])
    probe = _get(particle["probe"]) if stage else position
    while True:
        if not is_finite(probe):
            status = INVALID
            break
        box, cell, point, beyond = locate(t, probe, box)
        if box == NOWHERE or (beyond and stage == _END_POINT):
            status = LEFT_DOMAIN
            break
        if stage == _END_POINT:
            position, stage, steps = probe, 0, steps + 1
        if steps == last_step:
            status = DONE
            break
        if not is_own(t, box):
            status = DEPARTED
            break
        if steps == pause_at:
            status = ACTIVE
            break

        slope = _velocity(t, t.storage, box, cell, point)
        if later is not None:
            end = _velocity(t, later.storage, box, cell, point)
            change = end[0] - slope[0], end[1] - slope[1], end[2] - slope[2]
            clock = steps + stage_time(stage)
            slope = _add_scaled((clock - later.first_step) * later.per_step, change, slope)
        elif stage == 0 and slope[0] == 0.0 and slope[1] == 0.0 and slope[2] == 0.0:
            status = STALLED  # only in a steady field: another may start to move
            break
        slopes = slope if stage == 0 else _add_scaled(1.0 if stage == 3 else 2.0, slope, slopes)
        if stage == 3:
            probe = _add_scaled(step_size / 6.0, slopes, position)
        else:
            probe = _add_scaled(step_size if stage == 2 else step_size / 2.0, slope, position)
        stage += 1

    _put(particle["position"], position)
    _put(particle["probe"], probe)
    _put(particle["slopes"], slopes)
    particle["stage"], particle["steps"] = stage, steps
    particle["box"], particle["status"] = box, status
