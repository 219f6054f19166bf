"""Time workloads on the user's own program. This process starts no MPI."""

import logging
import math
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import IO
from zlib import crc32

from insitu_tune.core.errors import InputError, ProgramError, describe
from insitu_tune.core.machine import machine
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files.text_table import Numbers
from insitu_tune.training.corpus.runs import MEASURES, Setup, is_credible
from insitu_tune.training.timing.runner import Shared, Timed
from insitu_tune.training.timing.template import Template

_REPORT = re.compile(
    rf"(?<![\w-])({'|'.join(('seconds', *MEASURES))})[\"']?\s*[=:]\s*"
    r"([+-]?[.,]?\d(?:[.,]?\d)*\.?(?:[ed][+-]?\d+)?|nan|inf|\*+)",  # stars: Fortran's overflow
    re.IGNORECASE,
)
_PATIENCE = 5.0  # seconds for a launcher to end its ranks, before it is killed


class CommandRunner:
    """A `Runner` that starts the program once for each run."""

    def __init__(
        self, command: str, fields: Sequence[str], step_size: float | None, ranks: int | None
    ) -> None:
        self._template = Template(command)
        self.variables = self._template.names
        self._constants = {"ranks": ranks, "step_size": step_size}
        if not self.variables & {"batch_size", "delay_send", "launch_size"}:
            raise InputError(
                "the command has none of {batch_size}, {delay_send} and {launch_size}, "
                "so every run would be the same"
            )
        for name, value in {**self._constants, "flow_field": fields or None}.items():
            if name in self.variables and value is None:
                word = name.removeprefix("flow_")
                raise InputError(f"the command has {{{word}}}: give --{word.replace('_', '-')}")
        stamp = crc32(os.fsencode(command))  # another command's runs are not this one's
        setup = Setup(machine(), ranks, "command", f"template {stamp:08x}", step_size)
        self.setups = dict.fromkeys(fields or [""], setup)
        self._prints_time: bool | None = None

    def on_leader(self, action: Callable[[], Shared]) -> Shared:
        return action()

    def prepare(self, workload: Workload, limit: float) -> float:
        self._workload = workload
        return 0.0

    def time(self, settings: Settings, limit: float) -> Timed:
        words = self._template.fill(self._workload, settings, self._constants)
        # Files, not pipes: a child that the program leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            elapsed, status = _run(words, out, err, limit)
            if status is None:
                return Timed(elapsed, elapsed, {}, cut_off=True)
            if status:
                how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
                said = _last_line(err) or _last_line(out)
                raise ProgramError(f"`{shlex.join(words)}` {how}{': ' * bool(said)}{said}")
            measures = _reported(out)
        seconds = measures.pop("seconds", None)
        if seconds is not None and not is_credible(seconds):
            raise ProgramError(f"`{shlex.join(words)}` printed a time of {seconds} seconds")
        if self._prints_time not in (None, seconds is not None):
            raise ProgramError(f"`{shlex.join(words)}` prints its time in some runs only")
        if self._prints_time is None and seconds is None:
            logging.getLogger("insitu_tune").warning(
                "insitu-tune: the command printed no seconds=..., so its start-up is timed too"
            )
        self._prints_time = seconds is not None
        usable = {name: value for name, value in measures.items() if 0 <= value < math.inf}
        return Timed(seconds or elapsed, elapsed, usable)


def _run(
    words: list[str], out: IO[bytes], err: IO[bytes], limit: float
) -> tuple[float, int | None]:
    """Return the time, and the exit status unless the limit came first."""
    started = perf_counter()
    with _started(words, out, err) as process:
        # `wait` with a time-out polls, which would round the time up by as much as 50 ms.
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        waiter.join(None if limit == math.inf else limit)
        return perf_counter() - started, process.returncode


@contextmanager
def _started(words: list[str], out: IO[bytes], err: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot start {words[0]}: {describe(error)}") from error
    try:
        yield process
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(_PATIENCE)


def _reported(out: IO[bytes]) -> dict[str, float]:
    """The greatest of each measure, since every rank may print its own."""
    found: dict[str, float] = {}
    out.seek(0)
    for line in out:
        for name, number in _REPORT.findall(line.decode(errors="replace").lower()):
            try:
                value = Numbers([number]).read(number)
            except ValueError as error:
                raise ProgramError(f"cannot read the {name} that was printed: {error}") from error
            found[name] = max(value, found.get(name, value))
    return found


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - 400, 0))
    return file.read().decode(errors="replace").strip().rpartition("\n")[2]
