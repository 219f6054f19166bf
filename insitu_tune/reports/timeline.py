"""The cycles of one workload in the order that they ran, with each one's time split into parts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.checks import is_credible
from insitu_tune.runtime.cycle_log.schema import Cycle
from insitu_tune.runtime.workload_index import Labels, labels_of


class Part(IntEnum):
    """The columns of `Timeline.seconds`."""

    SETUP = 0
    STEPPING = 1
    WAITING = 2
    OUTPUT = 3


def labels(known: Collection[Part]) -> dict[Part, str]:
    """Name these parts, in order. Where no waiting is known, stepping is the whole advection."""
    names = "set-up", "stepping" if Part.WAITING in known else "advection", "waiting", "output"
    return {part: names[part] for part in sorted(known)}


class Timeline:
    """One workload's lines of a log. A line's index in `cycles` is its position.

    Attributes:
        seconds: A row for each line and a column for each `Part`; 0 where the log does not say.
            Stepping is the advection's time less the waiting, so it holds any unknown waiting.
        known: The parts that any line gives.
        timed: Which lines have a time: those that were not skipped and did not fail.
        starts: The positions of each run's first line, and of its first timed one.
        restarts: The positions at which a run follows one that has ended, or the host goes back.
    """

    def __init__(self, hook: Labels, cycles: Sequence[Cycle]) -> None:
        name, field, seeding = hook
        self.title = ", ".join(filter(None, [name, field, f"{seeding} seeding"]))
        self.cycles = cycles
        parts = np.array([_parts(cycle) for cycle in cycles], float)
        self.known = [part for part in Part if not np.isnan(parts[:, part]).all()]
        self.timed = ~np.isnan(parts[:, Part.STEPPING])
        self.seconds: NDArray[np.float64] = np.nan_to_num(parts)
        self.starts, self.restarts = _starts_and_restarts(cycles)
        self.has_simulation_cycles = any(cycle.simulation_cycle is not None for cycle in cycles)

    def number(self, position: int) -> str:
        """Return the simulation's cycle, or else the tuner's, in brackets if the log has both."""
        cycle = self.cycles[position]
        if cycle.simulation_cycle is not None:
            return f"{cycle.simulation_cycle:,}"
        own = f"{cycle.cycle:,}" if type(cycle.cycle) is int and abs(cycle.cycle) < 2**63 else "?"
        return f"({own})" if self.has_simulation_cycles else own

    def waiting_by_rank(self) -> list[tuple[int, float]]:
        """Return the ranks that were the busiest, each with its share of the waiting, by size."""
        waited: dict[int, float] = defaultdict(float)
        for cycle, seconds in zip(self.cycles, self.seconds[:, Part.WAITING].tolist(), strict=True):
            if cycle.busiest_rank is not None and cycle.ranks != 1 and seconds:
                waited[cycle.busiest_rank] += seconds
        total = sum(waited.values())
        return sorted(((rank, own / total) for rank, own in waited.items()), key=lambda p: -p[1])


def timelines(cycles: Sequence[Cycle]) -> list[Timeline]:
    """Split a log by workload. A skipped line names none, so it joins the last one of its run."""
    groups: dict[Labels, list[Cycle]] = defaultdict(list)
    latest = {c.run_id: labels_of(c.workload) for c in reversed(cycles) if not c.skipped}
    for cycle in cycles:
        if not cycle.skipped or cycle.run_id not in latest:
            latest[cycle.run_id] = labels_of(cycle.workload)
        groups[latest[cycle.run_id]].append(cycle)
    return [Timeline(hook, own) for hook, own in groups.items()]


def _parts(cycle: Cycle) -> tuple[float | None, ...]:
    setup, output = _credible(cycle.setup_seconds), _credible(cycle.output_seconds)
    if cycle.seconds is None or cycle.idle_share is None:
        return setup, cycle.seconds, None, output
    waiting = min(cycle.idle_share, 1) * cycle.seconds
    return setup, cycle.seconds - waiting, _credible(waiting), output


def _credible(seconds: float | None) -> float | None:
    return seconds if not seconds or is_credible(seconds) else None


def _starts_and_restarts(cycles: Sequence[Cycle]) -> tuple[list[int], list[int]]:
    """Runs whose lines alternate are hooks or jobs side by side, and so no restarts."""
    ends = {cycle.run_id: position for position, cycle in enumerate(cycles)}
    reached: dict[str, int] = {}
    firsts: dict[tuple[str, bool], int] = {}
    restarts = []
    for position, cycle in enumerate(cycles):
        run, number = cycle.run_id, cycle.simulation_cycle
        if run not in reached or cycle.seconds is not None:
            firsts.setdefault((run, cycle.seconds is not None), position)
        if run not in reached:
            if position and ends[cycles[position - 1].run_id] < position:
                restarts.append(position)
        elif number is not None and number < reached[run]:
            restarts.append(position)
        reached[run] = reached.get(run, 0) if number is None else number
    return list(firsts.values()), restarts
