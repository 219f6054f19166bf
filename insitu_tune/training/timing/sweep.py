"""Time workloads with the default and other settings, into a corpus."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm
from insitu_tune.core.errors import InputError, ProgramError, TimeLimitError
from insitu_tune.core.machine import new_run_id
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.timing import (
    open_replays,
    open_runner,
    plan,
    real_ranks,
    refuse_for_replays,
)
from insitu_tune.training.timing.budgeted_runner import CUT_OFF, BudgetedRunner, TooLongError
from insitu_tune.training.timing.runner import Runner, simulates

_TRIALS_BETWEEN_DEFAULTS = 3
_REPLAY_ID = "replay"  # for every simulated run, since a replay does not drift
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
    simulated: bool = False

    def describe(self) -> str:
        text = f"{self.rows_written} {'simulated ' * self.simulated}runs added"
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
        simulate: Replay the runs on this process, for each count of `ranks`, with `costs`.
        runner: From `open_runner`, or the list from `open_replays`. Without one, `fields` and
            the arguments from `step_size` on are passed to one of those.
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
        ranks: int | Sequence[int] | None = None,
        simulate: bool = False,
        costs: str | os.PathLike[str] | None = None,
        runner: Runner | Sequence[Runner] | None = None,
    ) -> None:
        given: dict[str, Any] = {"step_size": step_size, "array": array, "ranks": ranks}
        if runner is not None:
            if any((fields, kernel != "cpu", comm, command, simulate, costs, *given.values())):
                raise InputError("give either a runner, or the arguments of open_runner")
        elif simulate:
            refuse_for_replays(kernel, 1, command)
            if comm is not None and comm.size > 1:
                raise InputError("a simulated sweep runs on one process, so it takes no comm")
            runner = open_replays(fields, costs=costs, **given)
        else:
            given["ranks"] = real_ranks(ranks, costs)
            runner = open_runner(fields, kernel=kernel, comm=comm, command=command, **given)
        runners = list(runner) if isinstance(runner, Sequence) else [runner]
        if not runners or (len(runners) > 1 and not all(map(simulates, runners))):
            raise InputError("give one runner, or several that simulate")

        def make_groups(runner: Runner) -> list[plan.TrialGroup]:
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
            if simulates(runner):
                groups = plan.for_replay(groups, next(iter(runner.setups.values())).ranks or 1)
            return plan.shard_of(groups, *shard)

        plans = [each.on_root(partial(make_groups, each)) for each in runners]
        self._first = first = BudgetedRunner(runners[0], out, cut_off)
        self._budgeted = [first, *(BudgetedRunner(r, first.writer, cut_off) for r in runners[1:])]
        self.progress = SweepProgress(0, 0, failures=first.failures, simulated=first.simulates)
        tasks = []
        for each, budgeted, groups in zip(runners, self._budgeted, plans, strict=True):
            tasks.append([(budgeted, group) for group in self._remaining(budgeted, groups)])
            each.check_workloads([group.workload for group in groups if group.trials])
        # The rank counts take turns, so that a sweep that stops early has covered them alike.
        self._tasks = [task for turn in itertools.zip_longest(*tasks) for task in turn if task]

    def run(
        self, budget: float = math.inf, report: Callable[[SweepProgress], None] = lambda _: None
    ) -> SweepProgress:
        """Time the trials, until the plan is done or `budget` seconds are spent."""
        for budgeted in self._budgeted:
            budgeted.set_budget(budget)
        if not self._tasks:  # a shard of a small plan
            self._first.ensure_corpus()
        too_long: set[Workload] = set()
        with suppress(TimeLimitError):  # every finished run is in the corpus
            for budgeted, group in self._tasks:
                if not group.trials or group.workload in too_long:
                    continue
                try:
                    self._time_group(budgeted, group)
                except TooLongError:
                    too_long.add(group.workload)
                    self.progress.passed_over += 1
                if budgeted.should_give_up:
                    break
                if not budgeted.never_worked:
                    report(self.progress)
        if self._first.never_worked:
            raise ProgramError(self._first.failures[0])
        return self.progress

    def _remaining(
        self, budgeted: BudgetedRunner, groups: list[plan.TrialGroup]
    ) -> list[plan.TrialGroup]:
        """Count the trials, strike out those that the corpus has, and order the groups."""
        timed = Counter((run.workload, run.settings) for run in budgeted.earlier)
        self.progress.planned += sum(len(group.trials) for group in groups)
        for group in groups:
            for trial in list(group.trials):
                if timed[group.workload, trial]:
                    timed[group.workload, trial] -= 1
                    self._mark_done(group, trial)
        # The last sweep may have stopped at a trial that outlasts any budget, so that goes last.
        stopped_at = [run.workload for run in budgeted.earlier[-1:]]
        last = next((g for g in groups if g.trials and g.workload in stopped_at), None)
        return sorted(groups, key=lambda group: group is last)

    def _time_group(self, budgeted: BudgetedRunner, group: plan.TrialGroup) -> None:
        budgeted.warm_up(group.workload)
        if budgeted.simulates:
            has_default = any(run[:2] == (group.workload, Settings()) for run in budgeted.earlier)
            run_id, schedule = _REPLAY_ID, [Settings()] * (not has_default) + group.trials
        else:  # an id for each group compares a trial with the default runs nearest in time
            run_id, schedule = new_run_id(), _among_defaults(group.trials)
        for settings in schedule:
            try:
                run = budgeted.run(group.workload, settings, run_id)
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


def _among_defaults(trials: Sequence[Settings]) -> list[Settings]:
    schedule = []
    for place, trial in enumerate(trials):
        schedule += [Settings()] * (place % _TRIALS_BETWEEN_DEFAULTS == 0) + [trial]
    schedule.append(Settings())
    return [Settings()] * (_LEAST_DEFAULTS - schedule.count(Settings())) + schedule
