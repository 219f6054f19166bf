"""In-situ advection in pylbm's lid-driven cavity: mpiexec -n 2 python -m mpi4py examples/cavity.py

It needs `pip install pylbm`. The lines marked `in situ` are all that insitu-tune adds.
"""

import sys
from pathlib import Path
from typing import Any

from insitu_tune.advection import Block  # in situ
from insitu_tune.hooks import AdvectionHook  # in situ

try:
    import pylbm  # which loads MPI
    import sympy
except (ImportError, RuntimeError) as error:
    cause = str(error).splitlines()[0]
    sys.exit(f"{cause}; run: pip install pylbm, and if there is no MPI library: pip install mpich")

CELLS, LID_SPEED, VISCOSITY = 16, 0.1, 0.02  # the last two in lattice units
X, Y, Z, rho, qx, qy, qz = sympy.symbols("X Y Z rho qx qy qz")

# D3Q15 with one relaxation time: each moment relaxes to that of the usual equilibrium.
moments = [sympy.Integer(1), X, Y, Z, X**2, Y**2, Z**2, X * Y, Y * Z, Z * X]
moments += [X * Y**2, Y * Z**2, Z * X**2, X * Y * Z, X**2 * Y**2]
square = qx**2 + qy**2 + qz**2
equilibrium = [rho, qx, qy, qz, *(rho / 3 + q**2 for q in (qx, qy, qz)), qx * qy, qy * qz, qz * qx]
equilibrium += [qx / 3, qy / 3, qz / 3, 0, rho / 9 + square / 3]


def lid(f: Any, m: Any, x: Any, y: Any, z: Any) -> None:
    m[rho], m[qx], m[qy], m[qz] = 1, LID_SPEED, 0, 0


walls = {0: pylbm.bc.BounceBack}
scheme = {
    "velocities": [*range(7), *range(19, 27)],
    "conserved_moments": [rho, qx, qy, qz],
    "polynomials": moments,
    "equilibrium": equilibrium,
    "relaxation_parameters": [0] * 4 + [1 / (0.5 + 3 * VISCOSITY)] * 11,
}
flow = pylbm.Simulation(
    {
        "box": {"x": [0, 1], "y": [0, 1], "z": [0, 1], "label": [0, 0, 0, 0, 0, 1]},
        "space_step": 1 / CELLS,
        "scheme_velocity": 1,
        "schemes": [scheme],
        "init": {rho: 1, qx: 0, qy: 0, qz: 0},
        "boundary_conditions": {0: {"method": walls}, 1: {"method": walls, "value": lid}},
        "generator": "numpy",
    }
)

with AdvectionHook(Path(__file__).with_name("cavity.toml"), output="ends.csv") as hook:  # in situ
    while flow.nt < 300:
        flow.one_time_step()
        velocity = tuple(flow.m[q] / flow.m[rho] for q in (qx, qy, qz))  # in situ
        grid = flow.domain
        hook(Block(velocity, coords=(grid.x, grid.y, grid.z)), flow.nt)  # in situ
    if summary := hook.tuner.summary():
        print(summary)
