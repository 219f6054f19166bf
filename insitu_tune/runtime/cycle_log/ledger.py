"""Account in the log for the whole of a caller's time: before each cycle, in it, and after it."""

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


class Ledger:
    """Passes cycles on to `write`. One that ends within a `call` waits for the end of that call.

    So a line is written once, with the time of the output that followed its cycle.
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
        """Log a cycle that ended at that time."""
        if self._notes is None:
            self._write(cycle)
            return
        began = ended - (cycle.seconds or 0.0)
        self.release(began)
        setup = self._unlogged + max(began - self._since, 0.0)
        self._held = cycle._replace(setup_seconds=round(setup, 7))
        self._since, self._unlogged = ended, 0.0

    def release(self, now: float) -> None:
        """Write the line that waits, if there is one. Its output lasted until `now`."""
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
