"""`advect`: check a call on every rank, then run the POD loop."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import ExitStack, closing
from numbers import Real
from time import perf_counter
from typing import TYPE_CHECKING
from zlib import crc32

from numpy.typing import ArrayLike

from insitu_tune.advection.block import Block
from insitu_tune.advection.domain import Domain
from insitu_tune.advection.exchange import Exchange
from insitu_tune.advection.kernels import Integration, find_kernel
from insitu_tune.advection.pod import PodLoop
from insitu_tune.advection.release import Release
from insitu_tune.advection.result import Particles, Result
from insitu_tune.advection.seeds import Seeds, own_share
from insitu_tune.advection.tables import RANK
from insitu_tune.core.collective import differ, extremes, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.values import Settings, as_count

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def advect(
    blocks: Domain | Iterable[Block],
    seeds: ArrayLike | Seeds | Particles | None,
    steps: int,
    step_size: float,
    *,
    settings: Settings | None = None,
    kernel: str = "cpu",
    comm: Intracomm | None = None,
    time_limit: float | None = None,
) -> Result:
    """Carry seeds through a steady vector field with classic RK4. Collective.

    If the call fails on any rank, it raises on every rank.

    Args:
        blocks: This rank's blocks, or a `Domain` made from them.
        seeds: An `(n, 3)` array, the same on all ranks or None on all but rank 0, whose
            rows are the ids; or each rank's own, as `Seeds` or an earlier `result.local`.
        steps: The most steps that a particle takes.
        step_size: The time a step; negative runs backward.
        settings: How to run. Default: `Settings()`.
        kernel: What takes the steps.
        comm: The ranks that take part. Default: the domain's, or the world.
        time_limit: Seconds after which to give up with `TimeLimitError`.
    """
    started = perf_counter()
    domain = blocks if isinstance(blocks, Domain) else Domain(blocks, comm=comm)
    channel = domain.channel
    with together(channel):
        if comm is not None and not _same_ranks(or_world(comm), domain.comm):
            raise InputError("comm is not the communicator that the domain was made on")
        integration = Integration(as_count(steps, "steps"), checked_step_size(step_size))
        if not isinstance(settings, Settings | None):
            raise InputError(f"settings must be a Settings, not {settings!r}")
        if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
            raise InputError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
        deadline = math.inf if time_limit is None else started + time_limit
        make_kernel = find_kernel(kernel)
    if differ(*extremes(channel, crc32(repr((integration, kernel)).encode()))):
        raise InputError("steps, step_size and kernel must be the same on every rank")
    share = own_share(seeds, domain)
    domain.refill_seams()

    with ExitStack() as stack:
        with together(channel):
            release = Release(domain.tables, share, channel.rank)
            running = stack.enter_context(closing(make_kernel(domain, integration)))
        exchange = Exchange(channel, domain.tables.boxes[:, RANK])
        loop = PodLoop(channel, running, exchange, release.count, deadline)
        loop.run(release.into(running, integration.steps), settings or Settings())
    with together(channel):
        local = Particles.collect(loop.finished)
    return Result(local, loop.counters, channel)


def checked_step_size(step_size: object) -> float:
    """Return the step size as a float, if it is one that moves particles."""
    if not isinstance(step_size, Real) or not 0 < abs(float(step_size)) < math.inf:
        raise InputError(f"the step size must be a finite number other than zero, not {step_size}")
    return float(step_size)


def _same_ranks(first: Intracomm, second: Intracomm) -> bool:
    from mpi4py import MPI

    return first.Compare(second) in (MPI.IDENT, MPI.CONGRUENT)
