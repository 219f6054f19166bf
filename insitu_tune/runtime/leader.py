"""Rank 0's side of the tuner: decide, log, and survive whatever goes wrong in either."""

import logging
import os
from dataclasses import fields
from difflib import get_close_matches
from functools import lru_cache
from time import gmtime, perf_counter, strftime, time_ns
from typing import Any

from insitu_tune.core.errors import InputError, InsituTuneError, LogError, describe
from insitu_tune.core.machine import machine, new_run_id
from insitu_tune.core.values import ENGINE_KNOBS, Settings, Workload
from insitu_tune.runtime.channel import Timing
from insitu_tune.runtime.cycle_log import CycleLog, read_cycle_log
from insitu_tune.runtime.history import Cycle, cycles_of, latest
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning import Learner, Origin
from insitu_tune.runtime.model import load_model
from insitu_tune.runtime.oracle import Decision, Oracle
from insitu_tune.runtime.savings import Savings

logger = logging.getLogger("insitu_tune")

_NO_WORKLOAD = dict.fromkeys(field.name for field in fields(Workload))
_RESUMED_BYTES = 32 * 2**20  # about 60,000 cycles


class Leader:
    """Its methods do not raise: a failure is warned of once or, if strict, kept for all ranks.

    Attributes:
        decision: The latest one.
        savings: Of this run's cycles.
    """

    def __init__(self, knobs: Knobs, *, ranks: int, kernel: str | None, strict: bool) -> None:
        self.decision = self._fallback = Decision(knobs.baseline, "no_model")
        self.savings = Savings()
        self._knobs = knobs
        self._strict = strict
        self._origin = Origin(machine(), ranks, kernel if kernel is None else str(kernel))
        self._oracle: Oracle | None = None
        self._learner: Learner | None = None
        self._model_name: str | None = None
        self._without_model = "running with the baseline settings"
        self._log: CycleLog | None = None
        self._cycle = -1
        self._workload: Workload | None = None
        self._decision_seconds = 0.0
        self._warned: set[str] = set()
        self._error: InsituTuneError | None = None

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
                self._warn("knob", f"the knob {name!r} is taken as your own; did you mean {meant}?")
        if learn:
            self._without_model = "learning without it"
        elif untuned := self._knobs.untuned:
            logger.info("no model scores these knobs, so they stay at their baselines: %s", untuned)
        if model is not None:
            self._load_oracle(model, variant)
        if learn:
            self._learner = Learner(
                self._knobs,
                self._oracle,
                origin=self._origin,
                variant=variant,
                seed=seed,
                on_model_error=lambda error: self._fail("model", error, self._without_model),
            )

    def open_log(self, path: str | os.PathLike[str]) -> None:
        """Learn from the cycles that it holds, and append this run's."""
        try:
            job = {"run_id": new_run_id(), **self._origin._asdict(), "model": self._model_name}
            self._log = CycleLog(path, job)
        except Exception as error:
            self._fail("log", error, "running without it")
            return
        if self._learner and os.path.isfile(path):
            try:
                self._learner.resume(self._earlier_cycles(path))
            except Exception as error:
                self._warn("resume", f"{describe(error)}; not resuming from {path}")

    def decide(self, workload: Workload | Exception) -> Settings:
        """Choose for the next cycle. `workload` may be what went wrong in making one."""
        started = perf_counter()
        self._cycle += 1
        self._workload = workload if isinstance(workload, Workload) else None
        try:
            if self._workload is None:
                what = describe(workload) if isinstance(workload, Exception) else repr(workload)
                raise InputError(f"rank 0 gave no Workload ({what})")
            decider = self._learner or self._oracle
            self.decision = decider.decide(self._workload) if decider else self._fallback
        except Exception as error:
            self.decision = Decision(self._knobs.baseline, "error")
            topic = "model" if self._workload else "workload"
            self._fail(topic, error, "running with the baseline settings")
        self._decision_seconds = perf_counter() - started
        if self.decision.caveat:
            self._warn("caveat", self.decision.caveat)
        logger.info("cycle %d: %s (%s)", self._cycle, self.decision.settings, self.decision.reason)
        return self.decision.settings

    def finish_cycle(self, timing: Timing) -> None:
        baseline = self.decision.settings == self._knobs.baseline
        self._learn(timing, baseline)
        if self._log:
            try:
                self._log.append(self._record(timing, baseline))
            except Exception as error:
                self._fail("log", error, "cycles go unlogged until it can be written")

    def close(self) -> None:
        if self._log:
            try:
                self._log.close()
            except Exception as error:
                self._fail("log", error, "its last lines may be missing")

    def take_error(self) -> InsituTuneError | None:
        """Return, once, the failure that a strict tuner must raise."""
        error, self._error = self._error, None
        return error

    def _learn(self, timing: Timing, baseline: bool) -> None:
        settings, (seconds, work, _), started = self.decision.settings, timing, perf_counter()
        if not (self._learner and self._workload):
            if seconds is not None:
                self.savings.count(baseline, seconds, self._decision_seconds)
            return
        try:
            self._learner.observe(settings, seconds, work)
            self._decision_seconds += perf_counter() - started
            self.savings.add(
                Cycle(self._workload, settings, seconds, work, baseline, self._decision_seconds)
            )
        except Exception as error:
            self._fail("learning", error, "that cycle is not learned from")

    def _earlier_cycles(self, path: str | os.PathLike[str]) -> list[Cycle]:
        def damaged(error: LogError) -> None:
            self._warn("resume", f"{error}; resuming from the log's other lines")

        return list(cycles_of(latest(read_cycle_log(path, _RESUMED_BYTES, damaged)), damaged))

    def _load_oracle(self, model: str | os.PathLike[str], variant: str) -> None:
        try:
            self._oracle = Oracle(load_model(model), variant, self._knobs, ranks=self._origin.ranks)
            self._model_name = str(model)
        except Exception as error:
            self._fallback = self._fallback._replace(reason="error")
            self._fail("model", error, self._without_model)
            return
        kernel, trained_on = self._origin.kernel, self._oracle.card.machine.get("kernel")
        if kernel and trained_on and kernel not in trained_on:
            theirs = " and ".join(map(repr, trained_on))
            self._warn("kernel", f"the model was trained on the kernel {theirs}, not {kernel!r}")

    def _record(self, timing: Timing, baseline: bool) -> dict[str, Any]:
        settings = self.decision.settings
        return {
            "cycle": self._cycle,
            "timestamp": _timestamp(),
            **(vars(self._workload) if self._workload else _NO_WORKLOAD),
            "batch_size": settings.batch_size,
            "delay_send": settings.delay_send,
            "launch_size": settings.launch_size,
            "extra": settings.extra,
            "baseline": baseline,
            "reason": self.decision.reason,
            "caveat": self.decision.caveat,
            "predicted_speedup": self.decision.predicted_speedup,
            "seconds": timing.seconds,
            "work": timing.work,
            "failed": timing.failed,
            "decision_seconds": round(self._decision_seconds, 7),
        }

    def _fail(self, topic: str, error: Exception, consequence: str) -> None:
        if not self._strict:
            self._warn(topic, f"{describe(error)}; {consequence}")
        elif self._error is None:
            ours = isinstance(error, InsituTuneError)
            self._error = error if ours else InsituTuneError(describe(error))  # type: ignore[assignment]

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("insitu-tune: warning: %s", message)


def _timestamp() -> str:
    second, nanoseconds = divmod(time_ns(), 10**9)
    return f"{_to_the_second(second)}.{nanoseconds // 10**6:03d}+00:00"


@lru_cache(maxsize=1)  # datetime's own formatting would be a twentieth of a cycle's cost
def _to_the_second(second: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second))
