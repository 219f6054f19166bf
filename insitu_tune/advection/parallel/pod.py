"""The parallelize-over-data loop: each rank advects what is in its own blocks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import add
from time import perf_counter
from typing import Self

from insitu_tune.advection.kernels.interface import Kernel, LaunchResult
from insitu_tune.advection.parallel.completion import Completion
from insitu_tune.advection.parallel.exchange import Exchange
from insitu_tune.advection.records import Records
from insitu_tune.advection.schedule import communicates
from insitu_tune.core.collective import Intracomm, raise_together
from insitu_tune.core.errors import AdvectionError, TimeLimitError
from insitu_tune.core.settings import Settings

_LONG_WORK = 100_000  # steps, after which it is worth asking whether to go on with a launch


@dataclass
class Counters:
    """What a call cost.

    Attributes:
        steps: RK4 steps taken.
        launches: Kernel launches.
        messages: Messages of particles sent.
        comm_seconds: Time spent sending, receiving and waiting for other ranks.
        idle_seconds: The part of that time in which a rank had no particles to advect.
        copied_bytes: What `balance` copied of other ranks' blocks.
    """

    steps: int = 0
    launches: int = 0
    messages: int = 0
    comm_seconds: float = 0.0
    idle_seconds: float = 0.0
    copied_bytes: int = 0

    def __add__(self, other: Self) -> "Counters":
        return Counters(*map(add, vars(self).values(), vars(other).values()))


class PodLoop:
    """One rank's part of one advection call.

    Args:
        seeds: How many particles this rank injects.
        record: Takes the points that the observer records.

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
        record: Callable[[Records], None],
    ) -> None:
        self.finished: list[Records] = []
        self.counters = Counters()
        self._comm = comm
        self._kernel = kernel
        self._exchange = exchange
        self._completion = Completion(comm, seeds)
        self._deadline = deadline
        self._record = record

    def run(self, injected: Iterable[LaunchResult], settings: Settings) -> None:
        """Advect until every rank's particles have ended. Raise on all if one fails."""
        failure = None
        try:
            for result in injected:
                self._account(result)
            self._advect(settings)
        except Exception as error:
            failure = error
            self._completion.failed = True
        if failure or self._completion.job_failed:
            self._completion.drain(self._exchange)
        self._exchange.finish()
        self.counters.messages = self._exchange.sent
        raise_together(self._comm, failure, AdvectionError)

    def _advect(self, settings: Settings) -> None:
        kernel, completion = self._kernel, self._completion
        self._communicate()  # seeds that belong elsewhere leave at once
        while not completion.reached():
            if not kernel.active:
                self._communicate()
                continue
            self.counters.launches += 1
            for result in kernel.launch(settings.launch_size, settings.batch_size):
                self._account(result)
                if result.steps > _LONG_WORK and completion.reached():
                    return  # another rank has failed, or these were the last particles
            if communicates(settings.delay_send, kernel.active):
                self._communicate()

    def _account(self, result: LaunchResult) -> None:
        """Count the steps, keep what finished, and hold what departed."""
        self.counters.steps += result.steps
        if len(result.finished):
            self.finished.append(result.finished)
            self._completion.unfinished -= len(result.finished)
        if len(result.points):
            self._record(result.points)
        started = perf_counter()
        if len(result.departed):
            self._exchange.hold(result.departed)
        self._exchange.progress()
        self.counters.comm_seconds += perf_counter() - started
        if started > self._deadline:
            raise TimeLimitError("the advection ran past its time limit")

    def _communicate(self) -> None:
        """Send what is held and take in arrivals. With no active particles, wait for some."""
        started = perf_counter()
        self._exchange.send()
        arrivals = self._exchange.receive()
        if not (arrivals or self._kernel.active):
            idle_since = perf_counter()
            while not (arrivals or self._completion.reached()):
                os.sched_yield()  # a rank that shares this core may have work
                arrivals = self._exchange.receive()
            self.counters.idle_seconds += perf_counter() - idle_since
        self.counters.comm_seconds += perf_counter() - started
        while arrivals:
            self._kernel.add(arrivals.pop(0))
