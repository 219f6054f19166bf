"""In-situ FTLE of the unsteady double gyre: mpiexec -n 2 python examples/double_gyre.py"""

import sys

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

try:
    from mpi4py import MPI
except (ImportError, RuntimeError):
    sys.exit("no MPI library was found: load your cluster's MPI module, or run: pip install mpich")

comm = MPI.COMM_WORLD

# Each rank simulates a strip of the box, and overwrites its arrays in every cycle.
x, y = np.array_split(np.linspace(0, 2, 257), comm.size)[comm.rank], np.linspace(0, 1, 129)
velocity = np.empty((len(x), len(y), 2))


def simulate(time: float) -> None:
    sway = 0.25 * np.sin(2 * np.pi * time / 10)
    f, slope = sway * x**2 + (1 - 2 * sway) * x, 2 * sway * x + 1 - 2 * sway
    velocity[..., 0] = -0.1 * np.pi * np.outer(np.sin(np.pi * f), np.cos(np.pi * y))
    velocity[..., 1] = 0.1 * np.pi * np.outer(np.cos(np.pi * f) * slope, np.sin(np.pi * y))


with AdvectionHook(
    compute="ftle",
    lattice=(500, 250),
    window=30,  # cycles over which each exponent is accumulated
    step_size=0.05,
    output="ftle.pvd",
    plot="ftle.png",
) as hook:
    for cycle in range(31):
        simulate(time := 0.5 * cycle)
        if (found := hook(Block(velocity, coords=(x, y)), cycle, time)) and comm.rank == 0:
            print(f"cycle {cycle}: {found.local.description}")
