"""A call with `balance`: run a pilot, plan, copy, advect, and send the particles home.

Every decision is reduced or broadcast, so the ranks cannot disagree.
"""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from time import perf_counter
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.integrate.observers import PathObserver
from insitu_tune.advection.kernels import traits_of
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.parallel.balance import pilot
from insitu_tune.advection.parallel.balance.history import CallHistory, add_moments
from insitu_tune.advection.parallel.balance.plan import Costs, make_plan
from insitu_tune.advection.parallel.balance.sharing import GridSharing, sharing_on
from insitu_tune.advection.parallel.balance.windows import Cut
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.particles import Particles
from insitu_tune.core.collective import on_root, together, total
from insitu_tune.core.errors import OutOfMemoryError, TooLargeError
from insitu_tune.core.memory import affordable


def run_balanced(
    plain: PodRun,
    levels: Sequence[Domain],
    undone_by_failure: Callable[[], AbstractContextManager[None]],
) -> tuple[Particles, Counters]:
    """Return what the plain run would, with copies where they pay. Collective.

    If memory runs out on any rank, all drop their copies and start again with the plain run.

    Args:
        levels: The domain, any second time level, and the scalars that thresholds read.
        undone_by_failure: Takes back what a run that fails has recorded.
    """
    started, comm = perf_counter(), plain.domain.channel
    domain, sharing = plain.domain, sharing_on(levels)
    costs = sharing.costs.on_threads(plain.threads)
    history, pilot_seconds = CallHistory(plain, levels), 0.0
    copy_layout, found = history.copy_layout, None
    needs_pilot = total(comm, history.is_worth_a_pilot(costs)) > 0
    if needs_pilot or copy_layout:
        with suppress(TooLargeError, OutOfMemoryError), undone_by_failure():
            cut = sharing.cut(history.item_size, traits_of(plain.kernel).needs_whole_blocks)
            with together(comm):
                spare = cut.spare_bytes(domain.spare_memory, comm.size)
                spare = affordable(spare, domain.node_size)
                is_unfit = copy_layout is None or not copy_layout.suits(cut, spare)
            if needs_pilot or total(comm, is_unfit):
                copy_layout = _plan(plain, sharing, history, cut, spare, costs)
                pilot_seconds = perf_counter() - started
            if copy_layout:
                found = _run_planned(plain, sharing, copy_layout, history.item_size, started)
    if copy_layout and not found:  # memory ran out
        copy_layout = None
        gc.collect()  # the error's traceback is in a cycle, and holds the copies
    ended, counters = found or plain.run(Particles.collect)
    seconds = perf_counter() - started - pilot_seconds
    history.note(copy_layout, pilot_seconds, counters.idle_seconds, seconds)
    return ended, counters


def compile_balancing(levels: Sequence[Domain], kernel: type[Kernel], announce: bool) -> None:
    pilot.kernel_for(kernel).compile(levels, PathObserver, announce)
    compile_all(announce, [add_moments, *sharing_on(levels).entry_points()])


def _plan(
    plain: PodRun, sharing: GridSharing, history: CallHistory, cut: Cut, spare: float, costs: Costs
) -> Any:
    """Run a pilot, plan on rank 0, and return this rank's part in any plan. Collective."""
    comm = plain.domain.channel
    routes = pilot.run_pilot(plain, history.particles, sharing.locate)
    memory = np.array(comm.gather(spare), float)
    plan = on_root(comm, lambda: routes and make_plan(routes, cut, memory, costs, history.fullest))
    return plan and sharing.copy_layout(plan, cut, spare)


def _run_planned(
    plain: PodRun, sharing: GridSharing, copy_layout: Any, item_size: int, started: float
) -> tuple[Particles, Counters]:
    comm, routing = plain.domain.channel, sharing.router(copy_layout)
    seeds = routing.hand_out(plain.seeds)
    copies = sharing.copies(plain.until, copy_layout, item_size)
    run = plain._replace(domain=copies.domain, until=copies.until, seeds=seeds, route=routing.route)
    preparing, copied_bytes = perf_counter() - started, copies.size
    finished, counters = run.run(lambda pages: pages)
    del run, copies, seeds
    counters.comm_seconds, counters.copied_bytes = counters.comm_seconds + preparing, copied_bytes
    finished = routing.send_home(finished)
    with together(comm):
        return Particles.collect(finished), counters
