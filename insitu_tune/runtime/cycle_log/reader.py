"""Read the log, whatever a kill, a crash or an editor has done to it."""

import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.notices import logger, warn
from insitu_tune.runtime.cycle_log.schema import FORMAT, Cycle, decode

_OPENING = f'{{"format": {FORMAT}, "{Cycle._fields[0]}": '
_SAMPLE = 2**20  # characters from a file's start that tell whether it is a log
_RESUMED_BYTES = 32 * 2**20  # about 45,000 cycles
_RESUMED_CYCLES = 3000  # of one hook; older ones count for little with the learner
_HOOK_AND_ORIGIN = ("name", "flow_field", "seeding", "machine", "ranks", "kernel")
_open = partial(open, encoding="utf-8-sig", errors="replace")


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
        last_bytes: Read only the records within so many bytes of the end.
        on_damage: Called for any other line that is not a record.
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


def cycles_of(
    records: Iterable[Mapping[str, Any]], on_damage: Callable[[LogError], None] = refuse
) -> Iterator[Cycle]:
    for record in records:
        try:
            yield decode(record)
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            number = f"{record.get('cycle')!r:.40}"
            on_damage(LogError(f"the record of cycle {number} is damaged ({describe(error)})"))


def recent_cycles(
    path: str | os.PathLike[str], on_damage: Callable[[LogError], None]
) -> Iterator[Cycle]:
    """Yield what a restart learns from: the latest cycles of each hook on each machine.

    The log is read twice, first only to count, so that no record is held in memory.
    """

    def kind(record: Mapping[str, Any]) -> str:
        return str([record.get(key) for key in _HOOK_AND_ORIGIN])

    read = partial(read_cycle_log, path, _RESUMED_BYTES, on_damage)
    # A kill is the usual reason for a restart, so its torn line is worth no warning.
    to_come = Counter(map(kind, read(on_torn=logger.info)))
    for record in read(on_torn=lambda _: None):
        to_come[own := kind(record)] -= 1
        if to_come[own] < _RESUMED_CYCLES:
            yield from cycles_of([record], on_damage)


def holds_something_else(path: Path) -> bool:
    """Whether a file has, near its start, lines that do not belong in a log, and no cycle."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    foreign, left = False, _SAMPLE
    with _open(path) as file:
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


def _lines(path: str | os.PathLike[str], start: int) -> Iterator[str]:
    with _open(path) as file:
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
