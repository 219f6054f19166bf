"""Drives ParaView's in-situ engine as libcatalyst-paraview does, on all ranks but the first.

Usage: SCRIPT ARGUMENT...   Debian's ParaView has no Conduit source, so a trivial producer holds
what that would give: a partition for each topology, and the channel's state as field data.
"""

import sys

from mpi4py import MPI
from paraview.modules.vtkPVInSitu import vtkInSituInitializationHelper as engine
from paraview.modules.vtkRemotingServerManager import vtkSMProxyManager
from vtkmodules import vtkCommonCore, vtkCommonDataModel

from insitu_tune.hooks import AdvectionHook
from tests.support.host_cells import vtk_unstructured
from tests.support.meshes import vtk_grid

CHANNEL = "fluid"


def channel_data(half, cycle):
    data, boundary = vtkCommonDataModel.vtkPartitionedDataSet(), vtkCommonDataModel.vtkPolyData()
    boundary.SetPoints(vtkCommonCore.vtkPoints())
    boundary.GetPoints().InsertNextPoint(0, 0, 0)
    data.SetPartition(0, grid := vtk_unstructured(half, "mixed") if cycle == 80 else vtk_grid(half))
    if cycle == 60 and half:
        grid.GetPointData().RemoveArray("velocity")
    data.SetPartition(1, boundary)
    for name, array, value in (
        ("channel", vtkCommonCore.vtkStringArray(), CHANNEL),
        ("cycle", vtkCommonCore.vtkIntArray(), -1 if cycle == 70 and half else cycle),
        ("time", vtkCommonCore.vtkDoubleArray(), cycle / 4),
    ):
        array.SetName(name)
        array.InsertNextValue(value)
        data.GetFieldData().AddArray(array)
    return data


def publish(data):
    if engine.GetProducer(CHANNEL) is None:
        proxies = vtkSMProxyManager.GetProxyManager().GetActiveSessionProxyManager()
        engine.SetProducer(CHANNEL, proxies.NewProxy("sources", "TrivialProducer"))
    engine.GetProducer(CHANNEL).GetClientSideObject().SetOutput(data)
    engine.MarkProducerModified(CHANNEL)


def noting(method, calls):
    def noted(hook, *arguments):
        calls.append(arguments[1:])
        return method(hook, *arguments)

    return noted


def simulate(comm):
    calls = []
    AdvectionHook.__call__ = noting(AdvectionHook.__call__, calls)
    AdvectionHook.close = noting(AdvectionHook.close, calls)
    engine.Initialize(comm.py2f())
    engine.AddPipeline(sys.argv[1]).SetArguments(sys.argv[2:])
    for step, ranks in enumerate([[0], [0, 1], [], [1], [0], *[[0, 1]] * 4]):
        if comm.rank in ranks:
            publish(channel_data(comm.rank, 10 * step))
        engine.ExecutePipelines(step, 0.0)
    engine.Finalize()
    assert calls[:3] + calls[4:] == [(10, 2.5), (50, 12.5), (60, 15), (80, 20), ()], calls


comm = MPI.COMM_WORLD.Split(0 if MPI.COMM_WORLD.rank else MPI.UNDEFINED)
if comm:
    simulate(comm)
