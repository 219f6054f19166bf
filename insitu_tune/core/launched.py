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
# The variables for the rank and the size, and the remedy. Any launcher may run inside Flux or
# Slurm, and those set PMI's variables too, so the order matters.
_LAUNCHERS = (
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "build mpi4py against Spectrum MPI"),
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _SAME_MPI),
    ("a PMI launcher, such as MPICH's mpiexec,", "PMI_RANK", "PMI_SIZE", _SAME_MPI),
    ("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "use mpi4py with the site's own MPI"),
    ("PALS", "PALS_RANKID", "", _SAME_MPI),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _PMI),
    ("a PMIx launcher", "PMIX_RANK", "", _SAME_MPI),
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
    for launcher, rank_name, size_name, remedy in _LAUNCHERS:
        rank, size = _number(rank_name), _number(size_name)
        # Slurm's batch script is no step, and what is typed under `srun --pty` runs only once.
        typed = "SLURM_PTY_PORT" in os.environ and os.isatty(0)
        if launcher == "srun" and ((size or 1) == 1 or typed):
            continue
        if size is not None or (rank is not None and not size_name):
            if rank_name == "PMI_RANK" and size == _number("SLURM_STEP_NUM_TASKS"):
                launcher, remedy = "srun", _PMI
            return Launch(launcher, rank or 0, size, remedy)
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
