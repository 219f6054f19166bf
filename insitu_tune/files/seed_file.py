"""Seed files: a table of x, y, z."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.table import Numbers, Row, is_number, read_table

# "x", "X [m]", "seed_x", "x0", "x-coord" and ParaView's "Points:0"
_AXIS_NAME = re.compile(
    r"(?:(?:p|seed|pos|position|coords?|start|points?)[ _:.-]?)?([xyz])"
    r"(?:0|[ _-]?(?:pos|position|coord|coordinate|c?m|km|mm))?\s*(?:[(\[].*)?"
    r"|points[:_ ]([012])",
    re.IGNORECASE,
)
_NOT_X = ("id", "index", "n", "t", "time")


def read_seeds(path: Path) -> NDArray[np.float64]:
    """Return the seeds as an `(n, 3)` array, or `(n, 2)` if the file has no z."""
    table = read_table(path, _merit)
    rows = [Row(row.line, _without_comment(row.cells)) for row in table.rows]
    start = next((n for n, row in enumerate(rows) if _looks_like_data(row.cells)), None)
    if start is None:
        raise InputError(f"{path} holds no seeds: expected rows of x, y, z")
    above = sorted(rows[:start] + [row for row in table.comments if row.line < rows[start].line])
    header = next((row for row in reversed(above) if _named_columns(row.cells)), None)
    for row in rows[:start]:
        if _spoilt_data(row.cells, below_header=header is not None and row.line > header.line):
            raise InputError(f"{path}, line {row.line}: this is not a row of x, y, z")
    titles = rows[start - 1].cells if start else []
    rows = [row for row in rows[start:] if not (header and row.cells == header.cells)]
    columns = _named_columns(header.cells) if header else _unnamed_columns(rows, titles, path)
    width = len((header or rows[0]).cells)

    def cell(row: Row, column: int) -> str:
        return row.cells[column] if column < len(row.cells) else ""

    numbers = Numbers(cell(row, column) for row in rows for column in columns)
    seeds = np.empty((len(rows), len(columns)))
    for place, row in enumerate(rows):
        if any(map(is_number, row.cells[width:])):
            raise InputError(f"{path}, line {row.line}: it has more numbers than there are columns")
        for axis, column in enumerate(columns):
            try:
                seeds[place, axis] = numbers.read(cell(row, column))
            except ValueError as error:
                raise InputError(f"{path}, line {row.line}, {'xyz'[axis]}: {error}") from error
    return seeds


def _without_comment(cells: list[str]) -> list[str]:
    for place, cell in enumerate(cells):
        before, mark, _ = cell.partition("#")
        if mark and (is_number(before.strip()) or (not before and place >= 2)):
            return cells[:place] + ([before.strip()] if before else [])
    return cells


def _merit(cells: list[str]) -> float:
    """The right separator leaves numbers whole; a wrong one leaves scraps with digits."""
    cells = _without_comment(cells)
    numbers = sum(map(is_number, cells))
    scraps = sum(cell[:1].isdigit() and not is_number(cell) for cell in cells)
    return max(numbers - scraps, 0) if numbers >= 2 else 0


def _looks_like_data(cells: list[str]) -> bool:
    numeric = [is_number(cell) for cell in cells if cell]
    in_a_row = "".join("n" if number else " " for number in numeric)
    return "nnn" in in_a_row or (sum(numeric) >= 2 and len(numeric) - sum(numeric) <= 1)


def _spoilt_data(cells: list[str], below_header: bool) -> bool:
    """Whether a row above the data is a seed gone wrong, and not a title, a count or units."""
    text = " ".join(cells).strip()
    if below_header:
        return any(cell.lstrip("+-.")[:1].isdigit() for cell in cells)
    return not text.isdigit() and bool(re.fullmatch(r"[-+.]?\d[-+.\deE\s,;|]*", text))


def _named_columns(cells: list[str]) -> list[int]:
    """Return the columns that a header calls x, y and perhaps z; none if it is no header."""
    found: dict[int, int] = {}
    for column, cell in enumerate(cells):
        if match := _AXIS_NAME.fullmatch(cell):
            found.setdefault("xyz".index(match[1].lower()) if match[1] else int(match[2]), column)
    return [found[axis] for axis in sorted(found)] if {0, 1} <= found.keys() else []


def _unnamed_columns(rows: list[Row], titles: list[str], path: Path) -> list[int]:
    if len(titles) == len(rows[0].cells) and (len(titles) > 3 or titles[0].lower() in _NOT_X):
        raise InputError(f"{path}: which of the columns {titles} are x, y and z? Name them so")
    filled = [column for column, cell in enumerate(rows[0].cells) if cell]
    numeric = [column for column in filled if is_number(rows[0].cells[column])]
    if len(filled) <= 3:  # a word among three is a mistake, to be reported
        return filled
    firsts = [row.cells[numeric[0]] for row in rows if len(row.cells) > numeric[0]]
    if len(numeric) > 3 and all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts):
        raise InputError(
            f"{path} has {len(numeric)} columns of numbers, and the first could be x or an id; "
            "add a header line that names x, y and z"
        )
    return numeric[:3]
