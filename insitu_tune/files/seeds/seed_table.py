"""Seeds from a table of text. docs/fields.md states the rules."""

import re
from collections import Counter
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.seed_columns import REMEDY, axes_of, choose, has_names
from insitu_tune.files.seeds.seed_header import SHUFFLED, find_header, numbered_header, words_of
from insitu_tune.files.seeds.seed_notation import plain_lines
from insitu_tune.files.table import Line, Numbers, Row, is_number, numbered_lines, split_table

_SEPARATORS = (";", "\t", "|", ",", " ")
_SEVERAL = re.compile(r"[-+.\d][-+.\deE]*[\s,][-+.,\deE\s\u2212]*")  # numbers in one cell
_VALUE = re.compile(r"(?i)[\[({]*[-+.]*\d.*|n/?a|null|none|missing|#.*|[?*.\u2026\u22ee]+")
_TITLE = re.compile(r"(?!\W*\d+\.\d).*\b[^\W\d]{2}|\d+$|\d{4}-\d\d-\d\d|\d\d?([./-])\d\d?\1\d{4}")
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|min|max|std):?")


def table_seeds(text: str, wanted: list[str], doubts: list[str]) -> NDArray[np.float64]:
    lines = plain_lines(numbered_lines(text))
    votes = Counter(islice(filter(None, map(_separator, lines)), 100))
    table = split_table(lines, max(_SEPARATORS, key=votes.__getitem__))
    header = numbered_header(table.rows, wanted, doubts)
    start = 1 if header else _start(table.rows, wanted, doubts)
    above, first = [row.cells for row in table.rows[:start]], _kinds(table.rows[start].cells)
    rows = [row for row in table.rows[start:] if not _is_heading(row.cells, above, len(first))]
    header = header or find_header(table, rows, wanted, doubts)
    names = header or [""] * len(first)
    columns = choose(names, wanted) if header or wanted else _unnamed(rows, above)
    for row in table.comments if not wanted else ():
        axes = axes_of(words_of(row)) if row.line > rows[0].line else []
        if len(axes) == len(names) and "".join(axes[n] for n in columns) in SHUFFLED:
            raise InputError(f"line {row.line} is a second header, with the axes in another order")
    # Between spaces a missing value leaves no gap, and the next would take its place.
    least = first.rfind("n") + 1 if table.separator == " " else 0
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
        doubts.append(f"line {rows[-1].line} is taken as a seed, though it is labelled {label}")
    return seeds


def _separator(line: Line) -> str:
    """Return the first separator that leaves the line's numbers whole, or ""."""
    for separator in _SEPARATORS:
        cells = [cell for row in split_table([line], separator).rows for cell in row.cells]
        # In "0,5 100,25" the space parts two numbers, and groups no digits.
        others = [
            c for c in cells if not is_number(c) or (separator in ",\t" and " " in c in line[1])
        ]
        if len(cells) - len(others) >= 2 and not any(map(_SEVERAL.fullmatch, others)):
            return separator
    return ""


def _start(rows: list[Row], wanted: list[str], doubts: list[str]) -> int:
    """Find the first seed. Above it may be titles, which have a word, a count or a date."""
    texts = [(n, row) for n, row in enumerate(rows[:50]) if "n" not in _kinds(row.cells)]
    header = next((n for n, row in texts if has_names(words_of(row), wanted)), -1)
    for place, (line, cells) in enumerate(rows):
        kinds, text = _kinds(cells).replace(" ", ""), " ".join(cells).strip()
        headed = 0 <= header < place and len(cells) > 1
        few_words = headed or kinds.count("w") < 2
        numeric = re.search("^nn|nnn", kinds) or (kinds.count("n") > 1 and few_words)
        if numeric and place > header:
            return place
        spoilt = _VALUE.fullmatch(text) and not _TITLE.match(text)
        if spoilt or (headed and any(map(_VALUE.fullmatch, cells))):
            raise InputError(f"line {line}: this is not a row of x, y, z")
        if numeric or re.search(r"\d\.?([ ,;]+[-+]?\.?\d[-+.\deE]*){2}", text):
            doubts.append(f"line {line} is taken as a title, though it has a row of numbers")
    raise InputError("it holds no seeds: expected rows of x, y, z, or valid JSON")


def _is_heading(cells: list[str], above: list[list[str]], width: int) -> bool:
    """Among the seeds may be the header again, or a few words with no value among them."""
    if cells in above or sum(map(bool, cells)) == width:
        return cells in above and not any(map(is_number, cells))
    return not any(re.search(r"\d|^(-|nan)$", cell) or _VALUE.fullmatch(cell) for cell in cells)


def _unnamed(rows: list[Row], above: list[list[str]]) -> list[int]:
    width, sample = len(rows[0].cells), [_kinds(row.cells) for row in rows[:200]]
    filled = [n for n in range(width) if any(kinds[n : n + 1].strip() for kinds in sample)]
    numeric = [n for n in filled if any(kinds[n : n + 1] == "n" for kinds in sample)]
    if len(filled) <= 3:  # a word among three is a mistake, to be reported
        return filled
    xyz_format = above[:1] == [[str(len(rows))]] and numeric[:3] == [1, 2, 3]
    if xyz_format or numeric == list(range(numeric[0], numeric[0] + 3)):
        return numeric[:3]
    raise InputError(f"it has {len(numeric)} unnamed columns; if each line is one seed, {REMEDY}")


def _kinds(cells: list[str]) -> str:
    """Return n for each number, w for each word, and a space for each empty cell."""
    return "".join("n" if is_number(cell) else "w" if cell else " " for cell in cells)
