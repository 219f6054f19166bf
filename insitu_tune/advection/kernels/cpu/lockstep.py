"""Advance a page of particles in lockstep, by loading them into `lanes`. Compiled code.

In a round, every lane takes one step. A lane that meets anything but cells that this rank advects
needs the scalar fallback: `rk4.advance` takes that step again from its start.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from insitu_tune.advection.backend.jit import ALWAYS_NEEDED, EntryPoint, array_of, inlined, variants
from insitu_tune.advection.integrate import observers
from insitu_tune.advection.integrate.observers import NoObserver, Observer
from insitu_tune.advection.integrate.parts import StepControl, integrate_in_parts
from insitu_tune.advection.integrate.rk4 import (
    STAGES,
    advance,
    keep_hint,
    kept_hint,
    observe_if_due,
)
from insitu_tune.advection.integrate.velocities import SteadyVelocity, Velocity, if_unsteady
from insitu_tune.advection.kernels.cpu import cell_lanes, grid_lanes, refined_lanes  # noqa: F401
from insitu_tune.advection.kernels.cpu.controlled_lanes import (
    needs_scalar_step,
    past_thresholds,
    takes_no_lanes,
)
from insitu_tune.advection.kernels.cpu.lanes import (
    CLOCK,
    COUNT,
    LANES,
    POSITION,
    PREVIOUS,
    STAGE_POSITION,
    coordinate,
    note_blocks,
    take_stage_in_lanes,
    update_cells,
)
from insitu_tune.advection.kernels.path_buffer import put_point
from insitu_tune.advection.mesh.interface import NOWHERE, asks_other_ranks
from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.records import ACTIVE, DONE, MOVING, POINT, Records


@variants
def page_advancer(
    mesh: type,
    velocity: type[Velocity],
    observer: type[Observer],
    control: type[StepControl] | None,
) -> EntryPoint:
    """Return `_advance_page` as compiled for these classes."""
    work = array_of(LANES), array_of(MOVING), int, array_of(POINT)
    return EntryPoint(_advance_page, mesh, velocity, observer, control, float, int, *work)


def _advance_page(
    mesh: Any,
    velocity: Velocity,
    observer: Observer,
    control: StepControl | None,
    step_size: float,
    last_step: int,
    memory: Any,
    page: Records,
    batch: int,
    points: Records,
) -> tuple[int, int]:
    """Advance each particle in place by at most `batch` steps. Count the steps, and the points."""
    lanes, unsteady = memory[0], if_unsteady(velocity)
    method = mesh, velocity, observer, step_size, last_step
    taken = recorded = busy = waiting = loaded = rounds = 0
    while True:
        while busy < COUNT and waiting < len(page):
            particle = page[waiting]
            taken -= particle["steps"]
            pause_at = particle["steps"] + min(batch, last_step - particle["steps"])
            particle["status"] = ACTIVE
            is_lost = asks_other_ranks(mesh) and kept_hint(mesh, particle)[0] == NOWHERE
            is_unfit = particle["stage"] or is_lost or needs_scalar_step(control, particle)
            if takes_no_lanes(control):
                recorded = _scalar_steps(method, control, particle, pause_at, points, recorded)
            elif is_unfit:
                recorded = _scalar_step(
                    method, control, particle, particle["steps"] + 1, points, recorded
                )
            if particle["status"] == ACTIVE and particle["steps"] < pause_at:
                _load(method, lanes, busy, page, waiting, pause_at, rounds)
                loaded |= 1 << busy
                busy += 1
            else:
                taken += particle["steps"]
            waiting += 1
        if busy == 0:
            return taken, recorded

        fallback, in_new_block, moved = 0, 0, (loaded, loaded, loaded)
        for stage in range(STAGES + 1):
            fallback, crossed = update_cells(
                mesh, velocity.storage, unsteady, lanes, page, stage, busy, moved, fallback
            )
            in_new_block |= crossed
            if stage < STAGES:
                moved, unfit = take_stage_in_lanes(
                    mesh, lanes["values"], busy, stage, step_size, unsteady, control
                )
                fallback |= unfit
        rounds += 1
        ends, rest = lanes["values"][POSITION:], (1 << busy) - 1 & ~fallback
        fallback |= past_thresholds(control, mesh, velocity, lanes, ends, rest, rounds)
        note_blocks(lanes, page, in_new_block & ~fallback)

        loaded, leaving = 0, fallback
        if observers.next_due(observer, 0) != observers.NEVER:
            recorded = _observe(observer, lanes, busy, fallback, rounds, page, points, recorded)
        for lane in range(busy):
            leaving |= (lanes["pause_round"][lane] == rounds) << lane
        while leaving:  # from the top, so that the last lane can fill a gap
            lane = 63 - leading_zeros(leaving)
            leaving ^= 1 << lane
            row, pause_at = lanes["particle"][lane], lanes["pause_at"][lane]
            particle, is_scalar = page[row], fallback >> lane & 1
            _store(
                mesh, lanes, lane, particle, rounds - is_scalar, PREVIOUS if is_scalar else POSITION
            )
            if is_scalar:
                recorded = _scalar_step(
                    method, control, particle, particle["steps"] + 1, points, recorded
                )
            elif pause_at == last_step and particle["status"] == ACTIVE:
                particle["status"] = DONE
            if particle["status"] != ACTIVE or particle["steps"] == pause_at:
                taken += particle["steps"]
                busy -= 1
                loaded &= ~(1 << busy)
                if lane == busy:
                    continue
                row, pause_at = lanes["particle"][busy], lanes["pause_at"][busy]
                _store(mesh, lanes, busy, page[row], rounds, POSITION)
            _load(method, lanes, lane, page, row, pause_at, rounds)
            loaded |= 1 << lane


ALWAYS_NEEDED.append(page_advancer(RectilinearGrid, SteadyVelocity, NoObserver, None))


@inlined
def _scalar_steps(
    method: Any,
    control: StepControl | None,
    particle: Any,
    goal: int,
    points: Records,
    recorded: int,
) -> int:
    while True:  # once even with no step to take, to find a seed
        recorded = _scalar_step(method, control, particle, goal, points, recorded)
        if particle["status"] != ACTIVE or particle["steps"] == goal:
            return recorded


@inlined
def _scalar_step(
    method: Any,
    control: StepControl | None,
    particle: Any,
    goal: int,
    points: Records,
    recorded: int,
) -> int:
    """Step outside the lanes, to `goal` or to the next point. Return the points recorded so far."""
    mesh, velocity, observer, step_size, last_step = method
    if control is None:
        sequence = advance(mesh, velocity, observer, particle, step_size, last_step, goal)
    else:
        due = observers.next_due(observer, particle["steps"])
        sampled = integrate_in_parts(
            mesh, velocity, control, particle, step_size, last_step, min(due, goal)
        )
        sequence = observe_if_due(observer, particle, due, sampled)
    if sequence == observers.NO_RECORD:
        return recorded
    put_point(points[recorded], particle["id"], sequence, particle["position"])
    return recorded + 1


@inlined
def _observe(
    observer: Observer,
    lanes: Any,
    busy: int,
    fallback: int,
    rounds: int,
    page: Records,
    points: Records,
    recorded: int,
) -> int:
    """Record the lanes that are due. Return the points so far."""
    at = lanes["values"][POSITION:]
    for lane in range(busy):
        if lanes["observe_round"][lane] == rounds and not fallback >> lane & 1:
            steps = lanes["pause_at"][lane] - (lanes["pause_round"][lane] - rounds)
            particle = page[lanes["particle"][lane]]
            position = at[0, lane], at[1, lane], at[2, lane]
            sequence = observers.sequence_at(observer, steps)
            put_point(points[recorded], particle["id"], sequence, position)
            recorded += 1
            lanes["observe_round"][lane] += observers.next_due(observer, steps) - steps
    return recorded


@inlined
def _load(
    method: Any, lanes: Any, lane: int, page: Records, row: int, pause_at: int, rounds: int
) -> None:
    """Put a particle that is between steps into a lane. Its cell is still to be read."""
    mesh, observer = method[0], method[2]
    particle, at, values = page[np.uint64(row)], np.uint64(lane), lanes["values"]
    for axis in range(3):
        values[POSITION + axis, at] = particle["position"][axis]
        values[STAGE_POSITION + axis, at] = coordinate(mesh, axis, particle["position"][axis])
    if asks_other_ranks(mesh):
        lanes["cell"][0, at] = kept_hint(mesh, particle)[0]
    steps = particle["steps"]
    lanes["particle"][at], lanes["block"][at] = row, particle["block"]
    lanes["slot"][at] = mesh.slots[np.uint64(particle["block"])]
    lanes["pause_at"][at], lanes["pause_round"][at] = pause_at, rounds + (pause_at - steps)
    values[CLOCK, at] = steps
    if observers.next_due(observer, 0) != observers.NEVER:
        lanes["observe_round"][at] = rounds + (observers.next_due(observer, steps) - steps)


@inlined
def _store(mesh: Any, lanes: Any, lane: int, particle: Any, rounds: int, position: int) -> None:
    """Write a lane back to its particle as it was after `rounds`, from the row `position`."""
    at = np.uint64(lane)
    for axis in range(3):
        particle["position"][axis] = lanes["values"][position + axis, at]
    particle["steps"] = lanes["pause_at"][at] - (lanes["pause_round"][at] - rounds)
    keep_hint(mesh, particle, lanes["cell"][0, at])
