"""Read a corpus of timed runs, ours or anybody's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from insitu_tune.core.errors import CorpusError, InputError
from insitu_tune.files.text_table import Numbers, Row, is_number, read_table
from insitu_tune.runtime.cycle_log import is_cycle_log
from insitu_tune.training.corpus.logged_runs import logged_runs
from insitu_tune.training.corpus.row import FORMAT, NUMERIC, CorpusRow
from insitu_tune.training.corpus.runs import Run, Setup

__all__ = ["FORMAT", "TORN", "Corpus", "Run", "Setup", "read_corpus"]

TORN = "since it was cut off in mid-write"
_REQUIRED = ("flow_field", "seeding", "particles", "steps", "batch_size", "delay_send")
_LABELS = ("run_id", "machine", "ranks", "kernel", "grid", "cut_off", "format")
_KNOWN = {*_REQUIRED, *NUMERIC, *_LABELS}
_SCALED = re.compile(
    r"[(\[]\s*(in )?(%|percent|[m\u00b5\u03bcun]s(ec)?|(milli|micro|nano)\w*|min\w*|h|hours|k|m|"
    r"thousands?|millions?|[x\u00d7]?\s*1(e\d+|000\S*))\s*[)\]]",
    re.IGNORECASE,
)
_BY_SPELLING = {name.replace("_", ""): name for name in _KNOWN}


class Corpus(NamedTuple):
    """The runs of some files, and a sentence about each row that is not among them."""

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
            if reason := row.why_it_is_no_run():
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


def _rows(path: Path, notes: list[str]) -> Iterator[CorpusRow]:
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
    numbers = Numbers(cells.get(name, "") for _, cells in named for name in NUMERIC)
    for line, cells in named:
        yield CorpusRow(cells, numbers, f"{path}, line {line}")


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
        if name in NUMERIC and _SCALED.search(cell):
            raise CorpusError(
                f"{path}, column {cell!r}: give plain {name}, with no scale or other unit"
            )
    return names


def _is_torn(row: Row, names: list[str | None]) -> bool:
    return len(row.cells) < len(names) or (names[-1] == "format" and not row.cells[len(names) - 1])
