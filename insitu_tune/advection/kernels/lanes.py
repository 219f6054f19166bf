"""RK4 for many particles at once, in the common case: within one box. Compiled code.

A lane holds one particle and a copy of the cell that it is in, so most samples read no
field memory and do not care how the field is laid out. The lanes take each stage in
turn, which hides the latency of one behind the others. Those that have left their cell
are listed, their next cells prefetched together, and only then read.

A lane that meets anything else is marked stuck, and `stepping` takes that step again.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from insitu_tune.advection.kernels import vectors as v
from insitu_tune.advection.kernels.jit import TABLES, array_of, compiled, inlined
from insitu_tune.advection.kernels.locating import find_cell, holds
from insitu_tune.advection.kernels.stepping import advance, corner_address, read_edge
from insitu_tune.advection.records import ACTIVE, DONE, MOVING, Records
from insitu_tune.advection.tables import (
    CELLS,
    CELLS_PER_UNIT,
    ITEM_SIZE,
    PACKED,
    PERIOD,
    SPACING,
    START,
    STRIDES,
    TURNS_PER_UNIT,
    Tables,
)

LANES = 40  # enough to overlap many cache misses, few enough to stay in the L1 cache

# Rows of a lane's vectors. The cell's four edges along x each have a value and a change.
_POSITION, _PROBE, _SLOPES, _LOW, _HIGH, _PER_WIDTH, _EDGES = range(7)
LANE = np.dtype(
    [
        ("vectors", "f8", (_EDGES + 8, 4)),
        ("cell", "i8", 3),
        ("particle", "i8"),
        ("box", "i8"),
        ("steps", "i8"),
        ("pause_at", "i8"),
        ("stuck", "i8"),
    ]
)


@inlined
def _wrapped(frame: Any, point: Any, periodic: bool) -> Any:
    if not periodic:
        return point
    turns = v.floor((point - v.load(frame, START)) * v.load(frame, TURNS_PER_UNIT))
    return v.fma(turns, v.splat(0.0) - v.load(frame, PERIOD), point)


@inlined
def _velocity(rows: Any) -> Any:
    weights = (v.load(rows, _PROBE) - v.load(rows, _LOW)) * v.load(rows, _PER_WIDTH)
    wx, wy = v.splat(v.element(weights, 0)), v.splat(v.element(weights, 1))
    v00 = v.fma(wx, v.load(rows, _EDGES + 1), v.load(rows, _EDGES))
    v10 = v.fma(wx, v.load(rows, _EDGES + 3), v.load(rows, _EDGES + 2))
    v01 = v.fma(wx, v.load(rows, _EDGES + 5), v.load(rows, _EDGES + 4))
    v11 = v.fma(wx, v.load(rows, _EDGES + 7), v.load(rows, _EDGES + 6))
    v0, v1 = v.fma(wy, v10 - v00, v00), v.fma(wy, v11 - v01, v01)
    return v.fma(v.splat(v.element(weights, 2)), v1 - v0, v0)


@inlined
def _take_stage(
    frame: Any, lanes: Any, busy: int, stage: int, step_size: float, periodic: bool
) -> int:
    """Sample in every lane and set its next probe. Return a bit for each that left its cell."""
    reach = v.splat(step_size / (6.0 if stage == 3 else 1.0 if stage == 2 else 2.0))
    moved = 0
    for n in range(busy):
        lane = lanes[n]
        rows = lane["vectors"]
        slope = _velocity(rows)
        if stage == 0:
            if v.is_zero(slope):
                lane["stuck"] = 1
            v.store(rows, _SLOPES, slope)
        elif stage == 3:
            slope = slope + v.load(rows, _SLOPES)
        else:
            v.store(rows, _SLOPES, v.fma(v.splat(2.0), slope, v.load(rows, _SLOPES)))
        point = v.fma(reach, slope, v.load(rows, _POSITION))
        if stage == 3:
            v.store(rows, _SLOPES, point)  # the end point, until the step is accepted
        probe = _wrapped(frame, point, periodic)
        v.store(rows, _PROBE, probe)
        moved |= (not v.between(v.load(rows, _LOW), probe, v.load(rows, _HIGH))) << n
    return moved


@inlined
def _find_next_cell(t: Tables, lane: Any, even: bool) -> None:
    """Point the lane at its probe's cell and prefetch that, or mark the lane stuck."""
    rows, old = lane["vectors"], lane["cell"]
    probe = v.load(rows, _PROBE)
    found = False
    if even:
        start, spacing = v.load(t.frame, START), v.load(t.frame, SPACING)
        index = v.floor((probe - start) * v.load(t.frame, CELLS_PER_UNIT))
        low, high = start + index * spacing, start + (index + v.splat(1.0)) * spacing
        found = v.between(low, probe, high) & v.between(v.splat(0.0), index, v.splat(2.0**31))
        cell = int(v.element(index, 0)), int(v.element(index, 1)), int(v.element(index, 2))
    if not found:
        coords, counts = t.coords, t.counts
        i = find_cell(coords, 0, counts[CELLS, 0], v.element(probe, 0), old[0])
        j = find_cell(coords, 1, counts[CELLS, 1], v.element(probe, 1), old[1])
        k = find_cell(coords, 2, counts[CELLS, 2], v.element(probe, 2), old[2])
        low = v.vector(coords[0, i], coords[1, j], coords[2, k])
        high = v.vector(coords[0, i + 1], coords[1, j + 1], coords[2, k + 1]) + _spare()
        found, cell = v.between(low, probe, high), (i, j, k)
    if not (found and holds(t, lane["box"], cell)):
        lane["stuck"] = 1
        return
    old[0], old[1], old[2] = cell
    v.store(rows, _LOW, low)
    v.store(rows, _HIGH, high)
    v.store(rows, _PER_WIDTH, v.splat(1.0) / (high - low))

    storage, slot = t.storage, np.uint64(lane["box"] - t.first_box)
    for component in range(1 if storage[slot, 0, PACKED] else 3):
        address = corner_address(storage, slot, component, cell)
        dx, dy = storage[slot, component, STRIDES], storage[slot, component, STRIDES + 1]
        dz = storage[slot, component, STRIDES + 2]
        for edge in (address, address + dy, address + dz, address + dy + dz):
            v.prefetch(edge)
            v.prefetch(edge + dx)


