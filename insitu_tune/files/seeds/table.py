"""Seeds from a table of text. docs/fields.md states the rules."""

import re

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.columns import axes_of, choose, has_names
from insitu_tune.files.seeds.header import find_header, words_of
from insitu_tune.files.seeds.notation import plain_lines
from insitu_tune.files.text_table import (
    NumberedLine,
    Numbers,
    Row,
    is_number,
    numbered_lines,
    split_table,
)

# A cell that starts like a decimal and is no date, or that stands for a missing value.
_VALUE = re.compile(r"(?i)[-+(]*\d*[.,]\d(?!\d?\.\d{4}).*|#?n/?a|null|none|#.*[!?]|[*.\u2026]+")
_THREE_NUMBERS = re.compile(r"\d\.?([ ,;|]+[-+]?\.?\d[-+.\deE]*){2}")
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|min|max|std):?")


def table_seeds(text: str, wanted: list[str], caveats: list[str]) -> NDArray[np.float64]:
    lines = plain_lines(numbered_lines(text))
    sample = lines[:100] + lines[-100:]
    table = split_table(lines, max(";\t|, ", key=lambda separator: _digits(sample, separator)))
    rows = _seed_rows(table.rows, wanted, caveats)
    names = find_header(table, rows, wanted, caveats) or _unnamed(rows, table.rows[0], caveats)
    columns = choose(names, rows[0].cells, wanted, caveats)
    axes = axes_of(names)
    for row in table.comments:
        again = axes_of(words_of(row))
        if row.line > rows[0].line and again != axes and sorted(again) == sorted(axes):
            raise InputError(f"line {row.line} is a second header, with the axes in another order")
    # Between spaces a missing value leaves no gap, and the next would take its place.
    least = _kinds(rows[0].cells).rfind("n") + 1 if table.separator == " " else 0
    numbers = Numbers(cell for row in rows for n in columns for cell in row.cells[n : n + 1])
    seeds = np.empty((len(rows), len(columns)))
    for place, (line, cells) in enumerate(rows):
        for axis, column in enumerate(columns):
            try:
                seeds[place, axis] = numbers.read(cells[column] if column < len(cells) else "")
            except ValueError as error:
                raise InputError(f"line {line}, {'xyz'[axis]}: {error}") from error
        if len(cells) < least or any(map(is_number, cells[len(names) :])):
            raise InputError(f"line {line}: it has more or fewer numbers than there are columns")
    for label in filter(_SUMMARY.fullmatch, rows[-1].cells):
        caveats.append(f"line {rows[-1].line} is taken as a seed, though it is labelled {label}")
    return seeds


def _digits(lines: list[NumberedLine], separator: str) -> int:
    """Return how much of the text this separator makes rows of numbers."""
    rows = split_table(lines, separator).rows
    numbers = ([c for c in row.cells if is_number(c) and c == c.strip(",")] for row in rows)
    return sum(len("".join(cells)) for cells in numbers if len(cells) > 1)


def _seed_rows(rows: list[Row], wanted: list[str], caveats: list[str]) -> list[Row]:
    """Leave out titles, headings between the seeds, and repeats of the header."""
    texts = (row for row in rows[:50] if not any(map(is_number, row.cells)))
    header = next((row.line for row in texts if has_names(words_of(row), wanted)), -1)
    start = "n.|.n" if header >= 0 else "nn|^nwn"  # but a lone number is a count
    above: list[list[str]] = []
    for place, (line, cells) in enumerate(rows):
        is_seed = _VALUE.fullmatch(cells[0]) or re.search(start, _kinds(cells).replace(" ", ""))
        if is_seed and line > header:
            return [row for row in rows[place:] if not _is_heading(row.cells, above, len(cells))]
        if _THREE_NUMBERS.search(" ".join(cells)):
            caveats.append(f"line {line} is taken as a title; if it is one, put # before it")
        above.append(cells)
    raise InputError("it holds no seeds: expected rows of x, y, z, or valid JSON")


def _is_heading(cells: list[str], above: list[list[str]], width: int) -> bool:
    if cells in above or sum(map(bool, cells)) == width:
        return cells in above and "n" not in _kinds(cells)
    return "n" not in _kinds(cells) and "-" not in cells and not re.search(r"\d", "".join(cells))


def _unnamed(rows: list[Row], top: Row, caveats: list[str]) -> list[str]:
    """Name the columns if just two or three hold numbers. Take out pandas' line 0,1,2."""
    line, first = rows[0]
    numbers = list(filter(None, first))
    has_index = False
    if len(rows) > 1 and numbers == [str(n) for n in range(len(numbers))]:
        has_index = not first[0] or len(rows[1].cells) > len(first)
        # A program that writes all the digits would not have written a seed as 0,1,2.
        if has_index or any(len(cell) > 12 for row in rows for cell in row.cells):
            del rows[0]
        if not has_index:
            taken = "a seed" if rows[0].line == line else "the numbers of the columns"
            caveats.append(f"line {line} is taken as {taken}; a header of names ends this warning")
    sample = [_kinds(row.cells).ljust(len(rows[0].cells)) for row in rows[:200]]
    kinds = "".join("n" if "n" in column else max(column) for column in zip(*sample, strict=False))
    if has_index or first[0].endswith(":"):
        kinds = " " + kinds[1:]
    is_xyz = top.cells == [str(len(rows))] and kinds.startswith("wnnn")  # a count, then labels
    if is_xyz or re.fullmatch("[w ]*nnn[w ]*| *nn *", kinds):
        kinds = kinds.replace("n", "x", 1).replace("n", "y", 1).replace("n", "z", 1)
    return [kind if kind in "xyz" else "" for kind in kinds]


def _kinds(cells: list[str]) -> str:
    """Return n for each number or other value, w for each word, and a space for an empty cell."""
    return "".join("n" if is_number(c) or _VALUE.fullmatch(c) else "w" if c else " " for c in cells)
