"""Rank 0's side of the tuner: it decides, learns and logs, and survives a failure in each."""

import os
from difflib import get_close_matches
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

from insitu_tune.core.errors import InputError, LogError, describe
from insitu_tune.core.machine import machine, new_run_id
from insitu_tune.core.notices import Notices, logger
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.broadcast import CycleTime
from insitu_tune.runtime.cycle_log.call_timer import CallTimer
from insitu_tune.runtime.cycle_log.reader import recent_cycles
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.cycle_log.schema import NO_WORKLOAD, Cycle, timestamp
from insitu_tune.runtime.cycle_log.writer import LogWriter
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning.learner import Learner, Origin
from insitu_tune.runtime.savings import Savings
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Decision, LastCycle, Oracle
from insitu_tune.runtime.surrogate.waiting import WaitingHistory

_AT_BASELINE, _WITHOUT_MODEL = "running with the baseline settings", "learning without it"
_MOST_ZEROS = 20
_Path = str | os.PathLike[str]


class PendingCycle(NamedTuple):
    """A cycle that has been decided, and not yet timed."""

    number: int
    workload: Workload
    decision: Decision
    decision_seconds: float = 0.0


class Controller:
    """Chooses each cycle's settings on rank 0, without MPI. The arguments are those of `Tuner`.

    Nothing here raises, since the other ranks would be left waiting.

    Attributes:
        notices: Warns of a failure once or, if strict, keeps it for all ranks to raise.
        latest: The cycle that was decided last.
        call_timer: Adds the times of set-up and output to each cycle, on its way to the log.
    """

    def __init__(
        self,
        knobs: Knobs,
        model: _Path | None,
        log: _Path | None,
        variant: str,
        learn: bool,
        ranks: int,
        kernel: str | None,
        seed: int,
        strict: bool,
    ) -> None:
        self.notices, self.savings, self._knobs = Notices(strict), Savings(), knobs
        origin = Origin(machine(), ranks, kernel if kernel is None else str(kernel))
        self._oracle: Oracle | None = None
        if (switch := os.environ.get("INSITU_TUNE", "").strip().lower()) not in ("", "on", "off"):
            self.notices.warn("switch", f"INSITU_TUNE={switch} is ignored; it takes on or off")
        if switch == "off":
            reason, learn = Reason.OFF, False
        elif not knobs.leave_a_choice:
            reason, learn = Reason.FIXED, False
        else:
            reason = Reason.NO_MODEL if model is None else Reason.ERROR
            self._review_knobs(learn)
            if model is not None:
                self._oracle = self._load_oracle(model, variant, origin, learn)
        self._fallback = Decision(knobs.baseline, reason)  # without an oracle or a learner
        self.latest = PendingCycle(-1, NO_WORKLOAD, Decision(knobs.baseline, Reason.NO_MODEL))
        self._run = (new_run_id(), *origin, str(model) if self._oracle else None)
        new_learner = partial(
            Learner,
            knobs,
            self._oracle,
            origin=origin,
            variant=variant,
            seed=seed,
            on_model_error=partial(self.notices.fail, "model", consequence=_WITHOUT_MODEL),
        )
        self._learner, self._zeros = new_learner() if learn else None, 0
        reads_waiting = not learn and self._oracle and self._oracle.reads_waiting
        self._waiting = WaitingHistory() if reads_waiting else None
        self._log: LogWriter | None = None
        self.call_timer, self._numbers = CallTimer(self._write), count()
        if log is None:
            return
        try:
            self._log = LogWriter(log)
        except Exception as error:
            self.notices.fail("log", error, "running without it")
        if self._learner and self._log and os.path.isfile(log):
            try:
                self._learner.resume(map(self._recall, recent_cycles(log, self._warn_of_damage)))
            except Exception as error:
                self._learner = new_learner()
                self.notices.warn("resume", f"{describe(error)}; not resuming from {log}")

    def decide(self, workload: Workload | Exception) -> Settings:
        """Choose for the next cycle. `workload` may be the error that was raised in making one."""
        started = perf_counter()
        given = workload if isinstance(workload, Workload) else None
        try:
            if given is None:
                what = describe(workload) if isinstance(workload, Exception) else repr(workload)
                raise InputError(f"rank 0 gave no Workload ({what})")
            if self._learner:
                decision = self._learner.decide(given)
            elif self._oracle:
                last = self._waiting.last(given) if self._waiting else None
                decision = self._oracle.decide(given, last)
            else:
                decision = self._fallback
        except Exception as error:
            decision = Decision(self._knobs.baseline, Reason.ERROR)
            self.notices.fail("model" if given else "workload", error, _AT_BASELINE)
        number, seconds = next(self._numbers), perf_counter() - started
        self.latest = PendingCycle(number, given or NO_WORKLOAD, decision, seconds)
        oracle, caveat = self._oracle, decision.caveat
        if caveat and given and oracle and oracle.merits_warning(given, caveat):
            self.notices.warn("caveat", caveat)
        logger.info("cycle %d: %s (%s)", number, decision.settings, decision.reason)
        return decision.settings

    def finish_cycle(self, time: CycleTime, pending: PendingCycle | None = None) -> None:
        """Learn from a cycle, by default the latest; log it; and add it to the savings."""
        number, workload, decision, overhead = pending or self.latest
        settings, reason, speedup, caveat = decision
        baseline = settings is self._knobs.baseline or settings == self._knobs.baseline
        seconds, work, failed, idle, busiest, cut_off = time
        share = idle / seconds if seconds and idle is not None else None
        ended = perf_counter()
        try:
            try:
                if self._learner:
                    self._learner.observe(
                        settings, seconds, work, share, workload=workload, cut_off=cut_off
                    )
                    overhead += perf_counter() - ended
                    self._watch_for_zeros(not cut_off and 0 in (seconds, work))
                elif self._waiting and share is not None and not cut_off:
                    self._waiting.add(workload, LastCycle(settings, share))
            finally:  # even on Ctrl-C, the cycle gets its line
                stamp = timestamp() if self._log else ""
                chosen = number, stamp, workload, settings, baseline, reason, caveat, speedup
                values: Any = *self._run, *chosen, seconds, work, failed, overhead, share, busiest
                # By position, since keywords would add several percent to a cycle.
                cycle = Cycle(*values)
                if cut_off:
                    cycle = cycle._replace(cut_off=True)
                self.call_timer.add(cycle, ended)
            # Only the learner runs the baseline among other settings.
            self.savings.add(cycle, compare=self._learner is not None)
        except Exception as error:
            self.notices.fail("learning", error, "that cycle is not learned from")

    def skip_cycle(self, reason: str) -> None:
        """Log a cycle that did not run. It takes a number, and nothing is learned from it."""
        which = next(self._numbers), timestamp(), NO_WORKLOAD, self._knobs.baseline, True
        self.call_timer.add(Cycle(*self._run, *which, reason, skipped=True), perf_counter())

    def close(self) -> None:
        self.call_timer.release(perf_counter())
        log, self._log = self._log, None
        if log:
            try:
                log.close()
            except Exception as error:
                self.notices.fail("log", error, "its last lines may be missing")

    def _write(self, cycle: Cycle) -> None:
        if self._log:
            try:
                self._log.append(cycle)
            except Exception as error:
                self.notices.fail("log", error, "its latest lines wait in memory")

    def _watch_for_zeros(self, is_zero: bool) -> None:
        self._zeros = self._zeros + 1 if is_zero else 0
        if self._zeros == _MOST_ZEROS:
            message = f"{_MOST_ZEROS} cycles in a row had no time or no work, so nothing is learned"
            self.notices.warn("zeros", message)

    def _recall(self, cycle: Cycle) -> Cycle:
        """Give an earlier job's cycle to the savings. That job may have had another baseline."""
        settings = self._knobs.recognise(cycle.settings) or cycle.settings
        baseline = settings == self._knobs.baseline
        self.savings.recall(cycle._replace(settings=settings, baseline=baseline))
        return cycle

    def _warn_of_damage(self, error: LogError) -> None:
        self.notices.warn("resume", f"{error}; resuming from the log's other lines")

    def _review_knobs(self, learn: bool) -> None:
        """Point out a declared knob that looks misspelt, and those that nothing will tune."""
        declared = self._knobs.declared
        for name in declared:
            for meant in get_close_matches(name.lower(), self._knobs.built_in, 1, 0.9):
                message = f"the knob {name!r} is taken as your own; did you mean {meant}?"
                self.notices.warn("knob", message)
        if not learn and (untuned := [name for name in declared if len(declared[name]) > 1]):
            logger.info("no model scores these knobs, so they stay at their baselines: %s", untuned)

    def _load_oracle(
        self, model: _Path, variant: str, origin: Origin, learn: bool
    ) -> Oracle | None:
        try:
            oracle = Oracle(
                load_model(model), variant, self._knobs, ranks=origin.ranks, kernel=origin.kernel
            )
        except Exception as error:
            self.notices.fail("model", error, _WITHOUT_MODEL if learn else _AT_BASELINE)
            return None
        kernel, trained_on = origin.kernel, oracle.card.machine.get("kernel")
        if kernel and trained_on and kernel not in trained_on:
            theirs = " and ".join(map(repr, trained_on))
            message = f"the model was trained on the kernel {theirs}, not {kernel!r}"
            self.notices.warn("kernel", message)
        return oracle
