"""Time runs into a corpus within a time budget, and cut off those that take far too long."""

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
from insitu_tune.training.timing.runner import Measurement, Runner, simulates

CUT_OFF = 10.0
_MOST_FAILURES = 3  # after which a program that has never worked is given up
_GRACE = 0.25  # seconds, so that a hiccup of the machine does not cut off a short run


class TooLongError(TimeLimitError):
    """This workload does not fit in the time left, though a smaller one may."""


class BudgetedRunner:
    """Wraps a `Runner` and a corpus. Making one is collective, and so are its methods.

    The methods raise `TimeLimitError` once the budget is spent. By default there is no budget.

    Args:
        out: The corpus, or a writer that other runners share.

    Attributes:
        earlier: The runs that the corpus already held, of this runner's fields and setups.
        failures: The messages of the user's program's failures, since the budget was set.
    """

    def __init__(self, runner: Runner, out: Path | CorpusWriter, cut_off: float = CUT_OFF) -> None:
        if not cut_off > 1:
            raise InputError(f"the cut-off must be a factor over 1, not {cut_off}")
        self._runner, self._cut_off = runner, cut_off
        self.simulates = simulates(runner)
        # Only rank 0 writes with it.
        self.writer = (
            out if isinstance(out, CorpusWriter) else runner.on_root(lambda: CorpusWriter(out))
        )
        runs, setups = self.writer.earlier, runner.setups
        self.earlier = [r for r in runs if r.setup == setups.get(r.workload.flow_field or "")]
        self.failures: list[str] = []
        self._has_worked = bool(self.earlier)
        self._deadline = self._too_much_work = math.inf
        self._warm: Workload | None = None
        self._default: Measurement | None = None  # the warm workload's last default run

    @property
    def never_worked(self) -> bool:
        """Whether the user's program has failed, and has no run in the corpus."""
        return bool(self.failures) and not self._has_worked

    @property
    def should_give_up(self) -> bool:
        return self.never_worked and len(self.failures) >= _MOST_FAILURES

    def ensure_corpus(self) -> None:
        """Create the corpus even if it has no run, for the commands that will be given its name."""
        self._runner.on_root(self.writer.ensure_header)

    def set_budget(self, seconds: float) -> None:
        self._deadline, self._too_much_work, self._warm = perf_counter() + seconds, math.inf, None
        self.failures.clear()

    def warm_up(self, workload: Workload) -> None:
        """Raise `TooLongError` if a default run and one more would not fit in the time left."""
        self._warm = self._default = None
        if (
            workload.particles * workload.steps >= self._too_much_work
            or 2 * self._runner.prepare(workload, self._time_left()) > self._time_left()
        ):
            raise TooLongError
        self._warm = workload

    def run(self, workload: Workload, settings: Settings, run_id: str, cut: bool = True) -> Run:
        """Time a run, and return it once it is in the corpus. `cut` lets it be cut off.

        A workload's first run raises `TooLongError` once it has taken half of the time left,
        since a user's program gives no estimate beforehand.
        """
        if workload != self._warm:
            self.warm_up(workload)
        cut = cut and settings != Settings()
        if cut and self._default is None:
            self._default = self._time(workload, Settings(), cut=False)  # to know where to cut off
        seconds, _, measures, cut_off = timed = self._time(workload, settings, cut)
        if settings == Settings():
            self._default = timed
        setup = self._runner.setups[workload.flow_field or ""]
        run = Run(workload, settings, setup, run_id, seconds, None, cut_off, measures)
        self._runner.on_root(lambda: self.writer.append(run))
        self._has_worked = True
        return run

    def _time(self, workload: Workload, settings: Settings, cut: bool) -> Measurement:
        left, default = self._time_left(), self._default
        if self.simulates:  # the limit is in simulated seconds; the budget is checked between runs
            limit = self._cut_off * default.seconds if default and cut else math.inf
            return self._runner.time(settings, limit)
        limit = left / 2 if default is None else math.inf
        if default and cut:
            counted = min(default.seconds, default.elapsed)
            limit = self._cut_off * counted + 2 * (default.elapsed - counted) + _GRACE
        try:
            timed = self._runner.time(settings, min(left, limit))
        except ProgramError as error:
            self.failures.append(str(error))
            raise
        if timed.cut_off:
            if default is None:
                self._too_much_work = workload.particles * workload.steps
                raise TooLongError
            if left < limit:
                raise TimeLimitError("the budget is spent")
            start_up = default.elapsed - default.seconds
            return timed._replace(seconds=timed.elapsed - start_up)
        return timed

    def _time_left(self) -> float:
        if (left := self._runner.on_root(lambda: self._deadline - perf_counter())) <= 0:
            raise TimeLimitError("the budget is spent")
        return left


def undisturbed(seconds: Sequence[float]) -> float:
    """Return the mean of the faster half of the times, since noise only ever slows a run."""
    return mean(sorted(seconds)[: math.ceil(len(seconds) / 2)])
