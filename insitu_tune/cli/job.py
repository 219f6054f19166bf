"""Start a command's ranks, and end them together."""

import io
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from insitu_tune.cli import signals
from insitu_tune.cli.console import pass_terminal_on
from insitu_tune.cli.launch import Resources, command_line, exec_launcher
from insitu_tune.core.collective import Intracomm, or_world
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.core.launcher_env import job_comm, launched

_STARTED_BY_US = "INSITU_TUNE_STARTED_RANKS"
_WAIT_FOR_ALL = 20.0  # seconds that a failed rank waits for the others to fail too
_SHORT_WAIT = 2.0  # the same, for a failure that the others are not expected to have
_HEAD_START = 10.0  # seconds for the reporting process to print, where MPI cannot wait for it


def join(ranks: int | None, default: int = 1) -> Intracomm:
    """Return the world. If its ranks are yet to be started, run this command under mpiexec."""
    if not _launched() and (ranks or default) > 1:
        _become_launcher(ranks or default)
    world = job_comm(None)
    expected = int(os.environ.get(_STARTED_BY_US, ranks or world.size))
    if world.size != expected:
        raise InputError(
            f"{expected} ranks were asked for, but MPI sees {world.size}: "
            + (
                "mpiexec does not belong to the MPI library that mpi4py loaded"
                if _STARTED_BY_US in os.environ
                else "under a launcher, leave out --ranks"
            )
        )
    return world


def join_or_stay_alone(ranks: int | None, command: str | None) -> Intracomm | None:
    """As `join`; but to time a command, which starts its own ranks, return None."""
    if command is None:
        return join(ranks)
    stay_alone("with --command, put the launcher in the template, not before insitu-tune")
    signals.end_by_exception()
    return None


def stay_alone(refusal: str) -> None:
    """Refuse to run as one of several ranks."""
    if (launch := launched()) and launch.several:
        raise InputError(refusal)


def print_once() -> None:
    """Under a launcher, leave standard output to rank 0, without starting MPI."""
    if (launch := launched()) and launch.rank > 0:
        sys.stdout = io.StringIO()


def fail(message: str, status: int, parallel: bool, shared: bool = True) -> NoReturn:
    """Print `message` once for the job, and exit. A `shared` failure is due on every rank."""
    _flush()
    world = None
    if parallel and (_launched() or _running_world()):
        with suppress(InsituTuneError):
            world = or_world(None)
    if (
        (world.size == 1 if world else parallel)
        and (launch := launched())
        and not launch.is_reporter
    ):
        time.sleep(_HEAD_START)  # a launcher may end the job as soon as one process exits
        sys.exit(status)
    alone = world is not None and not _all_arrive(world, _WAIT_FOR_ALL if shared else _SHORT_WAIT)
    if world is None or alone or world.rank == 0:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
    if alone:
        abort(status)
    if world is not None:
        world.Barrier()  # a launcher may end the job as soon as one rank exits
    sys.exit(status)


def abort(status: int) -> NoReturn:
    """Exit, and abort any ranks that would otherwise wait for this one."""
    _flush()
    if (world := _running_world()) and world.size > 1:
        world.Abort(status)
    sys.exit(status)


def _flush() -> None:
    """Flush, and discard what a full disk refuses, or Python would try again as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _launched() -> bool:
    return launched() is not None or _STARTED_BY_US in os.environ


def _running_world() -> Intracomm | None:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _all_arrive(world: Intracomm, seconds: float) -> bool:
    """Whether every rank has failed too, as it has on bad input."""
    deadline = time.monotonic() + seconds
    request = world.Ibarrier()
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _become_launcher(ranks: int) -> NoReturn:
    if not find_spec("numba"):
        import_module("insitu_tune.advection")  # to name the missing extra, whatever mpiexec does
    os.environ[_STARTED_BY_US] = str(ranks)
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    # Open MPI would bind each of two ranks to one core, and leave its threads no other.
    os.environ.setdefault("OMPI_MCA_hwloc_base_binding_policy", "none")
    os.environ.setdefault("PRTE_MCA_hwloc_default_binding_policy", "none")
    pass_terminal_on()
    program = [sys.executable, "-P", "-m", "insitu_tune", *sys.argv[1:]]
    exec_launcher(command_line("mpiexec", Resources(ranks), program))
