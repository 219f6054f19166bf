"""Seed files: a table of x, y, z, or an array of them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import warn
from insitu_tune.files.request import naming
from insitu_tune.files.seeds.seed_arrays import json_seeds, numpy_seeds
from insitu_tune.files.seeds.seed_columns import find_columns, header_names
from insitu_tune.files.seeds.seed_notation import plain_lines
from insitu_tune.files.signatures import Format, identify
from insitu_tune.files.table import Numbers, Row, is_number, numbered_lines, read_text, split_table

_MISSING = re.compile(r"n/?a|null|none|missing|[-?*.\u2026\u22ee]+|#.*", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_TITLE_ROWS = 50


def read_seeds(
    path: Path, *, columns: str | Sequence[str | int] | None = None
) -> NDArray[np.float64]:
    """Return the seeds as an `(n, 3)` array, or `(n, 2)` if the file has no z.

    Args:
        columns: The columns of a text table that hold x, y and perhaps z, as in "a,b,c" or
            `[2, 3, 4]`: names from the header, or positions that count from 1.
    """
    wanted = columns.split(",") if isinstance(columns, str) else [*map(str, columns or ())]
    if columns is not None and len(wanted) not in (2, 3):
        raise InputError(f"columns must be two or three names or positions, not {columns!r}")
    path = Path(path)
    with naming(str(path)):
        kind = identify(path) if path.is_file() else None
        if kind in (Format.NPY, Format.NPZ):
            return numpy_seeds(path)
        if kind in (Format.LEGACY_VTK, Format.XML_VTK):
            from insitu_tune.files.vtk_readers import read_points

            return read_points(path, kind == Format.LEGACY_VTK)
    text = read_text(path)
    doubts: list[str] = []
    with naming(str(path)):
        if (seeds := json_seeds(text)) is None:
            seeds = _table_seeds(text, wanted, doubts)
    for doubt in doubts:
        warn(f"{path}: {doubt}")
    return seeds


def _table_seeds(text: str, wanted: list[str], doubts: list[str]) -> NDArray[np.float64]:
    lines = numbered_lines(text)
    table = split_table(plain_lines(lines), _merit)
    rows = [Row(row.line, _without_comment(row.cells)) for row in table.rows]
    rows = _with_pandas_header(_upright(_with_one_separator(rows)), lines[0][1], doubts)
    start = _first_seed(rows)
    above = sorted(rows[:start] + [row for row in table.comments if row.line < rows[start].line])
    width = len(rows[start].cells)
    headers = [row for row in reversed(above) if header_names(row.cells)]
    header = min(headers, key=lambda row: len(header_names(row.cells)) != width, default=None)
    for row in rows[:start]:
        if _spoilt_data(row.cells, below_header=header is not None and row.line > header.line):
            raise InputError(f"line {row.line}: this is not a row of x, y, z")
    titles = rows[start - 1].cells if start else []
    repeats = [titles, header.cells if header else []]
    rows = [row for row in rows[start:] if not (row.cells in repeats or _is_prose(row, width))]
    while len(rows) > 1 and _TOTAL.fullmatch(rows[-1].cells[0]):
        rows.pop()
    names = header_names(header.cells) if header else []
    if wanted:
        places = {str(n + 1): n for n in range(width)}
        places |= {name: n for n, name in enumerate(names or titles)}
        if unknown := [name for name in wanted if name not in places]:
            raise InputError(f"it has no column {unknown[0]!r}")
        columns = [places[name] for name in wanted]
    else:
        columns, width = find_columns(rows, names, titles, header in table.comments, doubts)

    def cell(row: Row, column: int) -> str:
        return row.cells[column] if column < len(row.cells) else ""

    numbers = Numbers(cell(row, column) for row in rows for column in columns)
    seeds = np.empty((len(rows), len(columns)))
    for place, row in enumerate(rows):
        if any(map(is_number, row.cells[width:])):
            raise InputError(f"line {row.line}: it has more numbers than there are columns")
        for axis, column in enumerate(columns):
            try:
                seeds[place, axis] = numbers.read(cell(row, column))
            except ValueError as error:
                raise InputError(f"line {row.line}, {'xyz'[axis]}: {error}") from error
    return seeds


def _first_seed(rows: list[Row]) -> int:
    """Above a header, what starts with a word is a title, whatever numbers follow."""
    top = rows[:_TITLE_ROWS]
    header = next((n for n, row in enumerate(top) if header_names(row.cells)), 0)
    if any(map(is_number, top[header].cells if top else ())):
        header = 0
    for place, row in enumerate(rows):
        if _looks_like_data(row.cells) and not (place < header and _is_title(row, top[header])):
            return place
    raise InputError("it holds no seeds: expected rows of x, y, z")


def _is_title(row: Row, header: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return filled[0][:1].isalpha() and len(filled) != len(header.cells)


def _without_comment(cells: list[str]) -> list[str]:
    for place, cell in enumerate(cells if "#" in "".join(cells) else ()):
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


def _with_one_separator(rows: list[Row]) -> list[Row]:
    """Split further the rows that were typed with another separator than the rest."""
    widths = Counter(len(row.cells) for row in rows[:1000] if all(map(is_number, row.cells)))
    width = max(widths, key=widths.__getitem__, default=0)

    def split(cells: list[str]) -> list[str]:
        if not width or (len(cells) == width and not cells[0].endswith((",", ";"))):
            return cells
        parts = ([c] if is_number(c) else re.split(r"[\s,;]+", c.rstrip(",;")) for c in cells)
        pieces = [piece for part in parts for piece in part]
        return pieces if len(pieces) == width and all(map(is_number, pieces)) else cells

    return [Row(row.line, split(row.cells)) for row in rows]


def _upright(rows: list[Row]) -> list[Row]:
    """Turn a table that has a row for each of x, y and z."""
    names = "".join(row.cells[0].rstrip(":=").lower() + " " for row in rows[:4])
    if names not in ("x y ", "x y z ") or len({len(row.cells) for row in rows}) > 1:
        return rows
    columns = list(zip(*(row.cells for row in rows), strict=True))[1:]
    return [Row(0, names.split()), *(Row(rows[0].line, list(cells)) for cells in columns)]


def _with_pandas_header(rows: list[Row], first_line: str, doubts: list[str]) -> list[Row]:
    """Columns without names are numbered from 0, and that line looks like a seed."""
    if len(rows) < 2 or (first := rows[0].cells)[first[0] == "" :] not in (
        ["0", "1", "2"],
        ["0", "1"],
    ):
        return rows
    cells = [cell for row in rows[1:1000] for cell in row.cells]
    counted = all(row.cells[0].isdecimal() for row in rows[1:1000])
    indexed = counted and (first[0] == "" or len(rows[1].cells) == len(first) + 1)
    named = [Row(rows[0].line, [cell and "xyz"[int(cell)] for cell in first]), *rows[1:]]
    if indexed:
        return named
    floats = all(re.fullmatch(r"-?\d+([.,]\d+|([.,]\d+)?e[-+]\d\d+)", cell) for cell in cells)
    if not floats or rows[0].line > 1 or " " in first_line:
        return rows
    # A program that writes all the digits would not have written a seed as 0,1,2.
    written = any(len(cell) > 12 for cell in cells)
    doubts.append(
        f"line 1 is taken as {'the numbers of the columns' if written else 'a seed'}; "
        f"to be plain, write a seed as {','.join(f'{n}.0' for n in first if n)} "
        f"and a header as {','.join(filter(None, named[0].cells))}"
    )
    return named if written else rows


def _looks_like_data(cells: list[str]) -> bool:
    numeric = [is_number(cell) for cell in cells if cell]
    in_a_row = "".join("n" if number else " " for number in numeric)
    return "nnn" in in_a_row or (sum(numeric) >= 2 and len(numeric) - sum(numeric) <= 1)


def _spoilt_data(cells: list[str], below_header: bool) -> bool:
    """Whether a row above the data is a seed gone wrong, and not a title, a count or units."""
    text = " ".join(cells).strip()
    if text.isdigit() and not (below_header and len(cells) > 1):
        return False
    if below_header:
        return any(cell.lstrip("+-.")[:1].isdigit() for cell in cells)
    if re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d?\.\d\d?\.\d{4}", text):
        return False
    return bool(re.fullmatch(r"[\[({]*[-+.]?\d[-+.\deE\s,;|*\])}]*|\*{3,}.*\d", text))


def _is_prose(row: Row, width: int) -> bool:
    """A heading or a last word among the seeds has no digit, and does not fill the columns."""
    if len(row.cells) == width or any(map(is_number, row.cells)):
        return False
    filled = [cell for cell in row.cells if cell]
    return not (re.search(r"\d", "".join(filled)) or all(map(_MISSING.fullmatch, filled)))
