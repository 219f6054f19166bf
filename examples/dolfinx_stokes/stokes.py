"""In-situ advection in dolfinx: mpiexec -n 2 python -m mpi4py examples/dolfinx_stokes/stokes.py

Stokes flow starts up in a cube whose lid slides. The lines marked `in situ` are all that
insitu-tune adds.
"""

import numpy as np
import ufl
from basix.ufl import element, mixed_element
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

from insitu_tune.advection import UnstructuredBlock  # in situ
from insitu_tune.hooks import AdvectionHook  # in situ

CELLS, TIME_STEP = 5, 0.01

cube = mesh.create_unit_cube(MPI.COMM_WORLD, CELLS, CELLS, CELLS)
taylor_hood = [element("P", "tetrahedron", 2, shape=(3,)), element("P", "tetrahedron", 1)]
space = fem.functionspace(cube, mixed_element(taylor_hood))
flow = fem.Function(space)

# The lid moves along x, fastest in its middle. The other walls are at rest.
velocities, _ = space.sub(0).collapse()
wall = fem.Function(velocities)
wall.interpolate(lambda x: np.outer([16, 0, 0], np.prod(x[:2] * (1 - x[:2]), 0) * (x[2] > 0.99)))
cube.topology.create_connectivity(2, 3)
facets = mesh.exterior_facet_indices(cube.topology)
on_wall = fem.locate_dofs_topological((space.sub(0), velocities), 2, facets)

# Backward Euler. A small penalty fixes the pressure's constant.
(u, p), (v, q), (last_u, _) = ufl.TrialFunctions(space), ufl.TestFunctions(space), ufl.split(flow)
stokes = ufl.inner(ufl.grad(u), ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u) - 1e-8 * p * q
problem = LinearProblem(
    (ufl.dot(u, v) / TIME_STEP + stokes) * ufl.dx,
    ufl.dot(last_u, v) / TIME_STEP * ufl.dx,
    bcs=[fem.dirichletbc(wall, on_wall, space.sub(0))],
    u=flow,
    petsc_options_prefix="stokes_",
    petsc_options={"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps"},
)

# in situ: the block views a linear copy of the velocity. A rank's ghost cells come after its own.
linear = fem.Function(fem.functionspace(cube, ("P", 1, (3,))))
cells = linear.function_space.dofmap.list
block = UnstructuredBlock(
    linear.x.array.reshape(-1, 3),
    linear.function_space.tabulate_dof_coordinates(),
    {"tetra": cells},
    ghost_cells=np.arange(len(cells)) >= cube.topology.index_map(3).size_local,
)

seeds = np.random.default_rng(0).uniform(0.1, 0.9, (1000, 3))  # in situ
with AdvectionHook(seeds=seeds, steps=100, step_size=0.02, output="ends.csv") as hook:  # in situ
    for cycle in range(1, 5):
        problem.solve()
        linear.interpolate(flow.sub(0))  # in situ
        linear.x.scatter_forward()  # in situ
        hook(block, cycle, cycle * TIME_STEP)  # in situ
    if summary := hook.tuner.summary():
        print(summary)

del problem  # freeing it is collective, so it must not be left to each rank's garbage collector
