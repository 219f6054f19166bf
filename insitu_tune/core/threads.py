"""Let threads make hooks and tuners on one communicator, or refuse them alike on every rank."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakSet
from zlib import crc32

from insitu_tune.core.collective import differ, extremes, together
from insitu_tune.core.communicators import attached
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class ThreadAccess:
    """Which threads may use the hooks and tuners of one communicator.

    Below `MPI_THREAD_MULTIPLE` one thread makes them all, and if several are open it also calls
    them. Other threads are refused without communication, which is what MPI does not allow.

    Attributes:
        users: The hooks and tuners that are open.
    """

    def __init__(self, _comm: Intracomm) -> None:
        from mpi4py import MPI

        self.lock = threading.Lock()
        self.has_crossed = False  # if so, the threads that are left may be crossed too
        self.users: WeakSet[object] = WeakSet()
        self._has_refused = False  # then one user's end must not let another go on, on some ranks
        is_multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._maker = None if is_multiple else threading.current_thread()

    @property
    def is_maker(self) -> bool:
        return self._maker is None or self._maker is threading.current_thread()

    @property
    def allowed(self) -> bool:
        """Whether the calling thread may use what is open."""
        return self.is_maker or (len(self.users) <= 1 and not self._has_refused)

    def check(self, making: bool = False) -> None:
        if not (self.is_maker if making else self.allowed):
            self._has_refused = True
            raise InputError(
                "MPI was started without MPI_THREAD_MULTIPLE, so one thread must make all the "
                "hooks and tuners of a communicator, and call them if there are several"
            )


@contextmanager
def one_thread_at_a_time(
    comm: Intracomm, arguments: Mapping[str, object]
) -> Iterator[ThreadAccess]:
    """Guard the part of a constructor that communicates on the caller's `comm`. Collective.

    MPI pairs calls by their order alone, and the ranks' threads may arrive in different orders.
    """
    access = attached(comm, ThreadAccess)
    access.check(making=True)
    with access.lock:
        if _are_crossed(comm, arguments, access.has_crossed):
            access.has_crossed = True
            raise InputError(
                "the ranks came to make this hook or tuner in different threads, or in threads "
                "with different arguments; make them all in one thread, in the same order on every "
                "rank, and then give each to its own thread"
            )
        yield access


def _are_crossed(comm: Intracomm, arguments: Mapping[str, object], has_crossed: bool) -> bool:
    """Whether the ranks' threads seem to be making different things. Collective.

    Worker threads must not give one argument different values. If another worker could have come
    first, they must also have the same name, and leave out the same arguments.
    """
    thread = threading.current_thread()
    is_worker = thread is not threading.main_thread()
    with together(comm):
        given = {n: _digest(v) for n, v in arguments.items() if is_worker and v is not None}
    identity = _digest((thread.name, sorted(given.items()))) if is_worker else 0
    # The daemons of progress bars and loggers are no rivals of a worker that is not one.
    others = (
        each for each in threading.enumerate() if each not in (thread, threading.main_thread())
    )
    other_workers = sum(each.daemon == thread.daemon for each in others)
    identities, rivals = extremes(comm, identity, other_workers or None)
    if not differ(identities):
        return False
    values = {item for theirs in comm.allgather(given) for item in theirs.items()}
    return bool(rivals or has_crossed or len(values) > len(dict(values)))


def _digest(value: object) -> int:
    return crc32(ascii(value).encode())
