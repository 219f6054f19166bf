"""A small simulation with a tuned in-situ hook, timed against the default settings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from insitu_tune.advection import advect
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.errors import AdvectionError
from insitu_tune.core.settings import ENGINE_KNOBS
from insitu_tune.core.workload import Workload
from insitu_tune.files.analytic import turbulence
from insitu_tune.files.loading import load_field
from insitu_tune.runtime.surrogate.oracle import Decision
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows.tuned_engine import TunedEngine

_SIZE = 48
_STEP_SIZE = 0.01  # half a cell at the top speed
_TIME_A_CYCLE = 0.02
# The hooks of a simulation take turns: coverage of the whole flow, and long lines from one spot.
_WORKLOADS = (
    Workload(20_000, 100, "whole", name="coverage"),
    Workload(2_000, 2_000, "region", name="long lines"),
    Workload(5_000, 1_000, "whole", name="mixing"),
    Workload(10_000, 500, "region", name="plume"),
)


class DemoCycle(NamedTuple):
    """One cycle. The times are the slowest rank's. Only rank 0 has the `decision`."""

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
    with Tuner(comm=comm, log=log, knobs=ENGINE_KNOBS, kernel="cpu") as tuner:
        engine = TunedEngine(tuner, flow_field=field.name)
        engine.warm_up(field.domain, _STEP_SIZE)
        for cycle in range(cycles):
            for block in field.blocks:  # the domain sees the new values
                x, y, z = np.meshgrid(*block.coords or [], indexing="ij", sparse=True)
                block.velocity[...] = np.stack(turbulence(x, y, z, cycle * _TIME_A_CYCLE), -1)
            repeat, index = divmod(cycle, len(_WORKLOADS))
            workload = _WORKLOADS[index]
            seeds = field.seeds(workload.particles, workload.seeding, seed=cycle)
            tuned = partial(engine.advect, seeding=workload.seeding, name=workload.name)

            seconds, results = {}, []
            for call in (tuned, advect) if (repeat + index) % 2 else (advect, tuned):
                comm.Barrier()
                started = perf_counter()
                results.append(call(field.domain, seeds, workload.steps, _STEP_SIZE))
                seconds[call] = max(comm.allgather(perf_counter() - started))
            a, b = (result.gather() for result in results)
            if not comm.bcast(a is None or b is None or np.array_equal(a.positions, b.positions)):
                raise AdvectionError("tuning changed the answer; please report this")
            yield DemoCycle(workload, tuner.decision, seconds[tuned], seconds[advect])
