"""Which columns of a table of seeds are x, y and z."""

import re
from collections import defaultdict
from collections.abc import Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.roles import role_of_name
from insitu_tune.files.table import Row, is_number

# "x", "X [m]", "x/L", "seed_x", "x0", "x-coord" and ParaView's "Points:0"
_AXIS_NAME = re.compile(
    r"(?:(?:p|seed|pos|position|coords?|coordinates?|start|points?)[ _:.-]?)?([xyz])"
    r"(?:_?0|[ _-]?(?:pos|position|coord|coordinate|seed|start|c?m|km|mm))?\s*(?:[(\[/].*)?"
    r"|points[:_ .]([012])",
    re.IGNORECASE,
)
_NOT_X = ("id", "index", "n", "t", "time")
_MOST_UNNAMED = 30  # columns, beyond which a few rows are no seeds with extras
_UNIT = re.compile(r"\(.*\)|\[.*\]")


def named_columns(cells: Sequence[str]) -> list[int]:
    """Return the columns that a header calls x, y and perhaps z; none if it is no header."""
    found: defaultdict[int, list[int]] = defaultdict(list)
    for column, cell in enumerate(cells):
        if match := _AXIS_NAME.fullmatch(cell):
            found["xyz".index(match[1].lower()) if match[1] else int(match[2])].append(column)
    if not {0, 1} <= found.keys():
        return []

    def doubt(column: int) -> tuple[bool, bool]:
        """Beside x and y, px is a momentum, x/L a ratio, and X is what R calls row numbers."""
        cell = cells[column]
        other = cell.lower() in ("px", "py", "pz") or "/" in cell
        return other, cell.isupper() != cells[found[1][0]].isupper()

    return [min(found[axis], key=doubt) for axis in sorted(found)]


def header_names(cells: list[str]) -> list[str]:
    """Return a header's names, or none. Its separator may differ from that of the rows."""
    cells = [cell.rstrip(",;") for cell in cells]
    apart = re.split(r"[\s,;|]+", " ".join(cells).replace('"', "").strip())
    short = all(len(word) <= 12 for word in apart) and len(apart) <= 12
    return cells if named_columns(cells) else apart if short and named_columns(apart) else []


def find_columns(
    rows: list[Row], header: list[str], titles: list[str], in_comment: bool, doubts: list[str]
) -> tuple[list[int], int]:
    """Return the columns of the coordinates, and how many columns there are.

    Args:
        header: Names among which are x and y, if the file has such.
        titles: The row just above the data.
        in_comment: Whether the header is a comment, and so may start with any words.
        doubts: Gets a line for each reading that could be wrong.
    """
    width = max((n + 1 for n, cell in enumerate(rows[0].cells) if cell), default=0)
    names = header or titles
    if len(names) > width:  # "columns: x y z", or "x (m) y (m) z (m)" with spaces between
        lead = max((n + 1 for n, name in enumerate(names) if name.endswith((":", "="))), default=0)
        trimmed = [name for name in names[lead:] if not _UNIT.fullmatch(name)]
        names = trimmed if not header or named_columns(trimmed) else names
    # R and pandas give the names of the rows no title. But any title may have so many words.
    short = len(names) == width - 1 and is_number(rows[0].cells[width - 1])
    known = header or _numbered(names) or {"x", "y"} <= set(map(role_of_name, names))
    if short and known and _has_row_names(rows):
        names = ["", *names]
    if not header:
        return _unnamed_columns(rows, names, doubts), len(rows[0].cells)
    columns = named_columns(names)
    if len(names) <= max(width, len(columns)) or _is_table(names, rows):
        return columns, len(names)
    # There are more words than columns, as in a sentence.
    first, last = min(columns), max(columns)
    listed = in_comment and len(columns) == 3 and len(names) - first == width
    if last - first + 1 == len(columns) and (len(columns) == width or listed):
        return [column - first for column in columns], width
    if last < width:
        return columns, len(names)
    if len(columns) == 3 and (width > 3 or columns != sorted(columns)):
        doubts.append(f"{' '.join(header)!r} is no header, so the rows start with x, y and z")
    return _unnamed_columns(rows, [] if titles == header else titles, doubts), len(rows[0].cells)


