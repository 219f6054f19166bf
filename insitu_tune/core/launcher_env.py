"""What a launcher's environment says of this process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_SAME_MPI = "use the launcher of that MPI, or point mpi4py at the launcher's with MPI4PY_LIBMPI"
_PMI = (
    "give srun the PMI that this MPI speaks, such as --mpi=pmi2 for MPICH or --mpi=pmix for "
    "Open MPI (`srun --mpi=list` shows the choices), or use mpi4py with the site's own MPI"
)
_SITE_MPI = "use mpi4py with the site's own MPI"
_SPECTRUM = "build mpi4py against Spectrum MPI"


class _Signs(NamedTuple):
    """The variables by which a launcher is known."""

    launcher: str
    rank: str
    size: str
    remedy: str
    mark: str = ""  # what tells it apart, if its size does not


# Innermost first: an mpiexec may run inside Flux or Slurm, and Flux inside Slurm. Flux, Slurm and
# PALS set PMI's variables too, and on a Cray the first two set those of PALS.
_INNER = (
    _Signs("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", _SPECTRUM),
    _Signs("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _SAME_MPI),
    _Signs("Hydra, MPICH's mpiexec,", "PMI_RANK", "PMI_SIZE", _SAME_MPI, "MPI_LOCALRANKID"),
    _Signs("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", _SITE_MPI),
)
_SRUN = _Signs("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _PMI)
_PROTOCOLS = (
    _Signs("PALS", "PALS_RANKID", "PMI_SIZE", _SAME_MPI, "PALS_RANKID"),
    _Signs("a PMI launcher", "PMI_RANK", "PMI_SIZE", _SAME_MPI),
    _Signs("a PMIx launcher", "PMIX_RANK", "", _SAME_MPI, "PMIX_RANK"),
)


class Launch(NamedTuple):
    launcher: str
    rank: int
    size: int | None  # not every launcher says
    remedy: str

    @property
    def several(self) -> bool:
        return self.rank > 0 or (self.size or 1) > 1

    @property
    def speaks(self) -> bool:
        """Whether this is the one process to report for the job, if MPI cannot say."""
        return self.rank == 0 or (self.size is None and self.rank == 1)


def launched() -> Launch | None:
    """Return None if no launcher started this process."""
    tasks = _number(_SRUN.size)  # Slurm's batch script is no step, and has none
    typed = "SLURM_PTY_PORT" in os.environ and os.isatty(0)  # in the shell of `srun --pty`
    if typed and tasks == 1:
        outer: tuple[_Signs, ...] = ()  # any PMI is that of the shell
    else:
        outer = _PROTOCOLS if typed or (tasks or 1) == 1 else (_SRUN,)
    for signs in (*_INNER, *outer):
        if _number(signs.mark or signs.size) is not None:
            rank, size = _number(signs.rank), _number(signs.size)
            return Launch(signs.launcher, rank or 0, size, signs.remedy)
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


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None
