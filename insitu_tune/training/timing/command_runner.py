"""Time the user's own program, through a template of its command line. This starts no MPI."""

import math
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import IO, Any
from zlib import crc32

from insitu_tune.core.checks import is_credible
from insitu_tune.core.errors import InputError, ProgramError, describe
from insitu_tune.core.machine import machine
from insitu_tune.core.notices import warn
from insitu_tune.core.settings import SETTINGS, Settings, Size, Switch
from insitu_tune.core.workload import Workload
from insitu_tune.files.text_table import Numbers
from insitu_tune.training.corpus.runs import MEASURES, WORKLOAD_COLUMNS, Setup
from insitu_tune.training.timing.runner import Measurement, Runner

_PLACEHOLDER = re.compile(r"\{(\{\w+(?::[^{}]*)?\})\}|\{([A-Za-z][\w-]*)(?::([^{}]*))?\}")
_NAMES = (*WORKLOAD_COLUMNS, *SETTINGS, "ranks", "step_size")
_SHELL_WORDS = re.compile(r"\|\|?|&&?|;|[012]?>>?(&[12])?|<")
_REPORT = re.compile(
    rf"(?<![\w-])({'|'.join(('seconds', *MEASURES))})[\"']?\s*[=:]\s*"
    r"([+-]?[.,]?\d(?:[.,]?\d)*\.?(?:[ed][+-]?\d+)?|nan|inf|\*+)",  # stars: Fortran's overflow
    re.IGNORECASE,
)
_SECONDS_TO_END = 5.0  # for a launcher to end its ranks, before it is killed


class CommandTemplate:
    """A command line with the placeholders `names`. It is split into words, and then filled in."""

    def __init__(self, text: str) -> None:
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"cannot split the command into words: {error}") from error
        if not self._words:
            raise InputError("the command is empty")
        if word := next(filter(_SHELL_WORDS.fullmatch, self._words), None):
            raise InputError(f"the command runs without a shell; for {word!r}, use a script")
        found = [m for word in self._words for m in _PLACEHOLDER.finditer(word) if m[2]]
        self.names = frozenset(map(_checked_name, found))

    def fill(self, workload: Workload, settings: Settings, more: Mapping[str, Any]) -> list[str]:
        """Return the program and its arguments. `more` has the ranks and the step size."""
        values = {**vars(workload), **vars(settings), **more}

        def text(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            name, words = _checked_name(match), match[3]
            setting = SETTINGS.get(name)
            if isinstance(setting, Switch):
                return (words or "1/0").split("/")[not values[name]]
            if setting and values[name] is None:
                return str(values[setting.counts]) if words is None else words
            return str(values[name])

        return [_PLACEHOLDER.sub(text, word) for word in self._words]


def _checked_name(match: re.Match[str]) -> str:
    name = "flow_field" if match[2] == "field" else match[2].replace("-", "_")
    if name not in _NAMES:
        known = ", ".join(f"{{{name}}}" for name in ("field", *_NAMES[1:]))
        raise InputError(
            f"the command has the unknown placeholder {match[0]} (write {{{match[0]}}} to pass "
            f"it on as it is); the placeholders are {known}"
        )
    setting, words = SETTINGS.get(name), match[3]
    if not (words is None or isinstance(setting, Size) or (setting and words.count("/") == 1)):
        examples = ", ".join(
            f"{{{each.name}:{'all' if isinstance(each, Size) else 'yes/no'}}}"
            for each in SETTINGS.values()
        )
        raise InputError(f"cannot read {match[0]}; words may be given as in {examples}")
    return name


class CommandRunner(Runner):
    """Starts the program once for each run."""

    def __init__(
        self, command: str, fields: Sequence[str], step_size: float | None, ranks: int | None
    ) -> None:
        self._template = CommandTemplate(command)
        self.variables = self._template.names
        self._constants = {"ranks": ranks, "step_size": step_size}
        if self.variables.isdisjoint(SETTINGS):
            wanted = ", ".join(f"{{{name}}}" for name in SETTINGS)
            raise InputError(f"the command has none of {wanted}, so every run would be the same")
        for name, value in {**self._constants, "flow_field": fields or None}.items():
            if name in self.variables and value is None:
                word = name.removeprefix("flow_")
                raise InputError(f"the command has {{{word}}}: give --{word.replace('_', '-')}")
        stamp = crc32(os.fsencode(command))  # keeps different commands' runs apart
        setup = Setup(machine(), ranks, "command", f"template {stamp:08x}", step_size)
        self.setups = dict.fromkeys(fields or [""], setup)
        self._prints_time: bool | None = None

    def prepare(self, workload: Workload, limit: float) -> float:
        self._workload = workload
        return 0.0

    def time(self, settings: Settings, limit: float) -> Measurement:
        words = self._template.fill(self._workload, settings, self._constants)
        # Files, not pipes: a child that the program leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            elapsed, status = _run(words, out, err, limit)
            if status is None:
                return Measurement(elapsed, elapsed, {}, cut_off=True)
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
            warn("the command printed no seconds=..., so its start-up is timed too")
        self._prints_time = seconds is not None
        usable = {name: value for name, value in measures.items() if 0 <= value < math.inf}
        if usable.get("idle_share", 0) > 1:
            raise ProgramError(f"`{shlex.join(words)}` printed an idle_share over 1; give 0 to 1")
        return Measurement(seconds or elapsed, elapsed, usable)


def _run(
    words: list[str], out: IO[bytes], err: IO[bytes], limit: float
) -> tuple[float, int | None]:
    """Run a program. Return its time, and its exit status or None if the limit came first."""
    started = perf_counter()
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot start {words[0]}: {describe(error)}") from error
    try:
        # `wait` with a time-out polls, which would round the time up by as much as 50 ms.
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        waiter.join(None if limit == math.inf else limit)
        return perf_counter() - started, process.returncode
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(_SECONDS_TO_END)


def _reported(out: IO[bytes]) -> dict[str, float]:
    """Return the greatest printed value of each measure, since every rank may print its own."""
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
