"""Tune your own advection function: mpiexec -n 2 python -m mpi4py examples/own_advection.py"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune import Settings, Tuner, Workload

try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit("no MPI library was found: load your cluster's MPI module, or run: pip install mpich")

STEPS = 100
seeds = np.random.default_rng(MPI.COMM_WORLD.rank).uniform(-1, 1, (10_000, 2))
workload = Workload(particles=len(seeds) * MPI.COMM_WORLD.size, steps=STEPS)
# What this code can vary.
knobs: dict[str, list[Any]] = {"batch_size": [None, 5, 20], "layout": ["C", "F"]}

with Tuner(model=None, knobs=knobs, log="cycles.jsonl") as tuner:

    @tuner.wrap(workload)
    def advect(points: NDArray[np.float64], *, settings: Settings) -> NDArray[np.float64]:
        """Spiral outward. After each batch of steps, drop the particles that have left."""
        batch = settings.batch_size or STEPS
        for first in range(0, STEPS, batch):
            points = np.array(points, order="F" if settings.extra["layout"] == "F" else "C")
            x, y = points.T
            for _ in range(min(batch, STEPS - first)):
                x[:], y[:] = 1.02 * x - 0.05 * y, 1.02 * y + 0.05 * x
            points = points[np.hypot(x, y) < 1]
        return points

    left = {len(advect(seeds)) for cycle in range(100)}
    if summary := tuner.summary():
        print(f"{left} particles stayed inside, whatever the settings. {summary}")
