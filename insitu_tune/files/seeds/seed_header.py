"""Find the header of a table of seeds, among its titles and comments."""

import re

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.seed_columns import axes_of, has_names, is_curvilinear, remedy
from insitu_tune.files.table import Row, Table, is_number

SHUFFLED = ("yx", "xzy", "yxz", "yzx", "zxy", "zyx")
_SYMBOLS = re.compile(  # two words that name columns, and would not begin a sentence
    r"(?i)((\w(\d|[xyzr]|[_/]\w+)?|\w+[_:.][xyz\d]|vel\w*[xyz]|\w*id|index|time|step|name|label|"
    r"particle|radius|rho|psi|phi|theta|lon|lat|longitude|latitude|depth)( |$)){2}"
)


def find_header(table: Table, rows: list[Row], wanted: list[str], doubts: list[str]) -> list[str]:
    """Return the nearest list of names above the seeds, or none. Comments come last."""
    above, notes = ([row for row in part[::-1] if row.line < rows[0].line] for part in table[:2])
    width = max(n + 1 for n, cell in enumerate(rows[0].cells) if is_number(cell))
    unused = []
    for lines in (above, notes):
        lists = []
        for row in lines:
            has_cells = lines is above and table.separator != " " and sum(map(bool, row.cells)) > 1
            names = row.cells if has_cells else words_of(row)
            may_lack_one = lines is above or not is_number(rows[0].cells[0])
            if may_lack_one and len(names) == width - 1 and _has_index(rows):
                names = ["", *names]
            listed = has_cells or all(axes_of(names)) or _SYMBOLS.match(" ".join(names).strip())
            fits = width <= len(names) <= len(rows[0].cells) and (lines is above or wanted)
            if has_names(names, wanted) and (
                len(names) >= width if listed else fits and "and" not in names
            ):
                return names
            # Units repeat themselves, and a spreadsheet's title leaves cells empty.
            distinct = len({*names[:width]}) == width and all(names[1:width])
            named = distinct and not any(map(is_number, names))
            lists += [names] if listed and named else []
            unused.append((row, fits and named and all(names)))
        if lists:
            return lists[0]
    for row, fits in [] if wanted else unused:  # a title may still say that these are no x, y, z
        words = words_of(row)
        axes = "".join(axis or " " for axis in axes_of(words))
        if re.search("yx|z[xy]|^xyz?$", axes) or (is_curvilinear(words) and "x" not in axes):
            raise InputError(f"line {row.line} does not name each column; {remedy(words)}")
        if (fits and row.line == rows[0].line - 1) or axes.replace(" ", "") in SHUFFLED[1:]:
            doubts.append(f"line {row.line} is taken as a title, and the columns as x, y, z")
    return []


def numbered_header(rows: list[Row], wanted: list[str], doubts: list[str]) -> list[str]:
    """pandas numbers unnamed columns from 0, and that line looks like a seed."""
    names, below = [cell for row in rows[:1] for cell in row.cells if cell], rows[1:1000]
    if not below or len(names) < 2 or names != [str(n) for n in range(len(names))]:
        return []
    if len(below[0].cells) == len(names) + 1 and _has_index(below):
        return ["", *names]
    cells = [cell for row in below for cell in row.cells]
    # A program that writes all the digits would not have written a seed as 0,1,2.
    is_header = "0" in wanted or any(len(cell) > 12 for cell in cells)
    if is_header or not any(cell.lstrip("-").isdecimal() for cell in cells):
        taken = "the numbers of the columns" if is_header else "a seed"
        doubts.append(f"line {rows[0].line} is taken as {taken}; a header of names is plainer")
    return names if is_header else []


def words_of(row: Row) -> list[str]:
    """Return the names in a line such as "columns: x, y, z (m)", at any separator."""
    lead = r"^.*(=|:(?!\d))|^(?i:col(umn)?s)\b"
    unit = r"\b\s*[(\[](?![xyzR]\b)[^,]*?[)\]]|(?<=\b[xyz] )(in|of) .*"
    return re.findall(r"""[^\s,;|"'()\[\]]+""", re.sub(f"{lead}|{unit}", " ", " ".join(row.cells)))


def _has_index(rows: list[Row]) -> bool:
    """Whether the first column names the rows, for R and pandas give that column no title."""
    firsts = [row.cells[0] for row in rows]
    if not all(map(str.isdecimal, firsts)):
        return not any(map(is_number, firsts))
    counting = any(firsts == [str(n + base) for n in range(len(rows))] for base in (0, 1))
    whole = any(cell.isdecimal() for row in rows for cell in row.cells[1:2])
    return counting or (len(set(firsts)) == len(firsts) and not whole)
