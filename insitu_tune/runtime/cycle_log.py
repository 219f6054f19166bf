"""The cycle log: JSON Lines, one line a cycle."""

import json
import math
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.notices import Notices, warn
from insitu_tune.runtime.line_file import LineFile

FORMAT = 1
_OPENING = f'{{"format": {FORMAT}, "run_id": '
_SAMPLE = 2**20  # characters from a file's start that tell whether it is a log


def as_logged(value: object) -> Any:
    """Return a value as the log gives it back: what JSON cannot hold becomes its repr."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, tuple):
        return tuple(map(as_logged, plain))
    if isinstance(plain, int | str | None) or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    return repr(plain)


_ENCODER = json.JSONEncoder(default=as_logged, allow_nan=False, check_circular=False)


def members(values: Mapping[str, Any]) -> str:
    """Encode a JSON object without its braces."""
    return _ENCODER.encode(values)[1:-1]


class CycleLog:
    """Every line starts with the format, and with the `constants` of the run."""

    def __init__(self, path: str | os.PathLike[str], constants: Mapping[str, Any]) -> None:
        self._start = members({"format": FORMAT, **constants})
        self._notices = Notices(strict=False)
        try:
            self._path = Path(path).absolute()
            if _holds_something_else(self._path):
                raise LogError(f"{path} is not a cycle log, so it is left as it is")
            self._file = LineFile(self._path, None if _is_job_output(self._path) else self._moved)
        except (OSError, TypeError, ValueError) as error:
            raise LogError(f"cannot open the cycle log {path}: {describe(error)}") from error

    def append(self, record: Mapping[str, Any] | str) -> None:
        """Write a line. Text is taken as its `members`, encoded already."""
        try:
            encoded = record if isinstance(record, str) else members(record)
            self._file.append(f"{{{self._start}, {encoded}}}")
        except (OSError, ValueError) as error:
            raise self._unwritten(error) from error

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            raise self._unwritten(error) from error

    def _moved(self) -> None:
        if _holds_something_else(self._path):
            raise OSError(0, "another kind of file has taken its place")
        told = f"the cycle log {self._path} has been removed or replaced; it is opened anew"
        self._notices.warn("moved", told)

    def _unwritten(self, error: Exception) -> LogError:
        return LogError(f"cannot write the cycle log {self._path}: {describe(error)}")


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
    on_torn: Callable[[str], None] = warn,
) -> Iterator[dict[str, Any]]:
    """Yield the log's records in order, passing over lines that a kill left torn.

    Args:
        last_bytes: Read only the records that lie so near its end.
        on_damage: Told of any other line that is no record.
        on_torn: Given, at the end, a sentence that counts the torn lines. An unended last line
            is not counted: its job may be writing it.
    """
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise LogError(f"cannot read the cycle log {path}: it is not a regular file")
        start = 0 if last_bytes is None else max(status.st_size - last_bytes, 0)
        counted = f" of its last {last_bytes:,} bytes" if start else ""
        torn = first_torn = 0
        for number, line in enumerate(_lines(path, start), start=1):
            try:
                record, is_torn = _parse(line)
                if record and record["format"] != FORMAT:
                    raise LogError(
                        f"it has format {record['format']!r:.40}; this release reads {FORMAT}"
                    )
            except LogError as error:
                on_damage(LogError(f"{path}, line {number}{counted}: {error}"))
                continue
            if is_torn and line.endswith("\n"):
                torn, first_torn = torn + 1, first_torn or number
            if record:
                yield record
    except OSError as error:
        raise LogError(f"cannot read the cycle log {path}: {describe(error)}") from error
    if torn:
        lines = "1 torn line, line" if torn == 1 else f"{torn:,} torn lines, from line"
        on_torn(f"{path}: passed over {lines} {first_torn}{counted}")


def _holds_something_else(path: Path) -> bool:
    """Whether a file has, near its start, lines that are foreign to a log and no cycle's."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or _is_job_output(path):
        return False
    foreign, left = False, _SAMPLE
    with _opened(path) as file:
        while line := file.readline(left):
            left -= len(line)
            try:
                record, torn = _parse(line)
            except LogError:
                foreign = True
                continue
            if record and "cycle" in record:
                return False
            foreign |= record is not None or (torn and not left)
    return foreign


def _is_job_output(path: Path) -> bool:
    """`/dev/stdout` is a regular file in a batch job, and is meant to be shared."""
    return path.parent == Path("/dev") or path.parent.name == "fd"


def _opened(path: str | os.PathLike[str]) -> TextIO:
    return open(path, encoding="utf-8-sig", errors="replace")


def _lines(path: str | os.PathLike[str], start: int) -> Iterator[str]:
    with _opened(path) as file:
        if start:
            os.lseek(file.fileno(), start, os.SEEK_SET)
            file.readline()
        yield from file


def _parse(line: str) -> tuple[dict[str, Any] | None, bool]:
    """Return the line's record, if it has one, and whether it starts with a torn one."""
    # A crash can leave zeros; logs that were joined can have a byte-order mark within.
    if not (text := line.strip("\0\ufeff \t\n,")):
        return None, False
    values = _decoded(text)
    torn = values is None and text.startswith("{")
    # Another job that shares the log writes straight on from a torn line.
    if torn and (values := _decoded(text[max(text.rfind(_OPENING), 0) :])) is None:
        return None, True
    if not isinstance(values, dict) or "format" not in values:
        raise LogError("this is not a line of a cycle log")
    return values, torn


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return None
