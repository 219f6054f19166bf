"""RK4 for a page of particles, many at a time. Compiled code.

In a round, every lane takes one step. A lane that meets anything but the inside of its
box is stuck, and `stepping` takes that step again from its start.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from insitu_tune.advection.kernels.jit import TABLES, array_of, compiled, inlined
from insitu_tune.advection.kernels.lanes import (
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
from insitu_tune.advection.records import ACTIVE, DONE, MOVING, Records
from insitu_tune.advection.tables import Tables


@compiled(TABLES, array_of(MOVING), array_of(LANES), float, int, int)
def advance_page(
    t: Tables, page: Records, memory: Any, step_size: float, last_step: int, batch: int
) -> int:
    """Advance each particle by at most `batch` steps. Return the steps taken in all."""
    lanes = memory[0]
    taken = busy = waiting = boarded = rounds = 0
    while True:
        while busy < COUNT and waiting < len(page):
            particle = page[waiting]
            taken -= particle["steps"]
            pause_at = particle["steps"] + min(batch, last_step - particle["steps"])
            particle["status"] = ACTIVE
            if particle["stage"]:
                advance(t, particle, step_size, last_step, particle["steps"] + 1)
            if particle["status"] == ACTIVE and particle["steps"] < pause_at:
                _board(t, lanes, busy, page, waiting, pause_at, rounds)
                boarded |= 1 << busy
                busy += 1
            else:
                taken += particle["steps"]
            waiting += 1
        if busy == 0:
            return taken

        stuck, moved = 0, (boarded, boarded, boarded)
        for stage in range(5):
            stuck = change_cells(t, lanes, moved, stuck)
            if stage < 4:
                moved, stalled = take_stage(t.frame, lanes["values"], busy, stage, step_size)
                stuck |= stalled
        rounds += 1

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
                advance(t, particle, step_size, last_step, particle["steps"] + 1)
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
            _board(t, lanes, lane, page, row, pause_at, rounds)
            boarded |= 1 << lane


@inlined
def _board(
    t: Tables, lanes: Any, lane: int, page: Records, row: int, pause_at: int, rounds: int
) -> None:
    """Put a particle that is between steps into a lane. Its cell is still to be read."""
    particle, at = page[np.uint64(row)], np.uint64(lane)
    for axis in range(3):
        lanes["values"][POSITION + axis, at] = particle["position"][axis]
        lanes["values"][PROBE + axis, at] = wrapped(t.frame, axis, particle["position"][axis])
    lanes["particle"][at], lanes["box"][at] = row, particle["box"]
    lanes["pause_at"][at], lanes["due"][at] = pause_at, rounds + (pause_at - particle["steps"])


@inlined
def _alight(lanes: Any, lane: int, particle: Any, rounds: int, position: int) -> None:
    """Write back the particle as it was after `rounds`, from that row of the values."""
    at = np.uint64(lane)
    for axis in range(3):
        particle["position"][axis] = lanes["values"][position + axis, at]
    particle["steps"] = lanes["pause_at"][at] - (lanes["due"][at] - rounds)
