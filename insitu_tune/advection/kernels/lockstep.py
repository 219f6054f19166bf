"""RK4 for a page of particles, many at a time. Compiled code.

In a round, every lane takes one step. A lane that meets anything but the inside of its
box is stuck, and `stepping` takes that step again from its start.
"""

from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from insitu_tune.advection.kernels.jit import LATER, TABLES, array_of, compiled, inlined
from insitu_tune.advection.kernels.lanes import (
    CLOCK,
    COUNT,
    LANES,
    POSITION,
    PREVIOUS,
    PROBE,
    change_cells,
    take_stage,
)
from insitu_tune.advection.kernels.locating import wrapped
from insitu_tune.advection.kernels.stepping import advance
from insitu_tune.advection.kernels.trail import put_point
from insitu_tune.advection.mesh.rectilinear import Later, Tables
from insitu_tune.advection.records import ACTIVE, DONE, MOVING, POINT, Records

_PAGE = TABLES, array_of(MOVING), array_of(LANES), numba.typeof((0.0, 0, 0))
_MARKS = numba.types.Tuple([array_of(POINT), numba.int64])

Task = tuple[float, int, int]  # the step size, the last step, and the most steps to take now
Marks = tuple[Records, int]  # room for points, and how many steps apart they are; 0 is none


# numba compiles `_advance_page` apart for each None, so end points pay nothing for the rest.
@compiled(*_PAGE)
def advance_page(t: Tables, page: Records, memory: Any, task: Task) -> int:
    """Advance each particle in place. Return the steps taken in all."""
    return _advance_page(t, page, memory[0], task, None, None)[0]


@compiled(*_PAGE, _MARKS, group="paths")
def trace_page(t: Tables, page: Records, memory: Any, task: Task, marks: Marks) -> tuple[int, int]:
    """As `advance_page`, but also return the number of points recorded."""
    return _advance_page(t, page, memory[0], task, marks, None)


@compiled(*_PAGE, _MARKS, LATER, group="time levels")
def trace_page_in_time(
    t: Tables, page: Records, memory: Any, task: Task, marks: Marks, later: Later
) -> tuple[int, int]:
    """As `trace_page`, between two time levels."""
    return _advance_page(t, page, memory[0], task, marks, later)


@inlined
def _advance_page(
    t: Tables, page: Records, lanes: Any, task: Task, marks: Marks | None, later: Later | None
) -> tuple[int, int]:
    step_size, last_step, batch = task
    taken = recorded = busy = waiting = boarded = rounds = 0
    while True:
        while busy < COUNT and waiting < len(page):
            particle = page[waiting]
            taken -= particle["steps"]
            pause_at = particle["steps"] + min(batch, last_step - particle["steps"])
            particle["status"] = ACTIVE
            if particle["stage"]:
                recorded = _step_singly(t, particle, task, later, marks, recorded)
            if particle["status"] == ACTIVE and particle["steps"] < pause_at:
                _board(t, lanes, busy, page, waiting, pause_at, rounds, marks)
                boarded |= 1 << busy
                busy += 1
            else:
                taken += particle["steps"]
            waiting += 1
        if busy == 0:
            return taken, recorded

        stuck, moved = 0, (boarded, boarded, boarded)
        for stage in range(5):
            stuck = change_cells(t, lanes, moved, stuck, later)
            if stage < 4:
                moved, stalled = take_stage(t.frame, lanes["values"], busy, stage, step_size, later)
                stuck |= stalled
        rounds += 1
        if marks is not None:
            recorded = _record_lanes(lanes, busy, stuck, rounds, page, marks, recorded)

        boarded, leaving = 0, stuck
        for lane in range(busy):
            leaving |= (lanes["due"][lane] == rounds) << lane
        while leaving:  # from the top, so that the last lane can fill a gap
            lane = 63 - leading_zeros(leaving)
            leaving ^= 1 << lane
            row, pause_at = lanes["particle"][lane], lanes["pause_at"][lane]
            particle, is_stuck = page[row], stuck >> lane & 1
            _alight(lanes, lane, particle, rounds - is_stuck, PREVIOUS if is_stuck else POSITION)
            if is_stuck:
                recorded = _step_singly(t, particle, task, later, marks, recorded)
            elif pause_at == last_step:
                particle["status"] = DONE
            if particle["status"] != ACTIVE or particle["steps"] == pause_at:
                taken += particle["steps"]
                busy -= 1
                boarded &= ~(1 << busy)
                if lane == busy:
                    continue
                row, pause_at = lanes["particle"][busy], lanes["pause_at"][busy]
                _alight(lanes, busy, page[row], rounds, POSITION)
            _board(t, lanes, lane, page, row, pause_at, rounds, marks)
            boarded |= 1 << lane


@inlined
def _step_singly(
    t: Tables, particle: Any, task: Task, later: Later | None, marks: Marks | None, recorded: int
) -> int:
    """Try one step outside the lanes. Return the points recorded so far."""
    goal = particle["steps"] + 1
    advance(t, particle, task[0], task[1], goal, later)
    if marks is not None:
        (points, every), at = marks, particle["position"]
        if every and particle["steps"] == goal and goal % every == 0:
            put_point(points[recorded], particle["id"], goal, at[0], at[1], at[2])
            return recorded + 1
    return recorded


@inlined
def _record_lanes(
    lanes: Any, busy: int, stuck: int, rounds: int, page: Records, marks: Marks, recorded: int
) -> int:
    (points, every), at = marks, lanes["values"][POSITION:]
    for lane in range(busy if every else 0):
        if lanes["mark"][lane] == rounds and not stuck >> lane & 1:
            steps = lanes["pause_at"][lane] - (lanes["due"][lane] - rounds)
            particle_id = page[lanes["particle"][lane]]["id"]
            put_point(points[recorded], particle_id, steps, at[0, lane], at[1, lane], at[2, lane])
            lanes["mark"][lane] += every
            recorded += 1
    return recorded


@inlined
def _board(
    t: Tables,
    lanes: Any,
    lane: int,
    page: Records,
    row: int,
    pause_at: int,
    rounds: int,
    marks: Marks | None,
) -> None:
    """Put a particle that is between steps into a lane. Its cell is still to be read."""
    particle, at = page[np.uint64(row)], np.uint64(lane)
    for axis in range(3):
        lanes["values"][POSITION + axis, at] = particle["position"][axis]
        lanes["values"][PROBE + axis, at] = wrapped(t.frame, axis, particle["position"][axis])
    lanes["particle"][at], lanes["box"][at] = row, particle["box"]
    lanes["pause_at"][at], lanes["due"][at] = pause_at, rounds + (pause_at - particle["steps"])
    if marks is not None:
        lanes["values"][CLOCK, at] = particle["steps"]
        _, every = marks
        if every:
            lanes["mark"][at] = rounds + every - particle["steps"] % every


@inlined
def _alight(lanes: Any, lane: int, particle: Any, rounds: int, position: int) -> None:
    """Write back the particle as it was after `rounds`, from that row of the values."""
    at = np.uint64(lane)
    for axis in range(3):
        particle["position"][axis] = lanes["values"][position + axis, at]
    particle["steps"] = lanes["pause_at"][at] - (lanes["due"][at] - rounds)
