"""What the C library calls on rank 0. C does the MPI, so nothing here may start it."""

import os
import signal  # noqa: F401  # importing it takes SIGINT, which C undoes only while it starts us
import struct
from collections.abc import Hashable
from typing import Any

from insitu_tune.core.errors import InputError, InsituTuneError, LogError, ModelError, describe
from insitu_tune.core.launcher_env import launched
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.channel import Timing
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.leader import Leader, logger
from insitu_tune.runtime.surrogate.oracle import as_variant

# These are spelt out in adaptors/c/insitu_tune.h, reply.h and decider.c.
_VERSION = 1
_STATUSES = ((InputError, 1), (ModelError, 2), (LogError, 3), (Exception, 4))
_MOST_EXTRAS = 8
_REPLY = struct.Struct(f"={4 + _MOST_EXTRAS}q511sx")


class Decider:
    """Every method returns a packed reply: a status, the settings and a message."""

    def __init__(self, version: int) -> None:
        if version != _VERSION:
            raise InsituTuneError("the C library is of another release; build it again")
        self._listed: dict[str, list[Hashable]] = {}
        self._leader: Leader

    def list_value(self, name: bytes, given: bool, value: int) -> bytes:
        """Declare a knob, and if one is `given`, a value of it. A size of 0 is all."""
        knob = name.decode(errors="replace")
        values = self._listed.setdefault(knob, [])
        if given:
            values.append(None if knob in ("batch_size", "launch_size") and not value else value)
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
        try:
            knobs = Knobs({name: values or "auto" for name, values in self._listed.items()} or None)
            variant = as_variant({1: "I", 2: "II"}.get(oracle, oracle))
        except InputError as error:
            return _reply(error=error)
        if ranks == 1 and (launch := launched()) and launch.several and launch.speaks:
            logger.warning(
                "insitu-tune: warning: %s started several processes, but this tuner has one rank; "
                "unless that is meant, the launcher does not belong to the program's MPI",
                launch.launcher,
            )
        self._leader = Leader(knobs, ranks=ranks, kernel=_text(kernel), strict=bool(strict))
        self._leader.load(os.fsdecode(model) if model else None, variant, bool(learn), seed)
        if log:
            self._leader.open_log(os.fsdecode(log))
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
        return self._reply(self._leader.decide(workload))

    def finish(self, seconds: float, work: float, failed: bool) -> bytes:
        """Any error waits for the next broadcast. Negative `work` is none."""
        self._leader.finish_cycle(
            Timing(None if failed else seconds, work if work >= 0 else None, bool(failed))
        )
        return _reply()

    def summary(self) -> bytes:
        return _reply(text=str(self._leader.savings.summary()))

    def close(self) -> bytes:
        self._leader.close()
        return self._reply(Settings())

    def _reply(self, settings: Settings) -> bytes:
        return _reply(settings, self._leader.take_error())


def _reply(
    settings: Settings | None = None, error: Exception | None = None, text: str = ""
) -> bytes:
    settings = settings or Settings()
    status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 0)
    sizes = settings.batch_size or 0, settings.delay_send, settings.launch_size or 0
    extras = [*settings.extra.values(), *[0] * _MOST_EXTRAS][:_MOST_EXTRAS]
    message = describe(error) if error else text
    return _REPLY.pack(status, *sizes, *extras, message.encode(errors="replace"))


def _text(value: bytes | None) -> str | None:
    return value.decode(errors="replace") if value else None
