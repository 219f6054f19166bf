"""A small simulation with a tuned in-situ hook, timed against the default settings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from insitu_tune.advection import Result, Seeds, advect
from insitu_tune.core.errors import AdvectionError
from insitu_tune.core.settings import ENGINE_KNOBS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files.analytic import built_in_field
from insitu_tune.files.loading import LoadedField, load_field, own_windows
from insitu_tune.runtime.surrogate.oracle import Decision
from insitu_tune.runtime.tuner import Tuner

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_SIZE = 48
_STEP_SIZE = 0.01  # half a cell at the top speed
_TIME_A_CYCLE = 0.02
# The hooks of a simulation take turns: coverage of the whole flow, and long lines from one spot.
_WORKLOADS = (
    Workload(20_000, 100, "whole", "turbulence", name="coverage"),
    Workload(2_000, 2_000, "region", "turbulence", name="long lines"),
    Workload(5_000, 1_000, "whole", "turbulence", name="mixing"),
    Workload(10_000, 500, "region", "turbulence", name="plume"),
)


class DemoCycle(NamedTuple):
    """One cycle. Times are the slowest rank's; `decision` is rank 0's alone."""

    workload: Workload
    decision: Decision | None
    tuned_seconds: float
    default_seconds: float


def run_demo(log: Path, cycles: int, comm: Intracomm) -> Iterator[DemoCycle]:
    """Yield each cycle as it ends. Collective.

    Each cycle advects twice, tuned and not, in an order that alternates, and checks
    that both give the same particles. The tuned time includes the tuner's own.
    """
    field = load_field(f"turbulence:{_SIZE}", comm=comm)
    windows = own_windows(field.shape, None, comm.rank, comm.size)
    advect(field.domain, field.seeds(1_000), 100, _STEP_SIZE)  # warm up

    with Tuner(comm=comm, log=log, knobs=ENGINE_KNOBS, kernel="cpu") as tuner:
        for cycle in range(cycles):
            flow = built_in_field("turbulence", _SIZE, time=cycle * _TIME_A_CYCLE)
            for block, window in zip(field.blocks, windows, strict=True):
                block.velocity[...] = flow.read(window)  # the domain sees the new values
            turn, place = divmod(cycle, len(_WORKLOADS))
            workload = _WORKLOADS[place]
            seeds = field.seeds(workload.particles, workload.seeding, seed=cycle)
            workload = replace(workload, imbalance=seeds.imbalance(field.domain))

            order = (tuner, None) if (turn + place) % 2 else (None, tuner)
            runs = {which: _timed(field, seeds, workload, which) for which in order}
            (tuned_seconds, tuned), (default_seconds, default) = runs[tuner], runs[None]
            if not comm.bcast(_same_particles(tuned, default)):
                raise AdvectionError("tuning changed the answer; please report this")
            yield DemoCycle(workload, tuner.decision, tuned_seconds, default_seconds)


def _timed(
    field: LoadedField, seeds: Seeds, workload: Workload, tuner: Tuner | None
) -> tuple[float, Result]:
    def hook(*, settings: Settings) -> Result:
        result = advect(field.domain, seeds, workload.steps, _STEP_SIZE, settings=settings)
        if tuner:
            tuner.add_work(result.local_counters.steps)
        return result

    comm = field.domain.comm
    comm.Barrier()
    started = perf_counter()
    result = tuner.wrap(workload)(hook)() if tuner else hook(settings=Settings())
    return max(comm.allgather(perf_counter() - started)), result


def _same_particles(first: Result, second: Result) -> bool:
    a, b = first.gather(), second.gather()
    return a is None or b is None or np.array_equal(a.positions, b.positions)
