"""`advect`: check a call on every rank, then run the POD loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from time import perf_counter
from typing import TYPE_CHECKING
from zlib import crc32

from numpy.typing import ArrayLike

from insitu_tune.advection.block import Block
from insitu_tune.advection.course import Course
from insitu_tune.advection.course import checked_step_size as checked_step_size
from insitu_tune.advection.domain import Domain
from insitu_tune.advection.exchange import Exchange
from insitu_tune.advection.kernels import Integration, Kernel, Level, find_kernel
from insitu_tune.advection.memory import BYTES_UNDER_WAY
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.pod import PodLoop
from insitu_tune.advection.release import Release, Share
from insitu_tune.advection.result import Particles, Result
from insitu_tune.advection.seeds import Seeds, own_share
from insitu_tune.advection.stitching import Recording
from insitu_tune.advection.tables import RANK
from insitu_tune.core.collective import differ, extremes, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.core.values import Settings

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
    record_every: int | None = None,
    direction: str | None = None,
    until: Domain | Iterable[Block] | None = None,
    interval: float | None = None,
) -> Result:
    """Carry seeds through a vector field with classic RK4. Collective.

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
        record_every: Record paths: the seed, every so many steps, and the end.
        direction: "forward", "backward" or "both". Default: by the sign of `step_size`.
        until: A second time level on the same grid, for pathlines. The field starts as
            `blocks` and turns linearly into this.
        interval: The time that it takes to do so. Default: that of all the steps.
    """
    started = perf_counter()
    domain = blocks if isinstance(blocks, Domain) else Domain(blocks, comm=comm)
    channel = domain.channel
    with together(channel):
        if comm is not None and not _same_ranks(or_world(comm), domain.comm):
            raise InputError("comm is not the communicator that the domain was made on")
        unsteady = until is not None
        course = Course.checked(steps, step_size, record_every, direction, unsteady, interval)
        if not isinstance(settings, Settings | None):
            raise InputError(f"settings must be a Settings, not {settings!r}")
        if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
            raise InputError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
        deadline = math.inf if time_limit is None else started + time_limit
        make_kernel = find_kernel(kernel, unsteady)
    agreed = *course, kernel, isinstance(until, Domain)
    if differ(*extremes(channel, crc32(repr(agreed).encode()))):
        raise InputError(
            "steps, step_size and kernel must be the same on every rank, "
            "and so must the direction, the recording and the use of a second time level"
        )
    share = own_share(seeds, domain)
    domain.refill_seams()
    later = None
    if until is not None:
        later = Level(domain.as_level(until).fields_on(domain), course.per_step)

    def run(step_size: float) -> Result:
        integration = Integration(course.steps, step_size, course.record_every, later)
        return _run(domain, share, integration, make_kernel, settings or Settings(), deadline)

    results = [run(size) for size in course.step_sizes]
    return _both(*results) if len(results) > 1 else results[0]


def _run(
    domain: Domain,
    share: Share,
    integration: Integration,
    make_kernel: Callable[[Domain, Integration], Kernel],
    settings: Settings,
    deadline: float,
) -> Result:
    channel, recording = domain.channel, Recording(domain, integration)
    with ExitStack() as stack:
        with together(channel):
            release = Release(domain.tables, share, channel.rank)
            check_fits(release.count * BYTES_UNDER_WAY, f"{release.count:,} particles")
            running = stack.enter_context(closing(make_kernel(domain, integration)))
        exchange = Exchange(channel, domain.tables.boxes[:, RANK])
        loop = PodLoop(channel, running, exchange, release.count, deadline, recording.add)
        loop.run(release.into(running, integration), settings)
        paths = recording.stitch(loop.finished) if integration.record_every else None
        with together(channel):
            stack.close()
            local = Particles.collect(loop.finished)
    result = Result(local, loop.counters, channel)
    result.paths, result.frozen = paths, integration.later is None
    result.duration = integration.steps * integration.step_size
    return result


def _both(forward: Result, backward: Result) -> Result:
    """One result, whose paths run from the backward end through the seed to the forward end."""
    with together(forward.channel):
        if forward.paths is not None and backward.paths is not None:
            forward.paths = Paths.joined([backward.paths.reversed(), forward.paths])
    forward.backward, backward.paths = backward, None
    forward.counters += backward.counters
    forward.local_counters += backward.local_counters
    return forward


def _same_ranks(first: Intracomm, second: Intracomm) -> bool:
    from mpi4py import MPI

    return first.Compare(second) in (MPI.IDENT, MPI.CONGRUENT)
