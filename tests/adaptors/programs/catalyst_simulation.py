"""A simulation for `pvbatch --sym`: it hands each rank's half of a flow to a Catalyst script."""

import sys

from paraview.catalyst import bridge
from vtkmodules.vtkParallelCore import vtkMultiProcessController

from tests.support import host_cells
from tests.support.meshes import vtk_grid

bridge.initialize()
bridge.add_pipeline(sys.argv[1], 2)
rank = vtkMultiProcessController.GetGlobalController().GetLocalProcessId()
for cycle in range(5):
    grid = vtk_grid(rank, on_cells=cycle == 2, ghosts=cycle // 4)
    bridge.coprocess(0.1 * cycle, cycle, grid, name="grid", wholeExtent=(-1, 17, 0, 8, 0, 8))
others = (
    host_cells.vtk_unstructured(rank, "mixed"),
    host_cells.vtk_structured(rank),
    host_cells.vtk_amr(host_cells.PATCHES[rank::2]),
)
for cycle, mesh in zip((6, 8, 10), others, strict=True):
    bridge.coprocess(0.1 * cycle, cycle, mesh, name="grid", wholeExtent=(0, 4, 0, 4, 0, 3))
bridge.finalize()
