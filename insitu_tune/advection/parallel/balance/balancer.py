"""A call with `balance`: run a pilot, plan, copy, advect, and send the particles home.

Rank 0 makes every decision, so the ranks cannot disagree.
"""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.integrate.observers import PathObserver
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.parallel.balance import pilot, router
from insitu_tune.advection.parallel.balance.copies import PACKERS, Copies
from insitu_tune.advection.parallel.balance.history import CallHistory
from insitu_tune.advection.parallel.balance.plan import Costs, Plan, make_plan
from insitu_tune.advection.parallel.balance.router import Router
from insitu_tune.advection.parallel.balance.windows import Cut
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.advection.particles import Particles
from insitu_tune.core.collective import greatest, on_root, together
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
        levels: The domain, and any second time level.
        undone_by_failure: Takes back what a run that fails has recorded.
    """
    started, comm = perf_counter(), plain.domain.channel
    costs = Costs(step=Costs().step / plain.threads)
    history = CallHistory(plain)
    needs_pilot = on_root(comm, lambda: history.is_worth_a_pilot(costs))
    plan, found, pilot_seconds = history.plan, None, 0.0
    if needs_pilot or plan:
        with suppress(TooLargeError, OutOfMemoryError), undone_by_failure():
            cut, memory = _cut_and_memory(levels, plain.kernel)
            if needs_pilot or not on_root(comm, lambda: plan and plan.fits(cut, memory)):
                routes = pilot.run_pilot(plain, history.particles)
                given = cut, memory, costs, history.fullest
                plan = on_root(comm, lambda: routes and make_plan(routes, *given))
                pilot_seconds = perf_counter() - started
            found = plan and _run_planned(plain, plan, cut, started)
    if plan and not found:
        plan = None
        gc.collect()  # the error's traceback is in a cycle, and holds the copies
    ended, counters = found or plain.run(Particles.collect)
    seconds = perf_counter() - started - pilot_seconds
    history.note(plan, pilot_seconds, counters.idle_seconds, seconds)
    return ended, counters


def compile_balancing(levels: Sequence[Domain], kernel: type[Kernel], announce: bool) -> None:
    pilot.kernel_for(kernel).compile(levels, PathObserver, announce)
    for entry_point in (pilot.locate_rows, router.find_ranks, *PACKERS.values()):
        entry_point.compile(announce)


def _cut_and_memory(
    levels: Sequence[Domain], kernel: type[Kernel]
) -> tuple[Cut, NDArray[np.float64]]:
    """Also return, on rank 0, the bytes that each rank may spend on copies. Collective."""
    domain, comm = levels[0], levels[0].channel
    item_size = int(greatest(comm, np.array(max(level.item_size for level in levels))))
    with together(comm):
        closing = np.array([not axis.flat for axis in domain.axes], np.int64)
        cut = Cut(
            domain.mesh.boxes, closing, 3 * item_size * len(levels), kernel.needs_whole_blocks
        )
        shares = cut.bytes_by_rank(cut.blocks, comm.size)
        allowed = shares.max() if domain.spare_memory is None else domain.spare_memory
        spare = affordable(min(allowed, shares.sum()), domain.node_size)
    return cut, np.array(comm.gather(spare), float)


def _run_planned(plain: PodRun, plan: Plan, cut: Cut, started: float) -> tuple[Particles, Counters]:
    domain, comm = plain.domain, plain.domain.channel
    with together(comm):
        windows = cut.windows(plan.boxes)
    routing = Router(comm, domain.mesh, plan, windows)
    seeds = routing.hand_out(plain.seeds)
    copies = Copies(domain, plain.until, plan, cut, windows)
    run = plain._replace(domain=copies.domain, until=copies.until, seeds=seeds, route=routing.route)
    preparing, copied_bytes = perf_counter() - started, copies.size
    finished, counters = run.run(lambda pages: pages)
    del run, copies, seeds
    counters.comm_seconds, counters.copied_bytes = counters.comm_seconds + preparing, copied_bytes
    finished = routing.send_home(finished)
    with together(comm):
        return Particles.collect(finished), counters
