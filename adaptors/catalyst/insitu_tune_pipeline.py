# script-version: 2.0
"""A ParaView Catalyst script: tuned advection through one channel's mesh.

Its arguments are --config FILE and --channel NAME. Without them it reads INSITU_TUNE_CONFIG and
INSITU_TUNE_CHANNEL, and without those it takes insitu-tune.toml and "grid".
"""

import argparse
import os
from typing import Any

from paraview import catalyst
from paraview.catalyst.detail import IsInsitu, IsInsituInput
from paraview.simple import TrivialProducer
from vtkmodules.vtkParallelCore import vtkMultiProcessController

from insitu_tune import InputError
from insitu_tune.hooks import AdvectionHook
from insitu_tune.hooks.hosted import default_config, serial_comm

_parser = argparse.ArgumentParser(exit_on_error=False)
_parser.add_argument("--config", default=default_config())
_parser.add_argument("--channel", default=os.environ.get("INSITU_TUNE_CHANNEL", "grid"))
_arguments, _ = _parser.parse_known_args(catalyst.get_args())

if IsInsitu() and not IsInsituInput(_arguments.channel):
    raise InputError(f"the simulation has no channel {_arguments.channel!r}; give --channel")
producer = TrivialProducer(registrationName=_arguments.channel)
options = catalyst.Options()
_hooks: list[AdvectionHook] = []


def _communicator() -> Any:
    """The ranks that the simulation gave to Catalyst, which need not be the world."""
    controller = vtkMultiProcessController.GetGlobalController()
    if controller is None or not controller.IsA("vtkMPIController"):
        return serial_comm("ParaView")
    from vtkmodules.vtkParallelMPI4Py import vtkMPI4PyCommunicator

    return vtkMPI4PyCommunicator.ConvertToPython(controller.GetCommunicator())


def catalyst_initialize() -> None:
    _hooks.append(AdvectionHook(_arguments.config, comm=_communicator()))


def catalyst_execute(info: Any) -> None:
    for hook in _hooks:  # none, if setting up failed and ParaView carried on
        producer.UpdatePipeline(info.time)
        hook(producer.GetClientSideObject().GetOutputDataObject(0), info.cycle)


def catalyst_finalize() -> None:
    while _hooks:
        _hooks.pop().close()
