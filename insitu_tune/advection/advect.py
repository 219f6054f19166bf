"""`advect`, the engine's main call, and `ftle`."""

import math
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

from numpy.typing import ArrayLike

from insitu_tune.advection.analysis.ftle import Ftle, FtleLattice, check_ftle
from insitu_tune.advection.analysis.path_recorder import PathRecorder
from insitu_tune.advection.analysis.walls import warn_of_long_steps
from insitu_tune.advection.call import AdvectionCall, check_time_limit
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.stops import Stop
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.particles import BYTES_A_POINT, Particles
from insitu_tune.advection.paths import Paths, spliced
from insitu_tune.advection.results import Result
from insitu_tune.advection.seeds import AnySeeds
from insitu_tune.core.collective import Intracomm, interrupt_ends_job, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.settings import Settings


@interrupt_ends_job
def advect(
    blocks: Domain | Iterable[AnyBlock],
    seeds: AnySeeds,
    steps: int,
    step_size: float,
    *,
    settings: Settings | None = None,
    kernel: str = "cpu",
    comm: Intracomm | None = None,
    time_limit: float | None = None,
    record_every: int | None = None,
    direction: str | None = None,
    until: Domain | Iterable[AnyBlock] | None = None,
    interval: float | None = None,
    threads: int | None = None,
    courant: float | None = None,
    sample: Sequence[str] | None = None,
    stop: Sequence[Stop | str] | None = None,
) -> Result:
    """Advect seeds through a vector field with classic RK4. Collective.

    If the call fails on any rank, it raises on every rank.

    Args:
        blocks: This rank's blocks, or a `Domain` made from them.
        seeds: An `(n, 3)` array, the same on all ranks or None on all but rank 0, whose
            rows are the ids; or each rank's own, as `Seeds` or an earlier `result.local`.
        steps: The most steps that a particle takes.
        step_size: The time a step; negative runs backward.
        settings: How to run. Default: `Settings()`.
        kernel: What takes the steps: "cpu", "cuda" or "viskores".
        comm: The ranks that take part. Default: the domain's, or the world.
        time_limit: Seconds after which to give up with `TimeLimitError`.
        record_every: Record paths: the seed, every so many steps, and the end.
        direction: "forward", "backward" or "both". Default: by the sign of `step_size`.
        until: A second time level on the same grid, for pathlines. The field starts as
            `blocks` and turns linearly into this.
        interval: The time between the two levels. Default: the time of all the steps.
        threads: The most that the cpu kernel uses on this rank. Default: this rank's fair share
            of the cores that it may run on.
        courant: Split each step so that no part of it moves further than this, in cells.
        sample: The blocks' scalars, or "speed", to give at the end points and along paths.
        stop: Each `Plane` and `Threshold` that ends a particle, with the status "stopped".
    """
    started = perf_counter()
    domain = as_domain(blocks, comm)

    def check() -> IntegrationParameters:
        if comm is not None and not _same_ranks(or_world(comm), domain.comm):
            raise InputError("comm is not the communicator that the domain was made on")
        check_time_limit(time_limit)
        unsteady = until is not None
        return (
            IntegrationParameters.checked(
                steps, step_size, record_every, direction, unsteady, interval
            )
            .split_by(courant)
            .watching(sample, stop, domain.coordinates)
        )

    call = AdvectionCall(domain, seeds, check, settings, kernel, until, threads)
    parameters, deadline = call.parameters, started + float(time_limit or math.inf)
    ended, counters, paths = _one_way(call, parameters, deadline)
    duration, backward = parameters.steps * parameters.step_size, None
    if parameters.both_ways:
        reverse = parameters._replace(step_size=-parameters.step_size)
        other_ends, other_counters, other_paths = _one_way(call, reverse, deadline)
        backward = Result(
            other_ends, other_counters, domain.channel, duration=-duration, domain=domain
        )
        counters += other_counters
        if paths is not None and other_paths is not None:
            size = (len(paths.times) + len(other_paths.times)) * BYTES_A_POINT
            check_all_fit(domain.comm, size, "joining the two directions' paths")
            with together(domain.channel):
                paths = spliced(other_paths, paths)
    result = Result(
        ended,
        counters,
        domain.channel,
        duration=duration,
        frozen=until is None,
        paths=paths,
        backward=backward,
        domain=domain,
    )
    warn_of_long_steps(call.levels, parameters, result.counters.steps)
    return result


def ftle(
    blocks: Domain | Iterable[AnyBlock],
    shape: Sequence[int] | None,
    steps: int,
    step_size: float,
    *,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    comm: Intracomm | None = None,
    **options: Any,
) -> Ftle:
    """Seed a `FtleLattice`, `advect` it with `options`, and return the exponent. Collective."""
    domain = as_domain(blocks, comm)
    with together(domain.channel):
        check_ftle(steps, options.get("direction"))
    lattice = FtleLattice(domain, shape, low, high)
    return lattice.ftle(advect(domain, lattice.seeds, steps, step_size, comm=comm, **options))


def _one_way(
    call: AdvectionCall, parameters: IntegrationParameters, deadline: float
) -> tuple[Particles, Counters, Paths | None]:
    recorder = PathRecorder(call.levels[0].comm, parameters.record_every)
    ended, counters = call.run(parameters, recorder, deadline)
    if not recorder.every:
        return ended, counters, None
    paths = recorder.assemble(ended)
    paths.times[:] *= parameters.step_size
    return ended, counters, paths


def _same_ranks(first: Intracomm, second: Intracomm) -> bool:
    from mpi4py import MPI

    return first.Compare(second) in (MPI.IDENT, MPI.CONGRUENT)
