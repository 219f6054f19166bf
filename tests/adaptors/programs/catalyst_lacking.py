"""Drives ParaView's in-situ engine while rank 1 lacks a module. Usage: SCRIPT MODULE"""

import sys

from mpi4py import MPI
from paraview.modules.vtkPVInSitu import vtkInSituInitializationHelper as engine

script, lacking = sys.argv[1:]
if MPI.COMM_WORLD.rank == 1:
    sys.modules[lacking] = None
engine.Initialize(MPI.COMM_WORLD.py2f())
engine.AddPipeline(script)
for step in range(3):
    engine.ExecutePipelines(step, 0.0)
    MPI.COMM_WORLD.Barrier()
engine.Finalize()
print("the simulation ended", file=sys.__stdout__, flush=True)
