"""What particles cost in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from insitu_tune.advection.channel import private_channel
from insitu_tune.core.collective import together
from insitu_tune.core.memory import check_fits

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

BYTES_UNDER_WAY = 110  # for a particle during a call, at the least
BYTES_A_SEED = 32


def check_particles_fit(
    comm: Intracomm, particles: int, bytes_each: int = BYTES_UNDER_WAY + BYTES_A_SEED
) -> None:
    """Refuse a job's particles if even an equal share would not fit on a node. Collective."""
    channel = private_channel(comm)
    with together(channel.comm):
        share = particles * bytes_each // comm.size
        check_fits(share, f"{particles:,} particles", channel.node_size)
