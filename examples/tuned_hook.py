"""Tune a simulation's in-situ advection: mpiexec -n 2 python -m mpi4py examples/tuned_hook.py"""

import sys

import numpy as np

from insitu_tune import ENGINE_KNOBS, Tuner
from insitu_tune.advection import Block, Domain, Seeds
from insitu_tune.workflows import TunedEngine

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
    engine = TunedEngine(tuner)
    for cycle in range(5):
        velocity[..., 0] = (1 + cycle / 10) * np.sin(np.linspace(0, np.pi, 32))[:, None]
        result = engine.advect(domain, seeds, steps=500, step_size=0.01, seeding="region")
        if (ends := result.gather()) is not None and (chosen := tuner.decision):
            print(f"cycle {cycle}: {chosen.settings}; mean x is {ends.positions[:, 0].mean():.3f}")
