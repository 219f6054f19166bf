"""The parallelize-over-data loop: each rank advects what is in its own blocks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TYPE_CHECKING

from insitu_tune.advection.kernels import Kernel, Outcome
from insitu_tune.advection.parallel.completion import Termination
from insitu_tune.advection.parallel.exchange import Exchange
from insitu_tune.advection.records import Records
from insitu_tune.advection.results import Counters
from insitu_tune.core.collective import raise_together
from insitu_tune.core.errors import AdvectionError, TimeLimitError
from insitu_tune.core.settings import Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_LONG_WORK = 100_000  # steps, after which it is worth asking whether to go on with a launch


class PodLoop:
    """One rank's part of one advection call.

    Attributes:
        finished: Pages of the particles that ended here.
        counters: What this rank has done so far.
    """

    def __init__(
        self,
        comm: Intracomm,
        kernel: Kernel,
        exchange: Exchange,
        seeds: int,
        deadline: float,
        record: Callable[[Records], None] = lambda _: None,
    ) -> None:
        self.finished: list[Records] = []
        self.counters = Counters()
        self._comm = comm
        self._kernel = kernel
        self._exchange = exchange
        self._termination = Termination(comm, seeds)
        self._deadline = deadline
        self._record = record

    def run(self, released: Iterable[Outcome], settings: Settings) -> None:
        """Advect until every rank's particles have ended. Raise on all if one fails."""
        failure = None
        try:
            for outcome in released:
                self._take_out(outcome)
            self._advect(settings)
        except Exception as error:
            failure = error
            self._termination.failed = True
        if failure or self._termination.job_failed:
            self._termination.drain(self._exchange)
        self._exchange.finish()
        self.counters.messages = self._exchange.sent
        raise_together(self._comm, failure, AdvectionError)

    def _advect(self, settings: Settings) -> None:
        kernel, termination = self._kernel, self._termination
        self._communicate()  # seeds that belong elsewhere leave at once
        while not termination.reached():
            if not kernel.in_hand:
                self._communicate()
                continue
            self.counters.launches += 1
            for outcome in kernel.launch(settings.launch_size, settings.batch_size):
                self._take_out(outcome)
                if outcome.steps > _LONG_WORK and termination.reached():
                    return  # another rank has failed, or these were the last particles
            if not settings.delay_send or not kernel.in_hand:
                self._communicate()

    def _take_out(self, outcome: Outcome) -> None:
        """Account for the particles that finished or departed."""
        self.counters.steps += outcome.steps
        if len(outcome.finished):
            self.finished.append(outcome.finished)
            self._termination.unfinished -= len(outcome.finished)
        if len(outcome.points):
            self._record(outcome.points)
        started = perf_counter()
        if len(outcome.departed):
            self._exchange.hold(outcome.departed)
        self._exchange.progress()
        self.counters.comm_seconds += perf_counter() - started
        if started > self._deadline:
            raise TimeLimitError("the advection ran past its time limit")

    def _communicate(self) -> None:
        """Send what is held and take in arrivals. With nothing in hand, wait for some."""
        started = perf_counter()
        self._exchange.send()
        arrivals = self._exchange.receive()
        while not (arrivals or self._kernel.in_hand or self._termination.reached()):
            os.sched_yield()  # a rank that shares this core may have work
            arrivals = self._exchange.receive()
        self.counters.comm_seconds += perf_counter() - started
        while arrivals:
            self._kernel.add(arrivals.pop(0))
