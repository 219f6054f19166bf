"""The engine's own copy of a communicator."""

from __future__ import annotations

import threading
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_making_key = threading.Lock()


class Channel(NamedTuple):
    comm: Intracomm
    node: Intracomm  # the ranks that share this one's node


def private_channel(comm: Intracomm) -> Channel:
    """Return the one copy of `comm` that all its domains share, and that dies with it.

    MPI has only a few thousand communicators, so a copy for each domain would end a
    simulation that makes one every cycle. Collective.
    """
    from mpi4py import MPI

    with _making_key:  # two threads could each make one
        key = _key()
    channel = comm.Get_attr(key)
    if not isinstance(channel, Channel):
        node: Any = comm.Split_type(MPI.COMM_TYPE_SHARED)
        channel = Channel(comm.Dup(), node)
        comm.Set_attr(key, channel)
    return channel


@cache
def _key() -> int:
    from mpi4py import MPI

    def free(_comm: object, _key: int, channel: Channel) -> None:
        for own in channel:
            own.Free()

    return MPI.Comm.Create_keyval(delete_fn=free)
