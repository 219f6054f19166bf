"""Tune your own advection function: mpiexec -n 2 python -m mpi4py examples/own_advection.py"""

import sys
from typing import Any

import numpy as np

from insitu_tune import Tuner, Workload

try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit("no MPI library was found: load your cluster's MPI module, or run: pip install mpich")

STEPS = 100


def advect(points: Any, batch_size: int, layout: Any) -> int:
    """Spiral outward, dropping the particles that have left after each batch. Count the rest."""
    for first in range(0, STEPS, batch_size):
        points = np.array(points, order=layout)
        x, y = points.T
        for _ in range(min(batch_size, STEPS - first)):
            x[:], y[:] = 1.02 * x - 0.05 * y, 1.02 * y + 0.05 * x
        points = points[np.hypot(x, y) < 1]
    return len(points)


comm = MPI.COMM_WORLD
seeds = np.random.default_rng(comm.rank).uniform(-1, 1, (10_000, 2))
workload = Workload(particles=len(seeds) * comm.size, steps=STEPS)
knobs: dict[str, list[Any]] = {"batch_size": [None, 5, 20], "layout": ["C", "F"]}
counts = set()

with Tuner(model=None, knobs=knobs, log="cycles.jsonl") as tuner:
    for _ in range(100):
        with tuner.cycle(workload) as settings:  # chooses the settings, and times the block
            counts.add(advect(seeds, settings.batch_size or STEPS, settings.extra["layout"]))

    if summary := tuner.summary():  # on rank 0
        print(f"{counts} particles stayed inside, whatever the settings.\n{summary}")
