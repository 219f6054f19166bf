"""All of the tuner's MPI: a broadcast before each cycle, and the ranks' times after it.

The times go up a k-nomial tree: a rank waits for its children, and sends one subtotal to its
parent. A rank that fails, or is interrupted, tells its parent at once, since its children cannot
change that outcome. It posts their receives too, and leaves them to MPI. So each edge carries one
message a cycle, whatever happens. `Ireduce` would not do: a rank inside its tree that exits
without waiting leaves rank 0 waiting for ever.

Every wait polls. Python cannot handle Ctrl-C inside a blocking call, and the rank that is waited
for may have left on that same signal.
"""

import os
import threading
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from insitu_tune.core import errors
from insitu_tune.core.collective import Intracomm, Request
from insitu_tune.core.errors import InsituTuneError

_TIMES, _CLOSING_ERROR = 1, 2  # tags
_RADIX = 16  # of the tree, as in adaptors/c/channel.c
_EAGER_POLLS = 200  # enough for a usual wait; a yield can cost a whole time slice

# Operations that a failed rank did not wait for. MPI uses their buffers until they complete.
_detached: list[tuple[list[Request], Any]] = []
_detached_lock = threading.Lock()


class Ending(IntEnum):
    """How a cycle ended on one rank. The job's cycle ended as the greatest of these."""

    FINISHED = 0
    CUT_OFF = 1
    FAILED = 2


class CycleTime(NamedTuple):
    """A cycle over all ranks: the slowest one's time, the sum of their work, their mean waiting."""

    seconds: float | None = None
    work: float | None = None
    failed: bool = False
    idle_seconds: float | None = None
    busiest_rank: int | None = None
    cut_off: bool = False


_ELSEWHERE = CycleTime()

# A subtotal is the figures of a rank and all ranks below it, as doubles: the slowest time, the
# ending, the work, whether any gave work, the waiting, whether any gave that, the most time apart
# from waiting, and the rank that had it.
_Subtotal = Sequence[float]
_EMPTY = array("d", [0.0] * 8)
_UNCOLLECTED = Ending.FAILED + 1  # the ending of a rank that failed without its children's figures


def tree_position(rank: int, size: int) -> tuple[int | None, list[int]]:
    """Return a rank's parent and children. A subtree's ranks are consecutive, as a node's are.

    The parent is the rank with its lowest nonzero digit, in base `_RADIX`, set to zero.
    """
    children: list[int] = []
    stride = 1
    while stride < size:
        span = stride * _RADIX
        if rank % span:
            return rank - rank % span, children
        children += range(rank + stride, min(rank + span, size), stride)
        stride = span
    return None, children


