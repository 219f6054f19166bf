"""All of the tuner's MPI: a broadcast before each cycle, and the ranks' times after it.

Messages that involve a failed rank go straight to or from rank 0. `Ireduce` would not do: a rank
inside its tree that exits without waiting leaves rank 0 waiting for ever.

Every wait polls. Python cannot handle Ctrl-C inside a blocking call, and the rank that is waited
for may have left on that same signal.
"""

import os
import threading
from array import array
from collections.abc import Sequence
from enum import IntEnum
from operator import sub
from typing import Any, NamedTuple

from insitu_tune.core import errors
from insitu_tune.core.collective import Intracomm, Request
from insitu_tune.core.errors import InsituTuneError

_TIMES, _CLOSING_ERROR = 1, 2  # tags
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


class TunerComm:
    """The tuner's duplicate of the caller's communicator. The constructor is collective."""

    def __init__(self, comm: Intracomm) -> None:
        from mpi4py import MPI

        self._mpi, self._all_done = MPI, MPI.Request.Testall
        self.comm = comm.Dup()
        self.is_root, self._others = comm.rank == 0, range(1, comm.size)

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
        requests, parts = self._start_gather(seconds, work, idle, ending)
        self._wait(requests, parts)
        if not self.is_root:
            return _ELSEWHERE
        times, endings, amounts, counted, waits, timed = zip(*parts, strict=True)
        work = sum(amounts) if any(counted) else None
        if any(endings):
            if Ending.FAILED in endings:
                return CycleTime(None, work, failed=True)
            return CycleTime(max(times), 0.0, cut_off=True)
        if not any(timed):
            return CycleTime(max(times), work)
        busy = list(map(sub, times, waits))
        return CycleTime(max(times), work, False, sum(waits) / len(waits), busy.index(max(busy)))

    def report_failure(self) -> None:
        """Take part in `gather_time` for a cycle that raised, without waiting for any rank."""
        _detach(*self._start_gather(0.0, None, None, Ending.FAILED))

    def share_closing_error(
        self, error: InsituTuneError | None, wait: bool
    ) -> InsituTuneError | None:
        """Send rank 0's error, which no later broadcast will carry. Return it if `wait` is set."""
        message = bytearray(1024)
        if error is not None:
            text = f"{type(error).__name__} {error}".encode(errors="replace")[: len(message)]
            message[: len(text)] = text
        if self.is_root:
            requests = [self.comm.Isend(message, r, _CLOSING_ERROR) for r in self._others]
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

    def _start_gather(
        self, seconds: float, work: float | None, idle: float | None, ending: Ending
    ) -> tuple[list[Request], Any]:
        waited = min(idle, seconds) if idle else 0.0
        own = array("d", (seconds, ending, work or 0.0, work is not None, waited, idle is not None))
        if not self.is_root:
            return [self.comm.Isend(own, 0, _TIMES)], own
        requests, parts = [], [own]
        for rank in self._others:
            parts.append(own[:])
            requests.append(self.comm.Irecv(parts[-1], rank, _TIMES))
        return requests, parts


def _detach(requests: list[Request], buffer: Any) -> None:
    with _detached_lock:
        _detached.append((requests, buffer))
    _drop_completed()


def _drop_completed() -> None:
    with _detached_lock:
        _detached[:] = [entry for entry in _detached if not all(r.Test() for r in entry[0])]
