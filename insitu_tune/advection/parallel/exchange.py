"""The particle exchange between ranks. Only after a failure does it wait for another rank."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import MOVING, PAGE, Records, grouped, in_pages
from insitu_tune.core.collective import Intracomm, Request

_TAG = 2


class Exchange:
    """Sends and receives one call's departed particles, with non-blocking messages.

    Args:
        route: Returns the rank that each departed particle goes to.

    Attributes:
        sent: Messages posted so far.
        received: Messages that have arrived whole.
    """

    def __init__(self, comm: Intracomm, route: Callable[[Records], NDArray[np.int64]]) -> None:
        from mpi4py import MPI

        self.sent = 0
        self.received = 0
        self._comm = comm
        self._route = route
        self._byte = MPI.BYTE
        self._status = MPI.Status()
        self._sink = _sink()
        self._held: dict[int, list[Records]] = {}
        self._arrived: list[Records] = []
        self._sending: list[Request] = []
        self._receiving: list[tuple[Request, Records]] = []

    def hold(self, departed: Records) -> None:
        """Set departed particles aside, each for the rank that goes on with it."""
        ranks = self._route(departed)
        if (ranks == ranks[0]).all():
            self._held.setdefault(int(ranks[0]), []).append(departed)
            return
        for group in grouped(ranks):
            self._held.setdefault(int(ranks[group[0]]), []).append(departed.take(group))

    def send(self) -> None:
        """Post all that is held."""
        while self._held:
            rank, parts = self._held.popitem()
            for page in in_pages(parts):
                self._sending.append(
                    self._comm.Isend([page.view(np.uint8), self._byte], rank, _TAG)
                )
                self.sent += 1

    def progress(self) -> None:
        """Move messages along: MPI transfers a large one only while both ends call it."""
        while message := self._comm.Improbe(tag=_TAG, status=self._status):
            try:
                page = np.empty(self._status.Get_count(self._byte), np.uint8)
            except MemoryError:
                self._drop(message)  # it has been matched, so no later probe would find it
                raise
            self._receiving.append((message.Irecv([page, self._byte]), page.view(MOVING)))
            self._release_sent()
        if self._sending:
            self._release_sent()
        if self._receiving:
            self._take_in()

    def receive(self) -> list[Records]:
        """Return the pages that have arrived since the last call."""
        self.progress()
        arrived, self._arrived = self._arrived, []
        return arrived

    def discard(self) -> None:
        """After a failure, take in what arrives and drop it. This allocates no page."""
        while message := self._comm.Improbe(tag=_TAG):
            self._drop(message)
        self._take_in()
        self._arrived.clear()

    def finish(self) -> None:
        """Complete the sends, once it is known that every one has been received."""
        while self._sending:
            self._sending.pop().Wait()

    def _drop(self, message: Any) -> None:
        message.Recv([self._sink, self._byte])
        self.received += 1

    def _release_sent(self) -> None:
        self._sending = [request for request in self._sending if not request.Test()]

    def _take_in(self) -> None:
        unfinished = []
        for request, page in self._receiving:
            if request.Test():
                self._arrived.append(page)
                self.received += 1
            else:
                unfinished.append((request, page))
        self._receiving = unfinished


@cache
def _sink() -> NDArray[np.uint8]:
    """Room for the largest message, reserved before memory can run out. It is never read."""
    return np.empty(PAGE * MOVING.itemsize, np.uint8)
