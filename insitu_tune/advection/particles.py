"""What particles cost in memory, and whether the ranks of a node can have it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from insitu_tune.core.memory import check_all_fit

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

BYTES_UNDER_WAY = 110  # for a particle during a call, at the least
BYTES_A_SEED = BYTES_A_POINT = 32  # the latter of a finished path


def check_particles_fit(
    comm: Intracomm, particles: int, bytes_each: int = BYTES_UNDER_WAY + BYTES_A_SEED
) -> None:
    """Refuse a job's particles if even an equal share would not fit on a node. Collective."""
    check_all_fit(comm, particles * bytes_each // comm.size, f"{particles:,} particles")
