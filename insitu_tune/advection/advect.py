"""`advect`, the engine's main call."""

from __future__ import annotations

import math
from collections.abc import Iterable
from time import perf_counter
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from insitu_tune.advection.analysis.path_recorder import Recording
from insitu_tune.advection.analysis.walls import warn_of_long_steps
from insitu_tune.advection.call import Call
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.particles import BYTES_A_POINT
from insitu_tune.advection.paths import spliced
from insitu_tune.advection.results import Particles, Result
from insitu_tune.advection.seeds import Seeds
from insitu_tune.core.collective import interrupt_ends_job, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.settings import Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@interrupt_ends_job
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
    domain = as_domain(blocks, comm)

    def check() -> IntegrationParameters:
        if comm is not None and not _same_ranks(or_world(comm), domain.comm):
            raise InputError("comm is not the communicator that the domain was made on")
        if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
            raise InputError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
        unsteady = until is not None
        return IntegrationParameters.checked(
            steps, step_size, record_every, direction, unsteady, interval
        )

    call, results = Call(domain, seeds, check, settings, kernel, until), []
    for size in call.course.step_sizes:
        recording = Recording(domain, call.course.record_every)
        ended, counters = call.run(size, recording, deadline=started + (time_limit or math.inf))
        duration = call.course.steps * size
        result = Result(ended, counters, domain.channel, duration=duration, frozen=until is None)
        if recording.every:
            result.paths = recording.stitch(ended)
            result.paths.times[:] *= size
        results.append(result)
    result = _both(domain, *results) if len(results) > 1 else results[0]
    warn_of_long_steps(call.levels, call.course.step_sizes[0], result.counters.steps)
    return result


def _both(domain: Domain, forward: Result, backward: Result) -> Result:
    """One result, whose paths run from the backward end through the seed to the forward end."""
    if forward.paths is not None and backward.paths is not None:
        points = len(forward.paths.times) + len(backward.paths.times)
        check_all_fit(domain.comm, points * BYTES_A_POINT, "joining the two directions' paths")
        with together(domain.channel):
            forward.paths, backward.paths = spliced(backward.paths, forward.paths), None
    forward.backward = backward
    forward.counters += backward.counters
    forward.local_counters += backward.local_counters
    return forward


def _same_ranks(first: Intracomm, second: Intracomm) -> bool:
    from mpi4py import MPI

    return first.Compare(second) in (MPI.IDENT, MPI.CONGRUENT)
