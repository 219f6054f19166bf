"""Tuned advection in a simulation: mpiexec -n 2 python -m mpi4py examples/tuned_hook.py"""

import sys

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit("no MPI library was found: load your cluster's MPI module, or run: pip install mpich")

comm = MPI.COMM_WORLD

# The simulation: each rank holds a slab of a channel that is periodic along x.
velocity = np.zeros((32, 32, 32, 3))
block = Block(velocity, origin=(comm.rank, 0, 0), spacing=1 / 32)

with AdvectionHook(
    particles=5_000,
    seeding="region",
    steps=500,
    step_size=0.01,
    period=(comm.size, None, None),
    log="cycles.jsonl",
) as hook:
    for cycle in range(5):
        velocity[..., 0] = (1 + cycle / 10) * np.sin(np.linspace(0, np.pi, 32))[:, None]
        ends = hook(block, cycle).gather()
        if chosen := hook.tuner.decision:  # on rank 0
            print(f"cycle {cycle}: {chosen.settings}; mean x is {ends.positions[:, 0].mean():.3f}")
