"""What a launcher's environment says of this process."""

import os
import re
from typing import NamedTuple

from insitu_tune.core.collective import Intracomm, or_world
from insitu_tune.core.errors import InputError

_SAME_MPI = "use the launcher of that MPI, or point mpi4py at the launcher's with MPI4PY_LIBMPI"
_PMI = (
    "give srun the PMI that this MPI speaks, such as --mpi=pmi2 for MPICH or --mpi=pmix for "
    "Open MPI (`srun --mpi=list` shows the choices), or use mpi4py with the site's own MPI"
)
_SITE_MPI = "use mpi4py with the site's own MPI"
_SPECTRUM = "build mpi4py against Spectrum MPI"


class _Variables(NamedTuple):
    """The environment variables that a launcher sets, and the remedy if MPI ignores it."""

    launcher: str
    rank: str
    size: str
    remedy: str
    mark: str = ""  # the variable that identifies the launcher, if `size` does not


# Innermost first: an mpiexec may run inside Flux or Slurm, and Flux inside Slurm. Flux, Slurm and
# PALS set PMI's variables too, and on a Cray the first two set those of PALS.
_INNER = (
    _Variables("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", _SPECTRUM),
    _Variables("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _SAME_MPI),
    _Variables("Hydra, MPICH's mpiexec,", "PMI_RANK", "PMI_SIZE", _SAME_MPI, "MPI_LOCALRANKID"),
    _Variables("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", _SITE_MPI),
)
_SRUN = _Variables("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _PMI)
_PROTOCOLS = (
    _Variables("PALS", "PALS_RANKID", "PMI_SIZE", _SAME_MPI, "PALS_RANKID"),
    _Variables("a PMI launcher", "PMI_RANK", "PMI_SIZE", _SAME_MPI),
    _Variables("a PMIx launcher", "PMIX_RANK", "", _SAME_MPI, "PMIX_RANK"),
)
# How many ranks are on this node: Open MPI, Hydra, MVAPICH, jsrun, PALS and Cray's PMI.
_NODE_SIZES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "JSM_NAMESPACE_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
)


class LaunchedProcess(NamedTuple):
    """This process, as its launcher describes it."""

    launcher: str
    rank: int
    size: int | None  # not every launcher says
    remedy: str

    @property
    def several(self) -> bool:
        """Whether the launcher started more than one process."""
        return self.rank > 0 or (self.size or 1) > 1

    @property
    def is_reporter(self) -> bool:
        """Whether this is the one process to report for the job, if MPI cannot say."""
        return self.rank == 0 or (self.size is None and self.rank == 1)


def launched() -> LaunchedProcess | None:
    """Return None if no launcher started this process."""
    tasks = _number(_SRUN.size)  # Slurm's batch script is no step, and has none
    interactive = "SLURM_PTY_PORT" in os.environ and os.isatty(0)  # in the shell of `srun --pty`
    if interactive and tasks == 1:
        outer: tuple[_Variables, ...] = ()  # any PMI is that of the shell
    else:
        outer = _PROTOCOLS if interactive or (tasks or 1) == 1 else (_SRUN,)
    for names in (*_INNER, *outer):
        if _number(names.mark or names.size) is not None:
            rank, size = _number(names.rank), _number(names.size)
            return LaunchedProcess(names.launcher, rank or 0, size, names.remedy)
    return None


def ranks_on_node() -> int | None:
    """Return how many processes a launcher started on this node; of nested launchers, the most."""
    counts = [*map(_number, _NODE_SIZES), _slurm_tasks_on_node()]
    if (size := _number("FLUX_JOB_SIZE")) and (nodes := _number("FLUX_JOB_NNODES")):
        counts.append(-(-size // nodes))
    return max(filter(None, counts), default=None)


def _slurm_tasks_on_node() -> int | None:
    """Slurm lists the step's nodes in order, as in "4(x2),3"."""
    node, listed = _number("SLURM_NODEID") or 0, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        if (node := node - int(repeats or 1)) < 0:
            return int(tasks)
    return None


def split_job(world: Intracomm) -> str | None:
    """If a launcher started several processes but each is a world of its own, say why."""
    if world.size > 1 or not (launch := launched()) or not launch.several:
        return None
    from mpi4py import MPI

    return (
        f"{launch.launcher} started {launch.size or 'several'} processes, but each sees an MPI "
        f"world of one, so they would all do the same work. mpi4py loaded {MPI.get_vendor()[0]}, "
        f"which did not get its ranks from that launcher: {launch.remedy}"
    )


def job_comm(comm: Intracomm | None) -> Intracomm:
    """As `or_world`, but refuse a `split_job`, unless each process is meant to work alone."""
    comm = or_world(comm)
    from mpi4py import MPI

    if comm != MPI.COMM_SELF and (cause := split_job(MPI.COMM_WORLD)):
        raise InputError(cause)
    return comm


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None
