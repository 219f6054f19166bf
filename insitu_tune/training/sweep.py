"""Time workloads on our engine, with the default and other settings, into a corpus."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from insitu_tune.advection import Counters, Seeds, advect
from insitu_tune.advection.engine import checked_step_size
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.core.collective import or_world, together
from insitu_tune.core.errors import InputError, TimeLimitError
from insitu_tune.core.machine import machine, new_run_id
from insitu_tune.core.values import Settings, Workload, as_count
from insitu_tune.files import analytic
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.training.corpus import Run, Setup
from insitu_tune.training.corpus_writer import CorpusWriter
from insitu_tune.training.plan import plan_workloads, shuffle_key, trial_settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_TRIALS_A_VISIT = 6
_TRIALS_BETWEEN_DEFAULTS = 3
_WARM_UP_STEPS = 100


@dataclass
class SweepProgress:
    """Counts of trials, which are runs with other settings than the default."""

    planned: int
    done: int  # those of earlier sweeps included
    rows_written: int = 0
    passed_over: int = 0  # workloads that did not fit in the time left


class _Case(NamedTuple):
    workload: Workload
    setup: Setup
    field: LoadedField
    step_size: float


class Sweep:
    """A sweep that is ready to run. Making one, and running it, are collective.

    Args:
        out: The corpus. Trials that it holds already are not made again.
        fields: Files or built-in fields. Default: all that are built in.
        particles: With `steps` and `seedings`, the workloads. Default: a wide grid.
        trials: How many settings to try on each workload.
        step_size: Default: half a cell at each field's top speed.
        array: The velocity array, for files.
    """

    def __init__(
        self,
        out: Path,
        *,
        fields: Sequence[str] = (),
        particles: Sequence[int] = (),
        steps: Sequence[int] = (),
        seedings: Sequence[str] = (),
        trials: int = 24,
        step_size: float | None = None,
        array: str | None = None,
        kernel: str = "cpu",
        comm: Intracomm | None = None,
    ) -> None:
        self._comm = comm = or_world(comm)
        self._deadline = math.inf
        with together(comm):
            self._trials = as_count(trials, "trials", minimum=1)
            find_kernel(kernel)
            if array is not None and not any(Path(source).is_file() for source in fields):
                raise InputError("an array was named, but no field is a file")
            plan_workloads("", particles, steps, seedings)
            given_step = None if step_size is None else checked_step_size(step_size)
            self._writer = CorpusWriter(out) if comm.rank == 0 else None

        self._cases: list[_Case] = []
        for source in dict.fromkeys(fields or analytic.NAMES):
            field = load_field(source, array=array if Path(source).is_file() else None, comm=comm)
            step = given_step or _half_cell_step(field)
            grid = f"{'x'.join(map(str, field.shape))} {field.checksum}".strip()
            setup = Setup(comm.bcast(machine()), comm.size, kernel, grid, step)
            workloads = plan_workloads(field.name, particles, steps, seedings)
            self._cases += [_Case(workload, setup, field, step) for workload in workloads]
        self._cases.sort(key=lambda case: shuffle_key(case.workload))

        earlier = self._writer.earlier if self._writer else []
        tried = Counter((run.workload, run.setup) for run in earlier if run.settings != Settings())
        self._done: list[int] = comm.bcast([min(tried[case[:2]], trials) for case in self._cases])
        self.progress = SweepProgress(self._trials * len(self._cases), sum(self._done))

    def run(
        self, budget: float = math.inf, report: Callable[[SweepProgress], None] = lambda _: None
    ) -> SweepProgress:
        """Go round the workloads until the plan is done or `budget` seconds are spent."""
        self._deadline = perf_counter() + budget
        waiting = set(range(len(self._cases)))
        try:
            while waiting := {n for n in waiting if self._done[n] < self._trials}:
                # An id for each round compares a trial with the default runs nearest in time.
                run_id = new_run_id()
                fewest = min(self._done[n] // _TRIALS_A_VISIT for n in waiting)
                for number in sorted(
                    n for n in waiting if self._done[n] // _TRIALS_A_VISIT == fewest
                ):
                    if not self._visit(number, run_id):
                        waiting.remove(number)
                        self.progress.passed_over += 1
                    report(self.progress)
        except TimeLimitError:
            pass  # the budget is spent, and every finished run is in the corpus
        return self.progress

    def _visit(self, number: int, run_id: str) -> bool:
        """Warm up, then run the next trials among default runs. False if they would not fit."""
        case, comm = self._cases[number], self._comm
        workload = case.workload
        self._time_left()
        seeds = case.field.seeds(workload.particles, workload.seeding)
        imbalance = max(comm.allgather(len(seeds.positions))) * comm.size / workload.particles
        warm_up_steps = min(workload.steps, _WARM_UP_STEPS)
        seconds, _ = self._time(case, seeds, warm_up_steps, Settings())
        if 2 * seconds * workload.steps / warm_up_steps > self._time_left():
            return False

        first = self._done[number]
        schedule = []
        for place, trial in enumerate(range(first, min(first + _TRIALS_A_VISIT, self._trials))):
            schedule += [Settings()] * (place % _TRIALS_BETWEEN_DEFAULTS == 0)
            schedule.append(trial_settings(workload, trial))
        for settings in [*schedule, Settings()]:
            seconds, counters = self._time(case, seeds, workload.steps, settings)
            measures = {
                "imbalance": imbalance,
                "comm_seconds": counters.comm_seconds,
                "messages": counters.messages,
                "messages_per_launch": counters.messages / max(counters.launches, 1),
            }
            with together(comm):
                if self._writer:
                    self._writer.append(
                        Run(workload, settings, case.setup, run_id, seconds), measures
                    )
            self.progress.rows_written += 1
            self.progress.done += settings != Settings()
            self._done[number] += settings != Settings()
        return True

    def _time(
        self, case: _Case, seeds: Seeds, steps: int, settings: Settings
    ) -> tuple[float, Counters]:
        limit = self._time_left()  # this also starts the ranks together
        started = perf_counter()
        result = advect(
            case.field.domain,
            seeds,
            steps,
            case.step_size,
            settings=settings,
            kernel=case.setup.kernel,
            time_limit=limit,
        )
        return max(self._comm.allgather(perf_counter() - started)), result.counters

    def _time_left(self) -> float:
        left: float = min(self._comm.allgather(self._deadline - perf_counter()))
        if left <= 0:
            raise TimeLimitError("the sweep's budget is spent")
        return left


def _half_cell_step(field: LoadedField) -> float:
    """The step in which the fastest flow crosses half of a typical cell."""
    comm = field.domain.comm
    with together(comm):
        speeds = (np.linalg.norm(layer, axis=-1) for b in field.blocks for layer in b.velocity)
        own = max((float(s[np.isfinite(s)].max(initial=0.0)) for s in speeds), default=0.0)
    if (fastest := max(comm.allgather(own))) == 0:
        raise InputError(f"the field {field.name} has no flow to time")
    cell = min(np.median(np.diff(axis.coords)) for axis in field.domain.axes)
    return float(f"{0.5 * cell / fastest:.2g}")
