"""Make timed runs into a corpus, within a budget, and cut off those that run away."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from time import perf_counter

from insitu_tune.core.errors import InputError, ProgramError, TimeLimitError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.writer import CorpusWriter
from insitu_tune.training.timing.runner import Runner, Timed

CUT_OFF = 10.0
HOPELESS = 3  # failures after which a program that has never worked is given up
_GRACE = 0.25  # seconds, so that a hiccup of the machine does not cut off a short run


class TooLongError(TimeLimitError):
    """This workload does not fit in the time left, though a smaller one may."""


class Bench:
    """Its methods are collective. Each raises `TimeLimitError` once the budget is spent.

    Attributes:
        earlier: The runs that the corpus held already, of this runner's fields and setups.
        failures: Of the user's program, since `start`.
    """

    def __init__(self, runner: Runner, out: Path, cut_off: float = CUT_OFF) -> None:
        if not cut_off > 1:
            raise InputError(f"the cut-off must be a factor over 1, not {cut_off}")
        self._runner, self._cut_off = runner, cut_off
        self._deadline = math.inf
        self.earlier = runner.on_leader(lambda: self._open(out))
        self.failures: list[str] = []
        self._has_worked = bool(self.earlier)
        self._too_much_work = math.inf

    @property
    def never_worked(self) -> bool:
        """Whether the user's program has failed, and has no run in the corpus."""
        return bool(self.failures) and not self._has_worked

    @property
    def hopeless(self) -> bool:
        """Whether to give up on the user's program."""
        return self.never_worked and len(self.failures) >= HOPELESS

    def leave_a_corpus(self) -> None:
        """Even with no run, for the commands that will be given its name."""
        self._runner.on_leader(lambda: self._writer.ensure_header())

    def start(self, budget: float) -> None:
        self._deadline = perf_counter() + budget
        self._too_much_work = math.inf
        self.failures.clear()

    def prepare(self, workload: Workload) -> bool:
        """Warm up for `workload`. False if a default run and one more would not fit."""
        self._workload = workload
        self._default: Timed | None = None
        if _work(workload) >= self._too_much_work:
            return False
        return 2 * self._runner.prepare(workload, self._time_left()) <= self._time_left()

    def run(self, settings: Settings, run_id: str, patient: bool = False) -> Run:
        """Time the prepared workload, and return the run once it is in the corpus.

        A `patient` run is not cut off. A workload's first run raises `TooLongError` once it
        has taken half of the time left, since a program cannot say beforehand that it will.
        """
        if self._default is None and settings != Settings() and not patient:
            self._time(Settings())  # to know where to cut off
        seconds, _, measures, cut_off = self._time(settings, patient)
        setup = self._runner.setups[self._workload.flow_field or ""]
        run = Run(self._workload, settings, setup, run_id, seconds, None, cut_off, measures)
        self._runner.on_leader(lambda: self._writer.append(run))
        self._has_worked = True
        return run

    def _time(self, settings: Settings, patient: bool = False) -> Timed:
        left, default = self._time_left(), self._default
        if default is None:
            limit = left / 2
        elif patient or settings == Settings():
            limit = math.inf
        else:
            counted = min(default.seconds, default.elapsed)
            limit = self._cut_off * counted + 2 * (default.elapsed - counted) + _GRACE
        try:
            timed = self._runner.time(settings, min(left, limit))
        except ProgramError as error:
            self.failures.append(str(error))
            raise
        if timed.cut_off:
            if default is None:
                self._too_much_work = _work(self._workload)
                raise TooLongError("the workload does not fit in the time left")
            if left < limit:
                raise TimeLimitError("the budget is spent")
            start_up = default.elapsed - default.seconds
            return timed._replace(seconds=timed.elapsed - start_up)
        if settings == Settings():
            self._default = timed
        return timed

    def _open(self, out: Path) -> list[Run]:
        self._writer = CorpusWriter(out)
        setups = self._runner.setups
        return [
            r for r in self._writer.earlier if r.setup == setups.get(r.workload.flow_field or "")
        ]

    def _time_left(self) -> float:
        if (left := self._runner.on_leader(lambda: self._deadline - perf_counter())) <= 0:
            raise TimeLimitError("the budget is spent")
        return left


def _work(workload: Workload) -> int:
    return workload.particles * workload.steps


def undisturbed(seconds: Sequence[float]) -> float:
    """The mean of the faster half: what disturbs a run only ever slows it."""
    return mean(sorted(seconds)[: math.ceil(len(seconds) / 2)])
