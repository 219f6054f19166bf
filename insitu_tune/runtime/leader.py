"""Rank 0's side of the tuner: decide, log, and survive whatever goes wrong in either."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from time import perf_counter

from insitu_tune.core.errors import InputError, InsituTuneError, LogError, describe
from insitu_tune.core.machine import machine, new_run_id
from insitu_tune.core.notices import Notices
from insitu_tune.core.notices import logger as logger
from insitu_tune.core.settings import ENGINE_KNOBS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.channel import Timing
from insitu_tune.runtime.cycle_log import CycleLog
from insitu_tune.runtime.history import Cycle
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning import Learner, Origin
from insitu_tune.runtime.resume import earlier_cycles
from insitu_tune.runtime.savings import Savings
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Decision, Oracle
from insitu_tune.runtime.turn import Turn

_AT_BASELINE, _WITHOUT_MODEL = "running with the baseline settings", "learning without it"


class Leader:
    """Its methods do not raise: a failure is warned of once or, if strict, kept for all ranks.

    Attributes:
        turn: The latest one.
        savings: Of this run's cycles.
    """

    def __init__(self, knobs: Knobs, *, ranks: int, kernel: str | None, strict: bool) -> None:
        self._fallback = Decision(knobs.baseline, "no_model")
        self.turn = Turn(-1, None, self._fallback)
        self.savings = Savings()
        self._knobs = knobs
        self._notices = Notices(strict)
        self._origin = Origin(machine(), ranks, kernel if kernel is None else str(kernel))
        self._oracle: Oracle | None = None
        self._learner: Learner | None = None
        self._new_learner: Callable[[], Learner]
        self._model_name: str | None = None
        self._log: CycleLog | None = None

    @property
    def decision(self) -> Decision:
        return self.turn.decision

    def load(
        self, model: str | os.PathLike[str] | None, variant: str, learn: bool = False, seed: int = 0
    ) -> None:
        """Get ready to score and to learn, unless there is nothing to choose."""
        if os.environ.get("INSITU_TUNE", "").strip().lower() == "off":
            self._fallback = self._fallback._replace(reason="off")
            return
        if not self._knobs.leave_a_choice:
            self._fallback = self._fallback._replace(reason="fixed")
            return
        for name in self._knobs.declared:
            for meant in get_close_matches(name.lower(), ENGINE_KNOBS, 1, 0.9):
                doubt = f"the knob {name!r} is taken as your own; did you mean {meant}?"
                self._notices.warn("knob", doubt)
        if not learn and (untuned := self._knobs.untuned):
            logger.info("no model scores these knobs, so they stay at their baselines: %s", untuned)
        if model is not None:
            self._load_oracle(model, variant, _WITHOUT_MODEL if learn else _AT_BASELINE)
        if learn:
            self._new_learner = partial(
                Learner,
                self._knobs,
                self._oracle,
                origin=self._origin,
                variant=variant,
                seed=seed,
                on_model_error=partial(self._notices.fail, "model", consequence=_WITHOUT_MODEL),
            )
            self._learner = self._new_learner()

    def open_log(self, path: str | os.PathLike[str]) -> None:
        """Learn from the cycles that it holds, and append this run's."""

        def damaged(error: LogError) -> None:
            self._notices.warn("resume", f"{error}; resuming from the log's other lines")

        try:
            job = {"run_id": new_run_id(), **self._origin._asdict(), "model": self._model_name}
            self._log = CycleLog(path, job)
        except Exception as error:
            self._notices.fail("log", error, "running without it")
            return
        if self._learner and os.path.isfile(path):
            try:
                self._learner.resume(earlier_cycles(path, damaged))
            except Exception as error:
                self._learner = self._new_learner()
                self._notices.warn("resume", f"{describe(error)}; not resuming from {path}")

    def decide(self, workload: Workload | Exception) -> Settings:
        """Choose for the next cycle. `workload` may be what went wrong in making one."""
        started, pending = perf_counter(), None
        given = workload if isinstance(workload, Workload) else None
        try:
            if given is None:
                what = describe(workload) if isinstance(workload, Exception) else repr(workload)
                raise InputError(f"rank 0 gave no Workload ({what})")
            if self._learner:
                decision, pending = self._learner.decide(given), self._learner.pending
            else:
                decision = self._oracle.decide(given) if self._oracle else self._fallback
        except Exception as error:
            decision = Decision(self._knobs.baseline, "error")
            self._notices.fail("model" if given else "workload", error, _AT_BASELINE)
        number = self.turn.number + 1
        self.turn = Turn(number, given, decision, perf_counter() - started, pending)
        if decision.caveat and given and self._oracle and self._oracle.merits_warning(given):
            self._notices.warn("caveat", decision.caveat)
        logger.info("cycle %d: %s (%s)", number, decision.settings, decision.reason)
        return decision.settings

    def finish_cycle(self, timing: Timing, turn: Turn | None = None) -> None:
        """Learn from a turn, by default the latest, and log it."""
        turn = turn or self.turn
        baseline, overhead = turn.decision.settings == self._knobs.baseline, turn.seconds
        try:
            overhead = self._learn(turn, timing, baseline)
        except Exception as error:
            self._notices.fail("learning", error, "that cycle is not learned from")
        finally:  # even on Ctrl-C
            if self._log:
                try:
                    self._log.append(turn.logged(timing, baseline, overhead))
                except Exception as error:
                    self._notices.fail("log", error, "its latest lines wait in memory")

    def close(self) -> None:
        if self._log:
            try:
                self._log.close()
            except Exception as error:
                self._notices.fail("log", error, "its last lines may be missing")

    def take_error(self) -> InsituTuneError | None:
        """Return, once, the failure that a strict tuner must raise."""
        return self._notices.take_error()

    def _learn(self, turn: Turn, timing: Timing, baseline: bool) -> float:
        """Return the seconds of deciding and of learning."""
        settings, (seconds, work, _), started = turn.decision.settings, timing, perf_counter()
        if not (self._learner and turn.workload):
            if seconds is not None:
                self.savings.count(baseline, seconds, turn.seconds)
            return turn.seconds
        self._learner.pending = turn.pending  # a cycle inside this one has had its own
        self._learner.observe(settings, seconds, work)
        overhead = turn.seconds + perf_counter() - started
        self.savings.add(Cycle(turn.workload, settings, seconds, work, baseline, overhead))
        return overhead

    def _load_oracle(self, model: str | os.PathLike[str], variant: str, otherwise: str) -> None:
        try:
            self._oracle = Oracle(load_model(model), variant, self._knobs, ranks=self._origin.ranks)
            self._model_name = str(model)
        except Exception as error:
            self._fallback = self._fallback._replace(reason="error")
            self._notices.fail("model", error, otherwise)
            return
        kernel, trained_on = self._origin.kernel, self._oracle.card.machine.get("kernel")
        if kernel and trained_on and kernel not in trained_on:
            theirs = " and ".join(map(repr, trained_on))
            message = f"the model was trained on the kernel {theirs}, not {kernel!r}"
            self._notices.warn("kernel", message)