class TunerComm:
    """The tuner's duplicate of the caller's communicator. The constructor is collective."""

    def __init__(self, comm: Intracomm) -> None:
        from mpi4py import MPI

        self._mpi, self._all_done = MPI, MPI.Request.Testall
        self.comm = comm.Dup()
        self.is_root, self._rank, self._size = comm.rank == 0, comm.rank, comm.size
        self._parent, self._children = tree_position(comm.rank, comm.size)
        # A network may connect two ranks at their first message, which needs both to call MPI.
        # A rank that has failed may never call it again, so the tree is used once now.
        self.gather_time(0.0, None, None, Ending.FINISHED)

    def broadcast(self, numbers: Sequence[int], error: InsituTuneError | None) -> Sequence[int]:
        """Return rank 0's `numbers` on all ranks at the same moment, or raise its `error`."""
        message = array("q", (error is not None, *numbers))  # quicker to make than numpy's
        # A broadcast alone lets rank 0 run ahead of a late rank.
        self._wait([self.comm.Ibarrier(), self.comm.Ibcast(message)], message)
        if _detached:
            _drop_completed()
        if message[0]:
            shared = self.comm.bcast(error)
            raise error or shared
        return message[1:]

    def gather_time(
        self, seconds: float, work: float | None, idle: float | None, ending: Ending
    ) -> CycleTime:
        """Send this rank's time, work and waiting. Only on rank 0 is the result filled in."""
        waited = min(idle, seconds) if idle else 0.0
        figures = seconds, ending, work or 0.0, work is not None, waited, idle is not None
        total: _Subtotal = (*figures, seconds - waited, self._rank)
        if self._children:
            try:
                requests, subtotals = self._receive_from_children()
                self._wait(requests, subtotals)
                total = _combined(total, subtotals)
            except BaseException:
                self._tell_parent_of_failure()
                raise
        if self._parent is None:
            return _cycle_time(total, self._size)
        message = array("d", total)
        self._wait([self.comm.Isend(message, self._parent, _TIMES)], message)
        return _ELSEWHERE

    def report_failure(self) -> None:
        """Take part in `gather_time` for a cycle that raised, without waiting for any rank."""
        self._tell_parent_of_failure()
        _detach(*self._receive_from_children())

    def share_closing_error(
        self, error: InsituTuneError | None, wait: bool
    ) -> InsituTuneError | None:
        """Send rank 0's error, which no later broadcast will carry. Return it if `wait` is set.

        It goes straight to each rank: one that does not wait could not pass it down the tree.
        """
        message = bytearray(1024)
        if error is not None:
            text = f"{type(error).__name__} {error}".encode(errors="replace")[: len(message)]
            message[: len(text)] = text
        if self.is_root:
            requests = [self.comm.Isend(message, r, _CLOSING_ERROR) for r in range(1, self._size)]
        else:
            requests = [self.comm.Irecv(message, 0, _CLOSING_ERROR)]
        if not wait:
            _detach(requests, message)
            return None
        self._wait(requests, message)
        name, _, rest = message.rstrip(b"\0").decode(errors="replace").partition(" ")
        return error or (getattr(errors, name)(rest) if name else None)

    def close(self) -> None:
        """Free the duplicate. MPI keeps it until its pending operations are done."""
        self.comm.Free()

    @property
    def finalized(self) -> bool:
        return self._mpi.Is_finalized()

    def _wait(self, requests: list[Request], buffer: Any) -> None:
        polls = 0
        try:
            while not self._all_done(requests):
                if (polls := polls + 1) > _EAGER_POLLS:
                    os.sched_yield()  # the awaited rank may share this core
        except BaseException:
            _detach(requests, buffer)
            raise

    def _receive_from_children(self) -> tuple[list[Request], list[_Subtotal]]:
        requests: list[Request] = []
        subtotals: list[_Subtotal] = []
        for child in self._children:
            subtotals.append(message := _EMPTY[:])
            requests.append(self.comm.Irecv(message, child, _TIMES))
        return requests, subtotals

    def _tell_parent_of_failure(self) -> None:
        if self._parent is not None:
            message = _EMPTY[:]
            message[1] = _UNCOLLECTED if self._children else Ending.FAILED
            _detach([self.comm.Isend(message, self._parent, _TIMES)], message)


def _combined(own: _Subtotal, subtotals: list[_Subtotal]) -> _Subtotal:
    """Add subtotals, which are in the order of their ranks. The lowest rank wins a tie."""
    slowest, ending, work, has_work, idle, has_idle, most_busy, busiest = own
    for seconds, ended, amount, counted, waited, timed, busy, rank in subtotals:
        if seconds > slowest:
            slowest = seconds
        if ended > ending:
            ending = ended
        if busy > most_busy:
            most_busy, busiest = busy, rank
        work, has_work = work + amount, has_work or counted
        idle, has_idle = idle + waited, has_idle or timed
    return slowest, ending, work, has_work, idle, has_idle, most_busy, busiest


def _cycle_time(total: _Subtotal, ranks: int) -> CycleTime:
    seconds, ending, amount, has_work, idle, has_idle, _, busiest = total
    work = amount if has_work else None
    if ending == Ending.CUT_OFF:
        return CycleTime(seconds, 0.0, cut_off=True)
    if ending:
        return CycleTime(None, None if ending == _UNCOLLECTED else work, failed=True)
    if not has_idle:
        return CycleTime(seconds, work)
    return CycleTime(seconds, work, False, idle / ranks, int(busiest))


def _detach(requests: list[Request], buffer: Any) -> None:
    with _detached_lock:
        _detached.append((requests, buffer))
    _drop_completed()


def _drop_completed() -> None:
    with _detached_lock:
        _detached[:] = [entry for entry in _detached if not all(r.Test() for r in entry[0])]
