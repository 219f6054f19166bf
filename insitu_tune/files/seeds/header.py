"""Find the header of a table of seeds, among its titles and comments."""

import re

from insitu_tune.files.seeds import columns
from insitu_tune.files.text_table import Row, TextTable, is_number

_LEAD = r"^[^:=]*(=|:\s)|^columns( are)?\b|^[^(]*\((?=\w+,)"  # "seeds: x y z", "seeds (x, y, z)"
_ONE_COLUMN = re.compile(r"(?i)(?:column )?\d+: (\w+).*")  # "Column 1: x [m]"
_TITLE_WORDS = {"seed", "seeds", "points", "positions", "the", "of", "for", "by"}


def find_header(
    table: TextTable, rows: list[Row], wanted: list[str], caveats: list[str]
) -> list[str]:
    """Return the nearest line with a name for each column, or none. Comments come last."""
    above, notes = ([row for row in part if row.line < rows[0].line] for part in table[:2])
    if each := [m[1] for row in notes if (m := _ONE_COLUMN.fullmatch(" ".join(row.cells)))]:
        notes.append(Row(notes[-1].line, each))
    width = max((n for n, cell in enumerate(rows[0].cells, 1) if is_number(cell)), default=2)
    titles = []
    for lines in (above, notes):
        others = []
        for row in reversed(lines):
            names = words_of(row)
            plain = columns.are_symbols(names)
            if lines is above and table.separator != " ":
                is_full = len(row.cells) >= width and all(row.cells[width - 2 : width])
                if is_full or columns.has_names(row.cells, wanted):
                    names, plain = [row.cells[0].rpartition(": ")[2], *row.cells[1:]], True
            if len(names) == width - 1 and _has_row_names(rows, lines is above):
                names = ["", *names]
            fits = width <= len(names) and (plain or len(names) <= len(rows[0].cells))
            trusted = lines is above or wanted or columns.are_symbols(names[:1])
            if fits and trusted and columns.has_names(names, wanted):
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


def words_of(row: Row) -> list[str]:
    """Return the names in a line, at any separator and without units."""
    text = re.sub(f"(?i){_LEAD}|{columns.UNIT}| and ", " ", " ".join(row.cells))
    return re.findall(r"""[^\s,;|"'()\[\]]+""", text)


def _is_list(names: list[str]) -> bool:
    """Whether these could be a header: names have letters, and unlike units do not repeat."""
    return len(set(names)) == len(names) > 1 and not any(re.fullmatch(r"[\W\d]+", n) for n in names)


def _is_doubtful(words: list[str], could_name: bool) -> bool:
    if re.search("z[xy]|yxz", "".join(dict.fromkeys(columns.axes_of(words)))):
        return True
    could_name = could_name and _TITLE_WORDS.isdisjoint(map(str.lower, words))
    return _is_list(words) and (could_name or columns.is_curvilinear(words))


def _has_row_names(rows: list[Row], may_be_numbers: bool) -> bool:
    """Whether the first column names the rows, for which R and pandas write no header."""
    firsts = [row.cells[0] for row in rows]
    if not (may_be_numbers and all(map(str.isdecimal, firsts))):
        return not any(map(is_number, firsts))
    if all(cell.isdecimal() for row in rows for cell in row.cells[1:2]):  # then an index must count
        return any(firsts == [str(n + base) for n in range(len(rows))] for base in (0, 1))
    return len(set(firsts)) == len(firsts)
