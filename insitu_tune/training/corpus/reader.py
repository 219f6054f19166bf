"""Read a corpus of timed runs: a sweep's CSV file, a user's own table, or a cycle log."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from insitu_tune.core.checks import as_count, is_credible
from insitu_tune.core.errors import CorpusError, InputError
from insitu_tune.core.settings import SETTINGS, Setting, Settings, Size
from insitu_tune.core.workload import SEEDING_WORDS, Workload, as_seeding
from insitu_tune.files.text_table import Numbers, Row, from_cell, is_number, read_table
from insitu_tune.runtime.cycle_log.reader import is_cycle_log
from insitu_tune.training.corpus.logged_runs import logged_runs
from insitu_tune.training.corpus.runs import COLUMNS, FORMAT, MEASURES, WORKLOAD_COLUMNS, Run, Setup

TORN = "since it was cut off in mid-write"
_REQUIRED = (*WORKLOAD_COLUMNS, *(name for name, each in SETTINGS.items() if each.in_paper))
_SCALED = re.compile(
    r"[(\[]\s*(in )?(%|percent|[m\u00b5\u03bcun]s(ec)?|(milli|micro|nano)\w*|min\w*|h|hours|k|m|"
    r"thousands?|millions?|[x\u00d7]?\s*1(e\d+|000\S*))\s*[)\]]",
    re.IGNORECASE,
)
_BY_SPELLING = {name.replace("_", ""): name for name in (*COLUMNS, "speedup")}
_SIZES = [name for name, setting in SETTINGS.items() if isinstance(setting, Size)]
_NUMERIC = ("particles", "steps", *_SIZES, "seconds", "speedup", "step_size", *MEASURES)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|avg|median|min|max|count):?", re.I)
_ABSENT = ("", "-", "na", "n/a", "nan", "null", "none")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "1,0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "0,0"), False)


class Corpus(NamedTuple):
    """The runs of some files, and a sentence about each row that was left out."""

    runs: list[Run]
    notes: list[str]


def read_corpus(paths: Sequence[Path]) -> Corpus:
    """Read the files, which are tables or cycle logs, as one corpus."""
    corpus = Corpus([], [])
    words: dict[str, str] = {}
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            corpus.notes.append(f"{path} is given twice, and read once")
            continue
        seen.add(path.resolve())
        if is_cycle_log(path):
            corpus.runs.extend(logged_runs(path, corpus.notes))
            continue
        for row in _rows(path, corpus.notes):
            if reason := row.reason_to_skip():
                corpus.notes.append(f"{row.place}: left out, since {reason}")
                continue
            corpus.runs.append(row.run())
            words.setdefault(row.text("seeding").lower(), row.place)
    if "sparse" in words and "dense" in words:
        raise CorpusError(
            f"the corpus has both 'sparse' ({words['sparse']}) and 'dense' ({words['dense']}) "
            "seeding, so 'sparse' is ambiguous: write 'whole' for seeds over the entire domain "
            "(the paper's draft calls those sparse) and 'region' for seeds in a small part"
        )
    return corpus


def _column_names(cells: list[str]) -> list[str | None]:
    """Match "Batch Size", "batch-size" and "Seconds (s)" to our names."""
    return [_BY_SPELLING.get(re.sub(r"[(\[].*|[\W_]", "", cell.lower())) for cell in cells]


def _known_columns(cells: list[str]) -> int:
    return len(set(_column_names(cells)) - {None})


def _rows(path: Path, notes: list[str]) -> Iterator["_NamedRow"]:
    try:
        table = read_table(path, lambda cells: _known_columns(cells) ** 2)
    except InputError as error:
        raise CorpusError(str(error)) from error
    if not table.rows and not table.comments:
        raise CorpusError(f"{path} is empty")
    lines = sorted(table.rows + table.comments)
    headers = [row for row in lines if _is_header(row)]
    headers = headers or [max(lines[:200], key=lambda row: _known_columns(row.cells))]
    names_at = {header.line: _checked_header(header, path) for header in headers}
    names, named = list[str | None](), []
    comments = {row.line for row in table.comments}
    hidden: list[int] = []
    for row in lines:  # files that were joined may have other columns after each header
        if row.line in names_at:
            names = names_at[row.line]
        elif row.line in comments or not names:
            wide = len(row.cells) >= len(names or _REQUIRED) and any(map(is_number, row.cells))
            hidden += [row.line] * wide
        elif row is table.rows[-1] and table.open_ended and _is_torn(row, names):
            notes.append(f"{path}, line {row.line}: left out, {TORN}")
        elif any(row.cells[len(names) :]):
            raise CorpusError(f"{path}, line {row.line}: it has more cells than the header")
        else:
            named.append((row.line, dict(zip(names, row.cells, strict=False))))
    if hidden:
        why = "as comments, or for lying above the header"
        notes.append(f"{path}: {len(hidden)} row(s) left out {why}, from line {hidden[0]}")
    numbers = Numbers(cells.get(name, "") for _, cells in named for name in _NUMERIC)
    if any(_is_a_measure(cells.get("balance", ""), numbers) for _, cells in named):
        notes.append(f"{path}: its column balance holds numbers, so it is not read as the setting")
        for _, cells in named:
            cells.pop("balance", None)
    for line, cells in named:
        yield _NamedRow(cells, numbers, f"{path}, line {line}")


def _is_a_measure(cell: str, numbers: Numbers) -> bool:
    """Whether a cell under `balance` is the user's own measure, which release 0.1 passed over."""
    with suppress(ValueError):
        return cell.lower() not in _ABSENT and numbers.read(cell.rstrip("% ")) not in (0, 1)
    return False


