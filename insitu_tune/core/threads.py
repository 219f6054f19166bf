"""Let threads make hooks and tuners on one communicator, or refuse them alike on every rank."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from weakref import WeakSet
from zlib import crc32

from insitu_tune.core.collective import Intracomm, differ, extremes, together
from insitu_tune.core.communicators import attached
from insitu_tune.core.errors import InputError


class ThreadAccess:
    """Which threads may use the hooks and tuners of one communicator.

    Below `MPI_THREAD_MULTIPLE` one thread makes them all, and if several are open it also calls
    them. Other threads are refused without any MPI call, since MPI allows them none.

    Attributes:
        users: The hooks and tuners that are open.
    """

    def __init__(self, _comm: Intracomm) -> None:
        from mpi4py import MPI

        self.lock = threading.Lock()
        self.has_mismatched = False  # if so, the remaining threads may be mismatched too
        self.users: WeakSet[object] = WeakSet()
        # After a refusal, closing one user must not admit another thread on only some ranks.
        self._has_refused = False
        is_multiple = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._owner = None if is_multiple else threading.current_thread()

    @property
    def is_owner(self) -> bool:
        return self._owner is None or self._owner is threading.current_thread()

    @property
    def allowed(self) -> bool:
        """Whether the calling thread may use what is open."""
        return self.is_owner or (len(self.users) <= 1 and not self._has_refused)

    def check(self, making: bool = False) -> None:
        """Refuse a thread that may not use a hook or tuner, or with `making` make one."""
        if not (self.is_owner if making else self.allowed):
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
        if _are_mismatched(comm, arguments, access.has_mismatched):
            access.has_mismatched = True
            raise InputError(
                "the ranks came to make this hook or tuner in different threads, or in threads "
                "with different arguments; make them all in one thread, in the same order on every "
                "rank, and then give each to its own thread"
            )
        yield access


def _are_mismatched(comm: Intracomm, arguments: Mapping[str, object], has_mismatched: bool) -> bool:
    """Whether the ranks' threads seem to be making different things. Collective.

    Worker threads must not give one argument different values. If another worker could have come
    first, they must also have the same name, and leave out the same arguments.
    """
    thread = threading.current_thread()
    is_worker = thread is not threading.main_thread()
    with together(comm):
        given = {n: _digest(v) for n, v in arguments.items() if is_worker and v is not None}
    identity = _digest((thread.name, sorted(given.items()))) if is_worker else 0
    # Progress bars and loggers have daemon threads, which do not compete with other workers.
    others = (
        each for each in threading.enumerate() if each not in (thread, threading.main_thread())
    )
    other_workers = sum(each.daemon == thread.daemon for each in others)
    identities, competing = extremes(comm, identity, other_workers or None)
    if not differ(identities):
        return False
    values = {item for theirs in comm.allgather(given) for item in theirs.items()}
    return bool(competing or has_mismatched or len(values) > len(dict(values)))


def _digest(value: object) -> int:
    return crc32(ascii(value).encode())
