"""A small simulation with a tuned in-situ hook, timed against the default settings."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from insitu_tune.advection import Domain, Result, Seeds, advect
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.errors import AdvectionError
from insitu_tune.core.settings import ENGINE_KNOBS
from insitu_tune.core.workload import Workload
from insitu_tune.files.analytic import turbulence
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.runtime.surrogate.oracle import Decision
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows.tuned_engine import EngineOptions, TunedEngine, warm_up_kernel

_FIELD = "turbulence:48"
_STEP_SIZE = 0.01  # half a cell at the top speed
_TIME_A_CYCLE = 0.02
_THREADS = 1  # as in a job with a rank for each core, however many this machine has
# The hooks of a simulation take turns: coverage of the whole flow, and long lines from one spot.
_WORKLOADS = (
    Workload(20_000, 100, "whole", name="coverage"),
    Workload(2_000, 2_000, "region", name="long lines"),
    Workload(5_000, 1_000, "whole", name="mixing"),
    Workload(10_000, 500, "region", name="plume"),
)


class TimedCall(NamedTuple):
    """The slowest rank's time in one advection, and the mean of the time that a rank waited."""

    seconds: float
    idle_seconds: float


class DemoCycle(NamedTuple):
    """One cycle. Only rank 0 has the `decision`."""

    workload: Workload
    decision: Decision | None
    tuned: TimedCall
    default: TimedCall


def run_demo(log: Path, cycles: int, comm: Intracomm) -> Iterator[DemoCycle]:
    """Yield each cycle as it ends. Collective.

    Each cycle advects twice, tuned and not, in an order that alternates, and checks
    that both give the same particles. The tuned time includes the tuner's own.
    """
    field = load_field(_FIELD, comm=comm)
    # A domain remembers the load of its calls, which a tuned call must not learn from its twin.
    plain_domain = Domain(field.blocks, comm=comm)
    warm_up_kernel(plain_domain, EngineOptions(threads=_THREADS), _STEP_SIZE, unsteady=False)
    with Tuner(comm=comm, log=log, knobs=ENGINE_KNOBS, kernel="cpu") as tuner:
        engine = TunedEngine(tuner, flow_field=field.name, threads=_THREADS)
        engine.warm_up(field.domain, _STEP_SIZE)
        gc.collect()  # or what compiling left behind would be collected in some timed call

        def advect_tuned(cycle: int, workload: Workload, seeds: Seeds) -> Result:
            with tuner.whole_call() as notes:
                notes.simulation_cycle, notes.simulation_time = cycle, cycle * _TIME_A_CYCLE
                task = field.domain, seeds, workload.steps, _STEP_SIZE
                result: Result = engine.advect(*task, seeding=workload.seeding, name=workload.name)
            return result

        for cycle in range(cycles):
            _simulate(field, cycle)
            repeat, index = divmod(cycle, len(_WORKLOADS))
            workload = _WORKLOADS[index]
            seeds = field.seeds(workload.particles, workload.seeding, seed=cycle)
            steps = workload.steps
            default = partial(advect, plain_domain, seeds, steps, _STEP_SIZE, threads=_THREADS)
            tuned = partial(advect_tuned, cycle, workload, seeds)
            times, results = {}, {}
            for call in (tuned, default) if (repeat + index) % 2 else (default, tuned):
                results[call], times[call] = _timed(call, comm)
            a, b = results[tuned].gather(), results[default].gather()
            if not comm.bcast(a is None or b is None or np.array_equal(a.positions, b.positions)):
                raise AdvectionError("tuning changed the answer; please report this")
            yield DemoCycle(workload, tuner.decision, times[tuned], times[default])


def streamlines(cycle: int, comm: Intracomm) -> Result:
    """Trace a few lines from the seeding region through that cycle's flow. Collective."""
    field = load_field(_FIELD, comm=comm)
    _simulate(field, cycle)
    return advect(field.domain, field.seeds(150, "region"), 400, _STEP_SIZE, record_every=1)


def _simulate(field: LoadedField, cycle: int) -> None:
    """Overwrite this rank's blocks with the cycle's flow. Their domains see the new values."""
    for block in field.blocks:
        x, y, z = np.meshgrid(*block.coords or [], indexing="ij", sparse=True)
        block.velocity[...] = np.stack(turbulence(x, y, z, cycle * _TIME_A_CYCLE), -1)


def _timed(call: Callable[[], Result], comm: Intracomm) -> tuple[Result, TimedCall]:
    comm.Barrier()
    started = perf_counter()
    result = call()
    seconds = max(comm.allgather(perf_counter() - started))
    return result, TimedCall(seconds, result.counters.idle_seconds / comm.size)
