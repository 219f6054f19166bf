# script-version: 2.0
"""A ParaView Catalyst script: tuned advection through one channel's mesh.

Its arguments are --config FILE and --channel NAME. Without them it reads INSITU_TUNE_CONFIG and
INSITU_TUNE_CHANNEL, and without those it takes insitu-tune.toml and "grid".

After an error ParaView stops running the script on that rank. So a failure to set up is raised
on every rank, and a cycle that fails is only a warning. Our package is imported late, since a rank
may lack it.
"""

import argparse
import logging
import os
from typing import Any

from paraview import catalyst
from paraview.catalyst.detail import IsInsituInput
from paraview.simple import TrivialProducer
from vtkmodules.vtkCommonCore import vtkIntArray
from vtkmodules.vtkParallelCore import vtkCommunicator, vtkMultiProcessController


class _Channel:
    """ParaView knows of a channel only on the ranks that pass it, and only once they have."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._producer: Any = None
        self._stamp = -1
        self._connect()  # the older bridge feeds only the producers that the import made

    def was_passed(self) -> bool:
        """Whether the mesh is new since the last call. An old one may point at freed memory."""
        self._connect()
        if self._producer is None:
            return False
        before, self._stamp = self._stamp, self._producer.GetClientSideObject().GetMTime()
        return bool(before != self._stamp)

    def read(self, info: Any) -> tuple[Any, Any, float]:
        """Return the mesh, the cycle and the time. Collective."""
        self._producer.UpdatePipeline(info.time)
        source = self._producer.GetClientSideObject()
        mesh, self._stamp = source.GetOutputDataObject(0), source.GetMTime()
        # A channel may have its own state, which ParaView gives only as field data.
        state = mesh.GetFieldData()
        cycle, time = map(state.GetArray, ("cycle", "time"))
        if state.HasArray("channel") and cycle is not None and time is not None:
            return mesh, cycle.GetTuple1(0), time.GetTuple1(0)  # the hook checks them
        return mesh, info.cycle, info.time

    def _connect(self) -> None:
        if self._producer is None and IsInsituInput(self.name):
            self._producer = TrivialProducer(registrationName=self.name)


class _Pipeline:
    def __init__(self, config: str | None) -> None:
        self._comm = _import_together()
        from insitu_tune.hooks import AdvectionHook
        from insitu_tune.hooks.hosted import default_config

        self._has_run = self._has_warned = False
        self.hook = AdvectionHook(config or default_config(), comm=self._comm)

    def execute(self, info: Any) -> None:
        from insitu_tune.core.collective import extremes

        (passed,) = extremes(self._comm, int(_channel.was_passed()))
        if passed == (1, 1):
            self._has_run = True
            self.hook.call_or_skip(*_channel.read(info))
        elif passed == (0, 1):  # reading it can be collective inside ParaView
            self._warn(info, "is missing on some ranks; pass an empty mesh there")
        elif not self._has_run:
            self._warn(info, "is not among the simulation's; name another with --channel")

    def _warn(self, info: Any, trouble: str) -> None:
        if self._comm.rank == 0 and not self._has_warned:
            self._has_warned = True
            text = "insitu-tune: warning: cycle %d is skipped, as the channel %r %s"
            logging.getLogger("insitu_tune").warning(text, info.cycle, _channel.name, trouble)


def _import_together() -> Any:
    """Return the communicator, or raise on every rank. The ranks agree through ParaView's MPI."""
    controller = vtkMultiProcessController.GetGlobalController()
    if controller is None or controller.GetNumberOfProcesses() == 1:
        return _communicator(controller)
    rank, size = controller.GetLocalProcessId(), controller.GetNumberOfProcesses()
    comm = failure = None
    try:
        comm = _communicator(controller)
    except Exception as error:
        failure = error
    own, lowest = vtkIntArray(), vtkIntArray()
    own.InsertNextValue(rank if failure else size)
    controller.AllReduce(own, lowest, vtkCommunicator.MIN_OP)
    if (first := lowest.GetValue(0)) < size:
        raise failure or ImportError(f"rank {first} cannot import insitu-tune, and prints why")
    return comm


def _communicator(controller: Any) -> Any:
    """The ranks that the simulation gave to Catalyst, which need not be the world."""
    from insitu_tune import InputError
    from insitu_tune.hooks.hosted import serial_comm

    if controller is None or not controller.IsA("vtkMPIController"):
        return serial_comm("ParaView")
    from vtkmodules.vtkParallelMPI4Py import vtkMPI4PyCommunicator

    if (comm := vtkMPI4PyCommunicator.ConvertToPython(controller.GetCommunicator())) is None:
        raise InputError("ParaView cannot use this mpi4py; keep the one that it was built with")
    return comm


_parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)  # an exit ends the job
_parser.add_argument("--config")
_parser.add_argument("--channel", default=os.environ.get("INSITU_TUNE_CHANNEL") or "grid")
_arguments, _ = _parser.parse_known_args(catalyst.get_args())
_channel = _Channel(_arguments.channel)
_pipelines: list[_Pipeline] = []  # none, if setting up failed and ParaView carried on
options = catalyst.Options()


def catalyst_initialize() -> None:
    _pipelines.append(_Pipeline(_arguments.config))


def catalyst_execute(info: Any) -> None:
    for pipeline in _pipelines:
        pipeline.execute(info)


def catalyst_finalize() -> None:
    while _pipelines:
        _pipelines.pop().hook.close()
