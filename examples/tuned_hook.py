"""Tune a simulation's in-situ advection: mpiexec -n 2 python -m mpi4py examples/tuned_hook.py"""

import sys

import numpy as np

from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload
from insitu_tune.advection import Block, Domain, Seeds, advect

try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit("no MPI library was found: load your cluster's MPI module, or run: pip install mpich")

comm = MPI.COMM_WORLD

# The simulation: each rank holds a slab of a channel that is periodic along x.
velocity = np.zeros((32, 32, 32, 3))
block = Block(velocity, origin=(comm.rank, 0, 0), spacing=1 / 32)
domain = Domain([block], comm=comm, period=(comm.size, None, None))
seeds = Seeds.region(domain, 5_000)

with Tuner(comm=comm, knobs=ENGINE_KNOBS, log="cycles.jsonl") as tuner:

    @tuner.wrap(Workload(particles=5_000, steps=500, seeding="region"))
    def on_cycle(cycle: int, *, settings: Settings) -> None:
        result = advect(domain, seeds, steps=500, step_size=0.01, settings=settings)
        tuner.add_work(result.local_counters.steps)
        if (particles := result.gather()) is not None:
            print(f"cycle {cycle}: {settings}; mean x is {particles.positions[:, 0].mean():.3f}")

    for cycle in range(5):
        velocity[..., 0] = (1 + cycle / 10) * np.sin(np.linspace(0, np.pi, 32))[:, None]
        on_cycle(cycle)
