"""State that lives as long as a communicator does, and the engine's private duplicates."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from insitu_tune.core.collective import Intracomm

_State = TypeVar("_State")
_attaching = threading.Lock()


def attached(comm: Intracomm, make: Callable[[Intracomm], _State]) -> _State:
    """Return this communicator's one `make(comm)`. Any `free` method runs when `comm` is freed."""
    with _attaching:
        states: Any = comm.Get_attr(_key())
        if states is None:
            comm.Set_attr(_key(), states := {})
    # `make` may be collective, so it must not hold the lock that other threads need.
    found: _State = states[make] if make in states else states.setdefault(make, make(comm))
    return found


@cache
def _key() -> int:
    from mpi4py import MPI

    def free(comm: object, _key: int, states: dict[object, Any]) -> None:
        for state in states.values():
            # The world's attributes go, if at all, when MPI has half shut down.
            if hasattr(state, "free") and comm != MPI.COMM_WORLD:
                state.free()

    return MPI.Comm.Create_keyval(delete_fn=free)


class PrivateComms:
    """Duplicates of a caller's communicator, so that our messages never meet the caller's.

    Attributes:
        comm: All the ranks.
        node: The ranks that share this one's node.
    """

    def __init__(self, original: Intracomm) -> None:
        from mpi4py import MPI

        self.node: Any = original.Split_type(MPI.COMM_TYPE_SHARED)
        self.comm = original.Dup()

    def free(self) -> None:
        self.comm.Free()
        self.node.Free()


def private_comms(comm: Intracomm) -> PrivateComms:
    """Return the duplicates that all the domains on `comm` share. Collective.

    MPI has only a few thousand communicators, so a duplicate for each domain would end a
    simulation that makes a domain every cycle.
    """
    return attached(comm, PrivateComms)
