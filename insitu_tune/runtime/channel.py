"""All of the tuner's MPI: a broadcast before each cycle and a reduction after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insitu_tune.core import errors
from insitu_tune.core.errors import InsituTuneError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_PATIENCE_AT_EXIT = 2.0  # seconds

# Operations that a failed rank did not wait for. MPI uses their buffers until they complete.
_unwatched: list[tuple[list[Request], Any]] = []


class Timing(NamedTuple):
    """A cycle over all ranks: the slowest one's time, and the sum of their work."""

    seconds: float | None = None
    work: float | None = None
    failed: bool = False


class Channel:
    """A private duplicate of the caller's communicator."""

    def __init__(self, comm: Intracomm) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self.comm = comm.Dup()
        self.leads = comm.rank == 0

    def announce(self, numbers: Sequence[int], error: InsituTuneError | None) -> list[int]:
        """Return rank 0's `numbers` on all ranks at the same moment, or raise its `error`."""
        message = np.array([error is not None, *numbers], np.int64)
        self.comm.Barrier()  # a broadcast alone lets rank 0 run ahead of a late rank
        self.comm.Bcast(message)
        _reap()
        failed, *received = message.tolist()
        if failed:
            shared = self.comm.bcast(error)
            raise error or shared
        return received

    def report(self, seconds: float, work: float | None) -> Timing:
        """Give this rank's part of a cycle. The result holds on rank 0 only."""
        requests, buffer = self._post(seconds, work, failed=False)
        self._mpi.Request.Waitall(requests)
        slowest, failed, total, counted = buffer[4:].tolist()
        return Timing(None if failed else slowest, total if counted else None, bool(failed))

    def report_failure(self) -> None:
        """Give this rank's part of a cycle that raised, waiting for no one."""
        _leave_unwatched(*self._post(0.0, None, failed=True))

    def last_word(self, error: InsituTuneError | None, wait: bool) -> InsituTuneError | None:
        """Broadcast an error that no later cycle will carry. Return it if `wait` is set."""
        message = np.zeros(1024, np.uint8)
        if error is not None:
            text = f"{type(error).__name__} {error}".encode(errors="replace")[: len(message)]
            message[: len(text)] = list(text)
        request = self.comm.Ibcast(message)
        if not wait:
            _leave_unwatched([request], message)
            return None
        request.Wait()
        name, _, rest = message.tobytes().rstrip(b"\0").decode(errors="replace").partition(" ")
        return error or (getattr(errors, name)(rest) if name else None)

    def close(self) -> None:
        """Free the duplicate. MPI keeps it until its pending operations are done."""
        self.comm.Free()

    @property
    def finalized(self) -> bool:
        return self._mpi.Is_finalized()

    def _post(self, seconds: float, work: float | None, failed: bool) -> tuple[list[Request], Any]:
        buffer = np.array([seconds, failed, work or 0.0, work is not None, 0, 0, 0, 0], np.float64)
        maxima = self.comm.Ireduce(buffer[:2], buffer[4:6], self._mpi.MAX)
        sums = self.comm.Ireduce(buffer[2:4], buffer[6:], self._mpi.SUM)
        return [maxima, sums], buffer


def _leave_unwatched(requests: list[Request], buffer: Any) -> None:
    _unwatched.append((requests, buffer))
    _reap()


def _reap() -> None:
    if _unwatched:
        _unwatched[:] = [entry for entry in _unwatched if not all(r.Test() for r in entry[0])]
