"""Termination detection by counting: find out, without blocking, that the job is done or failed."""

import os

import numpy as np

from insitu_tune.advection.parallel.exchange import Exchange
from insitu_tune.core.collective import Intracomm, Request

_UNFINISHED, _FAILED, _IN_FLIGHT = range(3)


class Completion:
    """A repeated `Iallreduce` of the particles not yet finished, and of an error flag.

    Each rank counts its seeds less the particles that ended on it. These counts only fall, so a
    sum of zero is final even though they were read at different moments. Every rank sees the same
    sums, and so stops after the same round.
    """

    def __init__(self, comm: Intracomm, seeds: int) -> None:
        self.unfinished = seeds
        self.failed = False
        self._comm = comm
        self._own = np.zeros(3, np.int64)
        self._sums = np.zeros(3, np.int64)
        self._round: Request | None = None
        self._reached = False

    @property
    def job_failed(self) -> bool:
        """Whether any rank failed. Meaningful once the end is reached."""
        return bool(self._sums[_FAILED])

    def reached(self) -> bool:
        """Say whether the job is over, starting the next round if it is not."""
        if not self._reached and self._round_ended(in_flight=0):
            self._reached = not self._sums[_UNFINISHED] or self.job_failed
        return self._reached

    def drain(self, exchange: Exchange) -> None:
        """After a failure, take in and drop messages until none is left for the next call."""
        while not self.reached():
            self._idle(exchange)
        if not self.job_failed:  # the last particle ended before the failure was reported
            return
        while not self._round_ended(exchange.sent - exchange.received) or self._sums[_IN_FLIGHT]:
            self._idle(exchange)

    def _round_ended(self, in_flight: int) -> bool:
        if self._round is None:
            self._own[:] = self.unfinished, self.failed, in_flight
            self._round = self._comm.Iallreduce(self._own, self._sums)
        if not self._round.Test():
            return False
        self._round = None
        return True

    @staticmethod
    def _idle(exchange: Exchange) -> None:
        exchange.discard()
        os.sched_yield()
