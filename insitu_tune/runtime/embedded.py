"""What the C library calls on rank 0. C does the MPI, so nothing here may start it."""

import os
import signal  # noqa: F401  # this sets a SIGINT handler, which C undoes only at start-up
from collections.abc import Hashable
from typing import Any

from insitu_tune.core.c_reply import check_version, packed
from insitu_tune.core.errors import InputError
from insitu_tune.core.launcher_env import launched
from insitu_tune.core.notices import warn
from insitu_tune.core.settings import SETTINGS, Settings, Size
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.broadcast import CycleTime
from insitu_tune.runtime.controller import Controller
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.oracle import as_variant

# These are spelt out in adaptors/c/insitu_tune.h and decider.c.
_VERSION = 1
_STRUCT_SETTINGS = ("batch_size", "delay_send", "launch_size")
_DEFAULTS = Settings()


class Decider:
    """The controller as built C libraries call it: `list_value` for each knob, then `start`.

    Every method returns a packed reply: a status, the settings and a message.
    """

    def __init__(self, version: int) -> None:
        check_version(version, _VERSION)
        self._listed: dict[str, list[Hashable]] = {}
        self._controller: Controller

    def list_value(self, name: bytes, given: bool, value: int) -> bytes:
        """Declare a knob, and if one is `given`, a value of it. A size of 0 is all."""
        knob = name.decode(errors="replace")
        values = self._listed.setdefault(knob, [])
        if given:
            is_size = knob in _STRUCT_SETTINGS and isinstance(SETTINGS[knob], Size)
            values.append(None if is_size and not value else value)
        return _reply()

    def start(
        self,
        model: bytes | None,
        log: bytes | None,
        kernel: bytes | None,
        ranks: int,
        oracle: int,
        learn: bool,
        strict: bool,
        seed: int,
    ) -> bytes:
        listed = {name: values or "auto" for name, values in self._listed.items()}
        try:
            knobs = Knobs(listed or None, _STRUCT_SETTINGS)
            variant = as_variant({1: "I", 2: "II"}.get(oracle, oracle))
        except InputError as error:
            return _reply(error=error)
        if ranks == 1 and (launch := launched()) and launch.several and launch.is_reporter:
            warn(
                f"{launch.launcher} started several processes, but this tuner has one rank; "
                "unless that is meant, the launcher does not belong to the program's MPI"
            )
        model_path, log_path = (os.fsdecode(path) if path else None for path in (model, log))
        self._controller = Controller(
            knobs, model_path, log_path, variant, learn, ranks, _text(kernel), seed, strict
        )
        return self._reply(knobs.baseline)

    def choose(
        self,
        given: bool,
        particles: int,
        steps: int,
        seeding: int,
        flow_field: bytes | None,
        name: bytes | None,
        imbalance: float,
    ) -> bytes:
        workload: Workload | Exception = InputError("the pointer is null")
        if given:
            word: Any = {0: "whole", 1: "region"}.get(seeding, seeding)
            try:
                known: dict[str, Any] = {"name": _text(name), "imbalance": imbalance or None}
                workload = Workload(particles, steps, word, _text(flow_field), **known)
            except InputError as error:
                workload = error
        return self._reply(self._controller.decide(workload))

    def finish(
        self, seconds: float, work: float, failed: bool, idle: float = -1.0, busiest_rank: int = 0
    ) -> bytes:
        """Any error waits for the next broadcast. Negative `work` or `idle` is none."""
        time = CycleTime(None if failed else seconds, work if work >= 0 else None, bool(failed))
        if idle >= 0 and not failed:
            time = time._replace(idle_seconds=idle, busiest_rank=busiest_rank)
        self._controller.finish_cycle(time)
        return _reply()

    def summary(self) -> bytes:
        return _reply(text=str(self._controller.savings.summary()))

    def close(self) -> bytes:
        self._controller.close()
        return self._reply(_DEFAULTS)

    def _reply(self, settings: Settings) -> bytes:
        return _reply(settings, self._controller.notices.take_error())


def _reply(settings: Settings = _DEFAULTS, error: Exception | None = None, text: str = "") -> bytes:
    numbers = [getattr(settings, name) or 0 for name in _STRUCT_SETTINGS]
    extras: Any = settings.extra.values()
    return packed([*numbers, *extras], error, text)


def _text(value: bytes | None) -> str | None:
    return value.decode(errors="replace") if value else None
