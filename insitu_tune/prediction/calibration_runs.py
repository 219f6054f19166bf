"""The runs that `calibrate` times, and the flow that they take. No other part uses that flow."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection import Block, Domain, advect
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files.loading import LoadedField, cut_into_blocks

_POINTS = 80
_CELL = 1 / (_POINTS - 1)
_REGION = (0.1, 0.15, 0.3), (0.35, 0.45, 0.6)
_FULL_SECONDS, _MOST_FULL = 0.015, 1 << 22
ROUNDS = 15
_EARLY: Any = {"delay_send": False}


class Run(NamedTuple):
    workload: Workload
    step_size: float
    settings: Settings


def rolls(comm: Intracomm) -> LoadedField:
    """Load a closed, divergence-free flow in the unit cube: a roll about each axis. Collective."""
    shape, blocks = (_POINTS,) * 3, []
    for box in cut_into_blocks(shape, None, comm.size)[comm.rank]:
        lines = [np.linspace(0.0, 1.0, _POINTS)[part] for part in box.window]
        at, velocity = np.ix_(*lines), np.zeros((*box.shape, 3), np.float32)
        for waves, (a, b) in enumerate([(0, 1), (1, 2), (2, 0)], 1):
            first, second = np.pi * waves * at[a], np.pi * waves * at[b]
            velocity[..., a] += np.sin(first) * np.cos(second) / waves
            velocity[..., b] -= np.cos(first) * np.sin(second) / waves
        blocks.append(Block(velocity, coords=lines))
    return LoadedField("rolls", shape, blocks, Domain(blocks, comm=comm), _REGION, "")


def _run(particles: int, steps: int, seeding: str = "whole", cells: float = 0.5, **how: Any) -> Run:
    """`cells` is about how far a step goes."""
    return Run(Workload(max(particles, 1), steps, seeding), cells * _CELL, Settings(**how))


def kernel_runs(full: int) -> list[Run]:
    """Return runs for one rank alone. `full` particles keep its device busy."""
    return [
        *(_run(1, steps) for steps in (1, 2000)),
        *(_run(full // share, 1000) for share in (1024, 256, 64, 16)),
        *(_run(full, 100, cells=cells) for cells in (0.02, 0.15, 0.5)),
        *(_run(full, 100, "region", cells) for cells in (0.02, 0.2, 1.0)),
        _run(full // 8, 200, cells=0.2),
        *(_run(4 * full, steps) for steps in (1, 10)),
        _run(full // 8, 1, "region"),
        _run(1, 300, batch_size=1, **_EARLY),
        _run(256, 10, "region", launch_size=1, **_EARLY),
        _run(full // 64, 300, batch_size=1, **_EARLY),
        _run(full // 4, 100, "region", batch_size=2),
        *(_run(full // 2, 100, batch_size=size, **_EARLY) for size in (4, 16)),
        *(_run(full // 4, 100, launch_size=max(full // n, 1), **_EARLY) for n in (1024, 128)),
    ]


def network_runs(full: int, ranks: int) -> list[Run]:
    """Return runs for all ranks, in which messages, waiting and `balance` each count for much."""
    many = full * ranks // 2
    return [
        _run(1, 1),
        _run(1, 1, balance=True),
        *(_run(count, 2000, "region", 2.0) for count in (1, 16)),
        _run(64, 1000, "region", 2.0, launch_size=4, **_EARLY),
        _run(many // 16, 500, cells=2.0, batch_size=4, **_EARLY),
        _run(many // 4, 200, launch_size=max(full // 512, 1), **_EARLY),
        *(_run(many, 100, cells=cells) for cells in (0.1, 0.5, 2.0)),
        _run(many // 4, 400, cells=0.2),
        _run(many, 100, cells=0.2, batch_size=10),
        _run(many // 4, 300, cells=0.3, batch_size=30, **_EARLY),
        _run(many, 100, "region", 0.3, launch_size=max(full // 8, 1), **_EARLY),
        _run(many, 100, cells=0.2, balance=True),
        _run(4 * many, 5, "region"),
        _run(many // 4, 300, "region", 1.0),
        _run(many // 4, 300, "region", batch_size=16, **_EARLY),
        _run(many // 8, 1000, "region", launch_size=max(full // 64, 1), **_EARLY),
        _run(many // 32, 1000, "region", balance=True),
        _run(many // 4, 200, "region", 0.05, balance=True),
        _run(many // 4, 500, "region", balance=True),
        *(_run(count * many, 40, "region", balance=True) for count in (1, 3)),
    ]


class Stopwatch(NamedTuple):
    """Times runs on all the ranks of `comm` at once, as they would share a node's memory."""

    comm: Intracomm
    kernel: str
    threads: int

    def full_count(self, field: LoadedField) -> int:
        """Return a number of particles that keeps one rank's device busy for a short run."""
        count = 1024
        while (
            count < _MOST_FULL and self.time([(field, _run(count, 100))], 3).min() < _FULL_SECONDS
        ):
            count *= 2
        return count

    def time(
        self,
        runs: Sequence[tuple[LoadedField, Run]],
        repeats: int = ROUNDS,
        on_round: Callable[[int], None] = lambda _: None,
    ) -> Any:
        """Return the slowest rank's seconds, by repeat and run, after a round that warms up.

        The runs take turns, so that a change in the machine's speed touches all alike.
        """
        seeds = [field.seeds(run.workload.particles, run.workload.seeding) for field, run in runs]
        seconds = np.empty((repeats + 1, len(runs)))
        for done, row in enumerate(seconds):
            for n, (field, (workload, step_size, settings)) in enumerate(runs):
                how: Any = {"settings": settings, "kernel": self.kernel, "threads": self.threads}
                self.comm.Barrier()
                started = perf_counter()
                advect(field.domain, seeds[n], workload.steps, step_size, **how)
                row[n] = perf_counter() - started
            on_round(done)
        return np.max(self.comm.allgather(seconds), axis=0)[1:]
