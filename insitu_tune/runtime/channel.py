"""All of the tuner's MPI: a broadcast before each cycle, and the ranks' times after it.

What a failed rank must take part in goes straight to or from rank 0. `Ireduce` would not
do: a rank inside its tree that exits without waiting leaves rank 0 waiting for ever.

Every wait polls. Python cannot handle Ctrl-C inside a blocking call, and the rank that is waited
for may have left on that same signal.
"""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from insitu_tune.core import errors
from insitu_tune.core.errors import InsituTuneError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_TIMES, _LAST_WORD = 1, 2  # tags
_EAGER_POLLS = 200  # enough for a usual wait; a yield can cost a whole time slice

# Operations that a failed rank did not wait for. MPI uses their buffers until they complete.
_unwatched: list[tuple[list[Request], Any]] = []
_unwatched_lock = threading.Lock()


class Timing(NamedTuple):
    """A cycle over all ranks: the slowest one's time, and the sum of their work."""

    seconds: float | None = None
    work: float | None = None
    failed: bool = False


_NOT_KNOWN_HERE = Timing()


class Channel:
    """A private duplicate of the caller's communicator."""

    def __init__(self, comm: Intracomm) -> None:
        from mpi4py import MPI

        self._mpi, self._all_done = MPI, MPI.Request.Testall
        self.comm = comm.Dup()
        self.leads = comm.rank == 0

    def announce(self, numbers: Sequence[int], error: InsituTuneError | None) -> list[int]:
        """Return rank 0's `numbers` on all ranks at the same moment, or raise its `error`."""
        message = array("q", (error is not None, *numbers))  # quicker to make than numpy's
        # A broadcast alone lets rank 0 run ahead of a late rank.
        self._wait([self.comm.Ibarrier(), self.comm.Ibcast(message)], message)
        _reap()
        failed, *received = message
        if failed:
            shared = self.comm.bcast(error)
            raise error or shared
        return received

    def report(self, seconds: float, work: float | None, failed: bool) -> Timing:
        """Give this rank's part of a cycle. The result holds on rank 0 only."""
        requests, parts = self._post(seconds, work, failed)
        self._wait(requests, parts)
        if not self.leads:
            return _NOT_KNOWN_HERE
        times, failures, amounts, counted = zip(*parts, strict=True)
        failed = any(failures)
        return Timing(
            None if failed else max(times), sum(amounts) if any(counted) else None, failed
        )

    def report_failure(self) -> None:
        """Give this rank's part of a cycle that raised, waiting for no one."""
        _leave_unwatched(*self._post(0.0, None, failed=True))

    def last_word(self, error: InsituTuneError | None, wait: bool) -> InsituTuneError | None:
        """Pass on rank 0's error when no later cycle will. Return it if `wait` is set."""
        message = bytearray(1024)
        if error is not None:
            text = f"{type(error).__name__} {error}".encode(errors="replace")[: len(message)]
            message[: len(text)] = text
        if self.leads:
            requests = [self.comm.Isend(message, r, _LAST_WORD) for r in range(1, self.comm.size)]
        else:
            requests = [self.comm.Irecv(message, 0, _LAST_WORD)]
        if not wait:
            _leave_unwatched(requests, message)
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
            _leave_unwatched(requests, buffer)
            raise

    def _post(self, seconds: float, work: float | None, failed: bool) -> tuple[list[Request], Any]:
        own = array("d", (seconds, failed, work or 0.0, work is not None))
        if not self.leads:
            return [self.comm.Isend(own, 0, _TIMES)], own
        parts = [own[:] for _ in range(self.comm.size)]
        return [self.comm.Irecv(parts[rank], rank, _TIMES) for rank in range(1, len(parts))], parts


def _leave_unwatched(requests: list[Request], buffer: Any) -> None:
    with _unwatched_lock:
        _unwatched.append((requests, buffer))
    _reap()


def _reap() -> None:
    if _unwatched:
        with _unwatched_lock:
            _unwatched[:] = [entry for entry in _unwatched if not all(r.Test() for r in entry[0])]
