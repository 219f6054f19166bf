"""The cycle log: JSON Lines, one line a cycle."""

import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.core.errors import LogError, describe

FORMAT = 1


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else repr(value)


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False, check_circular=False)


class CycleLog:
    """Appends each line with one unbuffered write, so a kill loses no finished cycle.

    Every line starts with the format, and with the `constants` of the run.
    """

    def __init__(self, path: str | os.PathLike[str], constants: Mapping[str, Any]) -> None:
        self._start = _ENCODER.encode({"format": FORMAT, **constants})[:-1] + ", "
        try:
            self._path = Path(path)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Without O_NONBLOCK, a pipe that nobody reads would stop the simulation.
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
            self._descriptor = os.open(self._path, flags, 0o666)
        except (OSError, TypeError, ValueError) as error:
            raise LogError(f"cannot open the cycle log {path}: {describe(error)}") from error
        self._torn = self._ends_in_mid_line()

    def append(self, record: Mapping[str, Any]) -> None:
        try:
            line = ("\n" * self._torn + self._start + _ENCODER.encode(record)[1:] + "\n").encode()
            while line:
                line = line[os.write(self._descriptor, line) :]
                self._torn = bool(line)
        except (OSError, ValueError) as error:
            raise LogError(f"cannot write the cycle log {self._path}: {describe(error)}") from error

    def close(self) -> None:
        try:
            os.close(self._descriptor)
        except OSError as error:  # a network file system may report a lost write only now
            raise LogError(f"cannot write the cycle log {self._path}: {describe(error)}") from error

    def _ends_in_mid_line(self) -> bool:
        with suppress(OSError):
            status = os.fstat(self._descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                with self._path.open("rb") as file:
                    file.seek(-1, os.SEEK_END)
                    return file.read(1) != b"\n"
        return False


def is_cycle_log(path: Path) -> bool:
    """Whether this is a regular file that is named, or starts, as a log does."""
    with suppress(OSError):
        if path.is_file():
            if path.suffix.lower() == ".jsonl":
                return True
            with path.open("rb") as file:
                return file.read(4096).lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"{")
    return False


def refuse(error: LogError) -> None:
    raise error


def read_cycle_log(
    path: str | os.PathLike[str],
    last_bytes: int | None = None,
    on_damage: Callable[[LogError], None] = refuse,
) -> Iterator[dict[str, Any]]:
    """Yield the log's records in order, passing over lines that a kill left torn.

    With `last_bytes`, only those that lie so near its end. `on_damage` is told of any
    other line that is no record.
    """
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise LogError(f"cannot read the cycle log {path}: it is not a regular file")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            counted = ""
            if last_bytes is not None and status.st_size > last_bytes:
                os.lseek(file.fileno(), status.st_size - last_bytes, os.SEEK_SET)
                file.readline()
                counted = f" of its last {last_bytes:,} bytes"
            for number, line in enumerate(file, start=1):
                try:
                    if record := _parse(line):
                        yield record
                except LogError as error:
                    on_damage(LogError(f"{path}, line {number}{counted}: {error}"))
    except OSError as error:
        raise LogError(f"cannot read the cycle log {path}: {describe(error)}") from error


def _parse(line: str) -> dict[str, Any] | None:
    line = line.strip("\0 \t\n,")  # after a crash, a file can end in zeros
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        if not line or line.startswith("{"):
            return None
        record = None
    if not isinstance(record, dict) or "format" not in record:
        raise LogError("this is not a line of a cycle log")
    if record["format"] != FORMAT:
        raise LogError(f"it has format {record['format']!r}; this release reads {FORMAT}")
    return record