def _is_table(names: list[str], rows: list[Row]) -> bool:
    return any(len(row.cells) >= len(names) for row in rows) or names[0].lower() in ("", *_NOT_X)


def _has_row_names(rows: list[Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    if not any(map(is_number, firsts)):
        return True
    if not all(first.isdecimal() for first in firsts) or len(set(firsts)) < len(firsts):
        return False
    counting = any(firsts == [str(n + base) for n in range(len(rows))] for base in (0, 1))
    return counting or not any(row.cells[1].isdecimal() for row in rows if len(row.cells) > 1)


def _unnamed_columns(rows: list[Row], titles: list[str], doubts: list[str]) -> list[int]:
    first = rows[0].cells
    if len(titles) == len(first):
        if columns := _geographic(titles, first) or _numbered(titles):
            return columns
        if len(titles) in (3, 4) and first[0] and titles[0] in ("", "Unnamed: 0") and titles[1]:
            return list(range(1, len(titles)))
        if len(titles) > 3 or titles[0].lower() in _NOT_X:
            raise InputError(f"which of the columns {titles} are x, y and z? Name them so")
    used = {column for row in rows[:100] for column, cell in enumerate(row.cells) if cell}
    filled = [column for column in range(len(first)) if column in used]
    numeric = [column for column in filled if not first[column] or is_number(first[column])]
    if len(filled) > 3 and not all(first[column] for column in numeric[:3]):
        numeric = [
            n for n in numeric if any(is_number(c) for r in rows for c in r.cells[n : n + 1])
        ]
    if len(filled) <= 3:  # a word among three is a mistake, to be reported
        return filled
    count, lone = len(numeric), len(rows) == 1
    if (lone and count >= 6 and count % 3 == 0) or (len(rows) <= 3 and count > 8):
        remedy = "put a seed on each line, or add a header line that names x, y and z"
        if count > _MOST_UNNAMED:
            raise InputError(f"its rows have {count} numbers, as of several seeds; {remedy}")
        doubts.append(f"of a row's {count} numbers, only the first three are a seed; {remedy}")
    firsts = [row.cells[numeric[0]] for row in rows if len(row.cells) > numeric[0]]
    ids = all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)
    if count > 3 and ids and not (lone and count == 6):  # that is x y z u v w
        raise InputError(
            f"it has {count} columns of numbers, and the first could be x or an id; "
            "add a header line that names x, y and z"
        )
    return numeric[:3]


def _geographic(titles: list[str], first: list[str]) -> list[int]:
    """Longitude is x, although it is often written second."""
    roles = [role_of_name(_UNIT.sub("", title).strip()) for title in titles]
    if not (roles.count("x") == roles.count("y") == 1 and roles.count("z") <= 1):
        return []
    columns = [roles.index(letter) for letter in "xyz" if letter in roles]
    rest = [
        column
        for column, title in enumerate(titles)
        if column not in columns and is_number(first[column]) and title.lower() not in ("", *_NOT_X)
    ]
    return columns if len(columns) == 3 else columns + rest if len(rest) <= 1 else []


def _numbered(titles: list[str]) -> list[int]:
    """Find the one run of names such as V1, V2, V3 that R, MATLAB and pandas make up."""
    runs: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for column, title in enumerate(titles):
        if match := re.fullmatch(r"(\D*)(\d)", title.removeprefix("Unnamed: 0")):
            runs[match[1]][int(match[2])] = column
    found = [run for run in runs.values() if sorted(run) in ([0, 1, 2], [1, 2, 3])]
    others = [t for n, t in enumerate(titles) if len(found) == 1 and n not in found[0].values()]
    plain = len(found) == 1 and len(others) <= 1  # among more columns it may be any vector
    return [found[0][number] for number in sorted(found[0])] if plain else []
