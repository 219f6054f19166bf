# script-version: 2.0
"""A ParaView Catalyst script: tuned advection through one channel's mesh.

Its arguments are --config FILE and --channel NAME. Without them it reads INSITU_TUNE_CONFIG and
INSITU_TUNE_CHANNEL, and without those it takes insitu-tune.toml and "grid".
"""

import argparse
import logging
import os
from typing import Any

from paraview import catalyst
from paraview.catalyst.detail import IsInsituInput
from paraview.simple import TrivialProducer
from vtkmodules.vtkParallelCore import vtkMultiProcessController

from insitu_tune import InputError
from insitu_tune.core.collective import extremes
from insitu_tune.hooks import AdvectionHook
from insitu_tune.hooks.hosted import default_config, serial_comm


class _Channel:
    """ParaView knows of a channel only on the ranks that pass it, and only once they have."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._producer: Any = None
        self._stamp = -1
        self._connect()  # the older bridge feeds only the producers that the import made

    def was_passed(self) -> bool:
        """Whether it is new since the last call. If not, it may point at freed memory."""
        self._connect()
        if self._producer is None:
            return False
        before, self._stamp = self._stamp, self._producer.GetClientSideObject().GetMTime()
        return bool(before != self._stamp)

    def read(self, info: Any) -> tuple[Any, int, float]:
        """Return the mesh, the cycle and the time. Collective."""
        self._producer.UpdatePipeline(info.time)
        source = self._producer.GetClientSideObject()
        mesh, self._stamp = source.GetOutputDataObject(0), source.GetMTime()
        # A channel may have its own state, which ParaView gives only as field data.
        find = mesh.GetFieldData().GetAbstractArray
        if all(find(name) for name in ("channel", "cycle", "time")):
            return mesh, int(find("cycle").GetTuple1(0)), find("time").GetTuple1(0)
        return mesh, info.cycle, info.time

    def _connect(self) -> None:
        if self._producer is None and IsInsituInput(self.name):
            self._producer = TrivialProducer(registrationName=self.name)


class _Pipeline:
    def __init__(self, config: str) -> None:
        self._comm = _communicator()
        self._has_run = self._has_warned = False
        self.hook = AdvectionHook(config, comm=self._comm)

    def execute(self, info: Any) -> None:
        (passed,) = extremes(self._comm, int(_channel.was_passed()))
        if passed == (1, 1):
            self._has_run = True
            self.hook(*_channel.read(info))
        elif passed == (0, 1):  # reading it can be collective inside ParaView
            self._warn(info, "is missing on some ranks; pass an empty mesh there")
        elif not self._has_run:
            self._warn(info, "is not among the simulation's; name another with --channel")

    def _warn(self, info: Any, trouble: str) -> None:
        if self._comm.rank == 0 and not self._has_warned:
            self._has_warned = True
            text = "insitu-tune: warning: cycle %d is skipped, as the channel %r %s"
            logging.getLogger("insitu_tune").warning(text, info.cycle, _channel.name, trouble)


def _communicator() -> Any:
    """The ranks that the simulation gave to Catalyst, which need not be the world."""
    controller = vtkMultiProcessController.GetGlobalController()
    if controller is None or not controller.IsA("vtkMPIController"):
        return serial_comm("ParaView")
    from vtkmodules.vtkParallelMPI4Py import vtkMPI4PyCommunicator

    if (comm := vtkMPI4PyCommunicator.ConvertToPython(controller.GetCommunicator())) is None:
        raise InputError("ParaView cannot use this mpi4py; keep the one that it was built with")
    return comm


_parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)  # an exit ends the job
_parser.add_argument("--config", default=default_config())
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