@inlined
def _spare() -> Any:
    """1 in the fourth element alone, so that a probe's 0 there is always within the cell."""
    return v.splat(1.0) - v.vector(1.0, 1.0, 1.0)


@inlined
def _read_packed_edge(rows: Any, edge: int, address: int, stride: int, item_size: int) -> None:
    if item_size == 4:
        first, second = v.read_three_float32(address), v.read_three_float32(address + stride)
    else:
        first, second = v.read_three_float64(address), v.read_three_float64(address + stride)
    v.store(rows, _EDGES + 2 * edge, first)
    v.store(rows, _EDGES + 2 * edge + 1, second - first)


@inlined
def _read_cell(t: Tables, lane: Any) -> None:
    rows, storage, slot = lane["vectors"], t.storage, np.uint64(lane["box"] - t.first_box)
    packed = storage[slot, 0, PACKED]
    for component in range(1 if packed else 3):
        address = corner_address(storage, slot, component, lane["cell"])
        size, dx = storage[slot, component, ITEM_SIZE], storage[slot, component, STRIDES]
        dy, dz = storage[slot, component, STRIDES + 1], storage[slot, component, STRIDES + 2]
        if packed:
            for edge in range(4):
                start = address + (edge & 1) * dy + (edge >> 1) * dz
                _read_packed_edge(rows, edge, start, dx, size)
        else:
            for edge in range(4):
                value, change = read_edge(address + (edge & 1) * dy + (edge >> 1) * dz, dx, size)
                rows[_EDGES + 2 * edge, component] = value
                rows[_EDGES + 2 * edge + 1, component] = change


@inlined
def _change_cells(t: Tables, lanes: Any, moved: int, even: bool) -> None:
    rest = moved
    while rest:
        _find_next_cell(t, lanes[np.uint64(trailing_zeros(rest))], even)
        rest &= rest - 1
    while moved:
        lane = lanes[np.uint64(trailing_zeros(moved))]
        if not lane["stuck"]:
            _read_cell(t, lane)
        moved &= moved - 1


@inlined
def _board(frame: Any, lane: Any, particle: Any, periodic: bool) -> None:
    """Put a particle that is between steps into a lane. Its cell is still to be read."""
    position = particle["position"]
    point = v.vector(position[0], position[1], position[2])
    v.store(lane["vectors"], _POSITION, point)
    v.store(lane["vectors"], _PROBE, _wrapped(frame, point, periodic))
    lane["box"], lane["steps"], lane["stuck"] = particle["box"], particle["steps"], 0


@inlined
def _alight(t: Tables, lane: Any, particle: Any, step_size: float, last_step: int) -> bool:
    """Write a lane back, taking the step it was stuck on. Say whether it has more to do."""
    for axis in range(3):
        particle["position"][axis] = lane["vectors"][_POSITION, axis]
    particle["steps"] = lane["steps"]
    particle["status"] = DONE if lane["steps"] == last_step else ACTIVE
    if lane["stuck"]:
        advance(t, particle, step_size, last_step, lane["steps"] + 1)
    return bool(particle["status"] == ACTIVE and particle["steps"] < lane["pause_at"])


@compiled(TABLES, array_of(MOVING), array_of(LANE), float, int, int)
def advance_page(
    t: Tables, page: Records, lanes: Any, step_size: float, last_step: int, batch: int
) -> int:
    """Advance each particle by at most `batch` steps. Return the steps taken in all."""
    frame = t.frame
    periodic = frame[PERIOD, 0] + frame[PERIOD, 1] + frame[PERIOD, 2] > 0.0
    even = min(frame[SPACING, 0], frame[SPACING, 1], frame[SPACING, 2]) > 0.0
    taken = busy = waiting = moved = 0
    while True:
        while busy < len(lanes) and waiting < len(page):
            particle, lane = page[waiting], lanes[busy]
            taken -= particle["steps"]
            lane["particle"] = waiting
            lane["pause_at"] = particle["steps"] + min(batch, last_step - particle["steps"])
            waiting += 1
            if particle["stage"]:
                advance(t, particle, step_size, last_step, particle["steps"] + 1)
                if particle["status"] != ACTIVE or particle["steps"] == lane["pause_at"]:
                    taken += particle["steps"]
                    continue
            _board(frame, lane, particle, periodic)
            moved |= 1 << busy
            busy += 1
        if busy == 0:
            return taken

        for stage in range(5):
            _change_cells(t, lanes, moved, even)
            moved = _take_stage(frame, lanes, busy, stage, step_size, periodic) if stage < 4 else 0

        n = 0
        while n < busy:
            lane = lanes[n]
            if not lane["stuck"]:
                v.store(lane["vectors"], _POSITION, v.load(lane["vectors"], _SLOPES))
                lane["steps"] += 1
            if lane["stuck"] or lane["steps"] == lane["pause_at"]:
                particle = page[lane["particle"]]
                if not _alight(t, lane, particle, step_size, last_step):
                    taken += particle["steps"]
                    busy -= 1
                    lanes[n] = lanes[busy]
                    continue
                _board(frame, lane, particle, periodic)
                moved |= 1 << n
            n += 1