def _is_header(row: Row) -> bool:
    if not any("seed" in cell.lower() for cell in row.cells):  # most rows, and quickly
        return False
    return set(_REQUIRED) <= set(_column_names(row.cells))


def _checked_header(header: Row, path: Path) -> list[str | None]:
    names = _column_names(header.cells)
    missing = [name for name in _REQUIRED if name not in names]
    if "seconds" not in names and "speedup" not in names:
        missing.append("seconds (or speedup)")
    if missing:
        raise CorpusError(f"{path} lacks the columns {', '.join(missing)}")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise CorpusError(f"{path} has the column {twice[0]} more than once")
    for name, cell in zip(names, header.cells, strict=True):
        if name in _NUMERIC and _SCALED.search(cell):
            raise CorpusError(
                f"{path}, column {cell!r}: give plain {name}, with no scale or other unit"
            )
    return names


def _is_torn(row: Row, names: list[str | None]) -> bool:
    return len(row.cells) < len(names) or (names[-1] == "format" and not row.cells[len(names) - 1])


class _NamedRow:
    """The cells of a row by column name. `place` names its file and line, for messages."""

    def __init__(self, cells: dict[str | None, str], numbers: Numbers, place: str) -> None:
        self.place = place
        self._cells, self._numbers = cells, numbers

    def text(self, column: str) -> str:
        return from_cell(self._cells.get(column, ""))

    def reason_to_skip(self) -> str | None:
        """Say why the row is no run, if it is a total, a line of text or a run with no time."""
        if self.text("seeding").lower() not in SEEDING_WORDS:
            first = next(filter(None, self._cells.values()), "")
            if _SUMMARY.fullmatch(first):
                return "it sums up other rows"
            if not any(is_number(self.text(name)) for name in _NUMERIC):
                return "it holds no numbers"
        if self._is_cut_off() and all(self._is_absent(name) for name in ("seconds", "speedup")):
            return "it was cut off and has no time"
        return None

    def run(self) -> Run:
        seconds, speedup = (self._optional(name, self._positive) for name in ("seconds", "speedup"))
        if seconds is None and speedup is None:
            column = "seconds" if "seconds" in self._cells else "speedup"
            raise CorpusError(
                f"{self.place}, column {column}: it has neither seconds nor a speedup"
            )
        workload = Workload(
            self._value("particles", self._count),
            self._value("steps", self._count),
            self._value("seeding", as_seeding),
            self.text("flow_field"),
        )
        settings = Settings(**{name: self._setting(each) for name, each in SETTINGS.items()})
        setup = Setup(
            self.text("machine"),
            self._optional("ranks", self._count),
            self.text("kernel"),
            self.text("grid"),
            self._optional("step_size", self._numbers.read),
            bool(self._optional("simulated", _truth)),
        )
        if (version := self._optional("format", self._count)) not in (None, FORMAT):
            raise CorpusError(f"{self.place}: it has format {version}; this release reads {FORMAT}")
        given = (name for name in MEASURES if not self._is_absent(name))
        measures = {
            name: self._value(name, self._share if name == "idle_share" else self._amount)
            for name in given
        }
        run_id, cut_off = self.text("run_id"), self._is_cut_off()
        return Run(workload, settings, setup, run_id, seconds, speedup, cut_off, measures)

    def _setting(self, setting: Setting) -> Any:
        if not setting.in_paper and self._is_absent(setting.name):
            return setting.default
        return self._value(setting.name, self._size if isinstance(setting, Size) else _truth)

    def _is_cut_off(self) -> bool:
        return bool(self._optional("cut_off", _truth))

    def _is_absent(self, column: str) -> bool:
        return self.text(column).lower() in _ABSENT

    def _value(self, column: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.text(column))
        except ValueError as error:
            raise CorpusError(f"{self.place}, column {column}: {error}") from error

    def _optional(self, column: str, parse: Callable[[str], Any]) -> Any:
        return None if self._is_absent(column) else self._value(column, parse)

    def _count(self, cell: str) -> int:
        return as_count(self._numbers.read(cell), "it", minimum=1)

    def _size(self, cell: str) -> int | None:
        is_all = cell.lower() in ("all", *_ABSENT) or self._numbers.read(cell) in (-1, math.inf)
        return None if is_all else self._count(cell)

    def _amount(self, cell: str) -> float:
        if not 0 <= (value := self._numbers.read(cell)) < math.inf:
            raise ValueError(f"it must be zero or more, not {cell}")
        return value

    def _share(self, cell: str) -> float:
        if not 0 <= (value := self._numbers.read(cell)) <= 1:
            raise ValueError(f"it must be a share of the time, from 0 to 1, not {cell}")
        return value

    def _positive(self, cell: str) -> float:
        if not 0 < (value := self._numbers.read(cell)) < math.inf:
            raise ValueError(f"it must be a positive number, not {cell}")
        if not is_credible(value):
            raise ValueError(f"{cell} cannot have been measured")
        return value


def _truth(cell: str) -> bool:
    if cell.lower() not in _TRUTH:
        raise ValueError(f"it must be true or false, not {cell!r}")
    return _TRUTH[cell.lower()]
