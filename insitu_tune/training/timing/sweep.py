"""Time workloads with the default and other settings, into a corpus."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.errors import InputError, ProgramError, TimeLimitError
from insitu_tune.core.machine import new_run_id
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.timing import open_runner, plan
from insitu_tune.training.timing.budgeted_runner import CUT_OFF, BudgetedRunner, TooLongError
from insitu_tune.training.timing.runner import Runner, check_fit

_TRIALS_BETWEEN_DEFAULTS = 3
_LEAST_DEFAULTS = 3  # the median of two would follow a spike in either


@dataclass
class SweepProgress:
    """Counts of trials, which are runs with other settings than the default."""

    planned: int
    done: int  # those of earlier sweeps included
    rows_written: int = 0
    passed_over: int = 0  # workloads that did not fit in the time left
    cut_off: int = 0
    failures: list[str] = field(default_factory=list)  # of the user's program

    def describe(self) -> str:
        text = f"{self.rows_written} runs added"
        if self.cut_off:
            text += f", {self.cut_off} of them cut off"
        text += f"; {self.done} of {self.planned} trials done"
        if self.done < self.planned:
            text += "; run the same command to go on"
        if self.passed_over:
            text += f" ({self.passed_over} workloads did not fit in the time left)"
        return text


class Sweep:
    """A sweep that is ready to run. Making one, and running it, are collective.

    Args:
        out: The corpus. Trials that it holds already are not made again.
        particles: With `steps` and `seedings`, the grid of workloads. Default: a wide one.
        max_work: The default grid stops at this many particle steps.
        trials: How many of the paper's settings to try on each workload of the grid.
        launch_trials: How many more with a launch size. Default: half as many.
        balance_trials: How many more with `balance`. Default: half of `launch_trials`.
        gaps: How many gaps in the grid to fill. Default: one for every 8 of its trials.
        cut_off: Stop a trial that takes this many times as long as the default.
        shard: As in `(3, 8)`: make only that part of the plan.
        runner: From `open_runner`. Without one, `fields`, `step_size`, `array`, `kernel`,
            `comm`, `command` and `ranks` are passed to `open_runner`.
    """

    def __init__(
        self,
        out: Path,
        *,
        fields: Sequence[str] = (),
        particles: Sequence[int] = (),
        steps: Sequence[int] = (),
        seedings: Sequence[str] = (),
        max_work: int = plan.MAX_WORK,
        trials: int = 24,
        launch_trials: int | None = None,
        balance_trials: int | None = None,
        gaps: int | None = None,
        cut_off: float = CUT_OFF,
        shard: tuple[int, int] = (1, 1),
        step_size: float | None = None,
        array: str | None = None,
        kernel: str = "cpu",
        comm: Intracomm | None = None,
        command: str | None = None,
        ranks: int | None = None,
        runner: Runner | None = None,
    ) -> None:
        given: dict[str, Any] = {"step_size": step_size, "array": array, "comm": comm}
        given |= {"command": command, "ranks": ranks}
        if runner is None:
            runner = open_runner(fields, kernel=kernel, **given)
        elif any((fields, kernel != "cpu", *given.values())):
            raise InputError("give either a runner, or the arguments of open_runner")

        def make_groups() -> list[plan.TrialGroup]:
            workloads = plan.runner_workloads(runner, particles, steps, seedings, max_work)
            count = as_count(trials, "trials")
            more = {"launch_trials": launch_trials, "gaps": gaps, "balance_trials": balance_trials}
            counts = {name: as_count(n, name) for name, n in more.items() if n is not None}
            groups = plan.plan_groups(workloads, runner.variables, count, **counts)
            if not (groups or count):
                raise InputError(
                    "there is nothing to time: give --trials, --launch-trials or, "
                    "on two ranks or more, --balance-trials"
                )
            return plan.shard_of(groups, *shard)

        groups = runner.on_leader(make_groups)
        self._budgeted = BudgetedRunner(runner, out, cut_off)
        timed = Counter((run.workload, run.settings) for run in self._budgeted.earlier)
        planned = sum(len(group.trials) for group in groups)
        self.progress = SweepProgress(planned, 0, failures=self._budgeted.failures)
        for group in groups:
            for trial in list(group.trials):
                if timed[group.workload, trial]:
                    timed[group.workload, trial] -= 1
                    self._mark_done(group, trial)
        check_fit(runner, (group.workload for group in groups if group.trials))
        # The last sweep may have stopped at a trial that outlasts any budget, so that goes last.
        stopped_at = [run.workload for run in self._budgeted.earlier[-1:]]
        last = next((g for g in groups if g.trials and g.workload in stopped_at), None)
        self._groups = sorted(groups, key=lambda group: group is last)

    def run(
        self, budget: float = math.inf, report: Callable[[SweepProgress], None] = lambda _: None
    ) -> SweepProgress:
        """Time the trials, until the plan is done or `budget` seconds are spent."""
        self._budgeted.set_budget(budget)
        if not self._groups:  # a shard of a small plan
            self._budgeted.ensure_corpus()
        too_long: set[Workload] = set()
        with suppress(TimeLimitError):  # every finished run is in the corpus
            for group in self._groups:
                if not group.trials or group.workload in too_long:
                    continue
                try:
                    self._time_group(group)
                except TooLongError:
                    too_long.add(group.workload)
                    self.progress.passed_over += 1
                if self._budgeted.should_give_up:
                    break
                if not self._budgeted.never_worked:
                    report(self.progress)
        if self._budgeted.never_worked:
            raise ProgramError(self._budgeted.failures[0])
        return self.progress

    def _time_group(self, group: plan.TrialGroup) -> None:
        self._budgeted.warm_up(group.workload)
        schedule = []
        for place, trial in enumerate(group.trials):
            schedule += [Settings()] * (place % _TRIALS_BETWEEN_DEFAULTS == 0) + [trial]
        schedule.append(Settings())
        schedule[:0] = [Settings()] * (_LEAST_DEFAULTS - schedule.count(Settings()))
        # An id for each group compares a trial with the default runs nearest in time.
        run_id = new_run_id()
        for settings in schedule:
            try:
                run = self._budgeted.run(group.workload, settings, run_id)
            except ProgramError:
                if settings == Settings():
                    return
                continue
            self.progress.rows_written += 1
            self.progress.cut_off += run.cut_off
            if settings != Settings():
                self._mark_done(group, settings)

    def _mark_done(self, group: plan.TrialGroup, trial: Settings) -> None:
        group.trials.remove(trial)
        self.progress.done += 1
