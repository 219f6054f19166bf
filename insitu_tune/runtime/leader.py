"""Rank 0's side of the tuner: decide, log, and survive whatever goes wrong in either."""

import logging
import os
from dataclasses import fields
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from insitu_tune.core.errors import InputError, InsituTuneError, describe
from insitu_tune.core.machine import machine, new_run_id
from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.channel import Timing
from insitu_tune.runtime.cycle_log import CycleLog
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.model import load_model
from insitu_tune.runtime.oracle import Decision, Oracle

logger = logging.getLogger("insitu_tune")

_NO_WORKLOAD = dict.fromkeys(field.name for field in fields(Workload))


class Leader:
    """Its methods do not raise: a failure is warned of once or, if strict, kept for all ranks.

    Attributes:
        decision: The latest one.
    """

    def __init__(self, knobs: Knobs, *, ranks: int, kernel: str | None, strict: bool) -> None:
        self.decision = self._fallback = Decision(knobs.baseline, "no_model")
        self._knobs = knobs
        self._strict = strict
        self._job = {"run_id": new_run_id(), "machine": machine(), "ranks": ranks, "kernel": kernel}
        self._oracle: Oracle | None = None
        self._model_name: str | None = None
        self._log: CycleLog | None = None
        self._cycle = -1
        self._workload: Workload | None = None
        self._decision_seconds = 0.0
        self._warned: set[str] = set()
        self._error: InsituTuneError | None = None

    def load(self, model: str | os.PathLike[str] | None, variant: str) -> None:
        """Get ready to score, unless there is nothing to choose."""
        if untuned := self._knobs.untuned:
            logger.info("no model scores these knobs, so they stay at their baselines: %s", untuned)
        if os.environ.get("INSITU_TUNE", "").strip().lower() == "off":
            self._fallback = self._fallback._replace(reason="off")
        elif not self._knobs.leave_a_choice:
            self._fallback = self._fallback._replace(reason="fixed")
        elif model is not None:
            try:
                loaded = load_model(model)
                self._oracle = Oracle(loaded, variant, self._knobs)
                self._model_name = str(model)
            except Exception as error:
                self._fallback = self._fallback._replace(reason="error")
                self._fail("model", error, "running with the baseline settings")
                return
            kernel, trained_on = self._job["kernel"], loaded.card.machine.get("kernel")
            if kernel and trained_on and kernel not in trained_on:
                theirs = " and ".join(map(repr, trained_on))
                self._warn(
                    "kernel", f"the model was trained on the kernel {theirs}, not {kernel!r}"
                )

    def open_log(self, path: str | os.PathLike[str]) -> None:
        try:
            self._log = CycleLog(path, {**self._job, "model": self._model_name})
        except Exception as error:
            self._fail("log", error, "running without it")

    def decide(self, workload: Workload | Exception) -> Settings:
        """Choose for the next cycle. `workload` may be what went wrong in making one."""
        started = perf_counter()
        self._cycle += 1
        self._workload = workload if isinstance(workload, Workload) else None
        try:
            if self._workload is None:
                what = describe(workload) if isinstance(workload, Exception) else repr(workload)
                raise InputError(f"rank 0 gave no Workload ({what})")
            self.decision = self._oracle.decide(self._workload) if self._oracle else self._fallback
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
        if self._log:
            try:
                self._log.append(self._record(timing))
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

    def _record(self, timing: Timing) -> dict[str, Any]:
        settings = self.decision.settings
        return {
            "cycle": self._cycle,
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **(vars(self._workload) if self._workload else _NO_WORKLOAD),
            "batch_size": settings.batch_size,
            "delay_send": settings.delay_send,
            "launch_size": settings.launch_size,
            "extra": settings.extra,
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
