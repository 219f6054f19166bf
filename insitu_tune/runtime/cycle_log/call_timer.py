"""Time the rest of a hook's call for the log: the set-up before a cycle, and the output after."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from insitu_tune.runtime.cycle_log.schema import Cycle


@dataclass(slots=True)
class CallNotes:
    """What the caller knows of a call. It may fill these in at any time before the call ends."""

    simulation_cycle: int | None = None
    simulation_time: float | None = None


class CallTimer:
    """Passes cycles on to `write`, with the times of their set-up and output.

    A cycle that ends within a `call` is held until the call ends, so its line is written once.
    """

    def __init__(self, write: Callable[[Cycle], None]) -> None:
        self._write = write
        self._notes: CallNotes | None = None  # of the open call
        self._held: Cycle | None = None
        self._since = 0.0  # in the open call, the time up to here is accounted for
        self._unlogged = 0.0  # seconds of earlier calls that are in no line yet

    @contextmanager
    def call(self, started: float | None = None) -> Iterator[CallNotes]:
        """Time a call, from `started` by `perf_counter` if it began before this block."""
        self._since = perf_counter() if started is None else started
        self._notes = notes = CallNotes()
        try:
            yield notes
        finally:
            self.release(perf_counter())
            self._notes = None
            self._unlogged += perf_counter() - self._since

    def add(self, cycle: Cycle, ended: float) -> None:
        """Log a cycle that ended at `ended`, by `perf_counter`."""
        if self._notes is None:
            self._write(cycle)
            return
        began = ended - (cycle.seconds or 0.0)
        self.release(began)
        setup = self._unlogged + max(began - self._since, 0.0)
        self._held = cycle._replace(setup_seconds=round(setup, 7))
        self._since, self._unlogged = ended, 0.0

    def release(self, now: float) -> None:
        """Write the cycle that is held, if there is one. Its output lasted until `now`."""
        cycle, notes, self._held = self._held, self._notes, None
        if cycle is None or notes is None:
            return
        output, self._since = max(now - self._since, 0.0), now
        self._write(
            cycle._replace(
                simulation_cycle=notes.simulation_cycle,
                simulation_time=notes.simulation_time,
                output_seconds=round(output, 7),
            )
        )
