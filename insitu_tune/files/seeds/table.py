"""Seeds from a table of text, with its titles, header and comments. See docs/fields.md."""

import re

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.columns import (
    UNIT,
    Choice,
    are_symbols,
    axes_of,
    choose,
    has_names,
    is_curvilinear,
)
from insitu_tune.files.seeds.notation import plain_lines
from insitu_tune.files.text_table import (
    NumberedLine,
    Numbers,
    Row,
    TextTable,
    is_number,
    numbered_lines,
    split_table,
)

# A cell that starts like a decimal and is no date, or that stands for a missing value.
_VALUE = re.compile(r"(?i)[-+(]*\d*[.,]\d(?!\d?\.\d{4}).*|#?n/?a|null|none|#.*[!?]|[*.\u2026]+")
_THREE_NUMBERS = re.compile(r"\d\.?([ ,;|]+[-+]?\.?\d[-+.\deE]*){2}")
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|min|max|std):?")
_LEAD = r"^[^:=]*(=|:\s)|^columns( are)?\b|^[^(]*\((?=\w+,)"  # "seeds: x y z", "seeds (x, y, z)"
_ONE_COLUMN = re.compile(r"(?i)(?:column )?\d+: (\w+).*")  # "Column 1: x [m]"
_TITLE_WORDS = {"seed", "seeds", "points", "positions", "the", "of", "for", "by"}


def table_seeds(text: str, choice: Choice) -> NDArray[np.float64]:
    wanted, caveats = choice.wanted, choice.caveats
    lines = plain_lines(numbered_lines(text))
    sample = lines[:100] + lines[-100:]
    table = split_table(lines, max(";\t|, ", key=lambda separator: _digits(sample, separator)))
    rows = _seed_rows(table.rows, wanted, caveats)
    names = _header(table, rows, wanted, caveats) or _unnamed(rows, table.rows[0], caveats)
    columns = choose(names, rows[0].cells, choice)
    axes = axes_of(names)
    for row in table.comments:
        again = axes_of(_words_of(row))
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
    header = next((row.line for row in texts if has_names(_words_of(row), wanted)), -1)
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


def _header(table: TextTable, rows: list[Row], wanted: list[str], caveats: list[str]) -> list[str]:
    """Return the nearest line with a name for each column, or none. Comments come last."""
    above, notes = ([row for row in part if row.line < rows[0].line] for part in table[:2])
    if each := [m[1] for row in notes if (m := _ONE_COLUMN.fullmatch(" ".join(row.cells)))]:
        notes.append(Row(notes[-1].line, each))
    width = max((n for n, cell in enumerate(rows[0].cells, 1) if is_number(cell)), default=2)
    titles = []
    for lines in (above, notes):
        others = []
        for row in reversed(lines):
            names = _words_of(row)
            plain = are_symbols(names)
            if lines is above and table.separator != " ":
                is_full = len(row.cells) >= width and all(row.cells[width - 2 : width])
                if is_full or has_names(row.cells, wanted):
                    names, plain = [row.cells[0].rpartition(": ")[2], *row.cells[1:]], True
            if len(names) == width - 1 and _has_row_names(rows, lines is above):
                names = ["", *names]
            fits = width <= len(names) and (plain or len(names) <= len(rows[0].cells))
            trusted = lines is above or wanted or are_symbols(names[:1])
            if fits and trusted and has_names(names, wanted):
                return names
            if fits and plain and _is_list(names[:width]):
                others.append(names)
            elif _is_doubtful(names, fits or plain):
                titles.append(row.line)
        if others:
            return others[0]
    if titles and not wanted:
        caveats.append(f"line {titles[0]} is taken as a title; to end this, name the columns")
    return []


def _words_of(row: Row) -> list[str]:
    """Return the names in a line, at any separator and without units."""
    text = re.sub(f"(?i){_LEAD}|{UNIT}| and ", " ", " ".join(row.cells))
    return re.findall(r"""[^\s,;|"'()\[\]]+""", text)


def _is_list(names: list[str]) -> bool:
    """Whether these could be a header: names have letters, and unlike units do not repeat."""
    return len(set(names)) == len(names) > 1 and not any(re.fullmatch(r"[\W\d]+", n) for n in names)


def _is_doubtful(words: list[str], could_name: bool) -> bool:
    if re.search("z[xy]|yxz", "".join(dict.fromkeys(axes_of(words)))):
        return True
    could_name = could_name and _TITLE_WORDS.isdisjoint(map(str.lower, words))
    return _is_list(words) and (could_name or is_curvilinear(words))


def _has_row_names(rows: list[Row], may_be_numbers: bool) -> bool:
    """Whether the first column names the rows, for which R and pandas write no header."""
    firsts = [row.cells[0] for row in rows]
    if not (may_be_numbers and all(map(str.isdecimal, firsts))):
        return not any(map(is_number, firsts))
    if all(cell.isdecimal() for row in rows for cell in row.cells[1:2]):  # then an index must count
        return any(firsts == [str(n + base) for n in range(len(rows))] for base in (0, 1))
    return len(set(firsts)) == len(firsts)
