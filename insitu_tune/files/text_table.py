"""Tables of text as people save them: any usual encoding, separator and number spelling."""

import csv
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from insitu_tune.core.errors import InputError, describe

_SEPARATORS = (",", ";", "\t", "|", " ")
_SAMPLE_LINES = 200
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]  # the last fits any bytes
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
# A spreadsheet's error, such as #N/A or #DIV/0!, is a bad value and not a comment.
COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?])(#+|//|%+|```)")
_SPACED_DIGITS = re.compile(r"[+-]?\d{1,3}([ '\u2019\u202f]\d{3})+([.,]\d+)?")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d+$)")
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_OTHER_MARK = {",": ".", ".": ","}

NumberedLine = tuple[int, str]  # its number, and its text


class Row(NamedTuple):
    line: int
    cells: list[str]


class TextTable(NamedTuple):
    """The rows that are neither blank nor comments.

    Attributes:
        comments: Comment lines, split like rows: numpy writes a header as one.
        open_ended: The file stops without a line end, as after a kill.
    """

    rows: list[Row]
    comments: list[Row]
    open_ended: bool
    separator: str


def read_table(path: Path, score: Callable[[list[str]], float]) -> TextTable:
    """Read with the separator under which the first rows have the highest `score`."""
    lines = numbered_lines(read_text(path))

    def total(separator: str) -> float:
        sample = split_table(lines[:_SAMPLE_LINES], separator)
        return sum(score(row.cells) for row in sample.rows + sample.comments)

    try:
        return split_table(lines, max(_SEPARATORS, key=total))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def numbered_lines(text: str) -> list[NumberedLine]:
    return list(enumerate(re.split(r"\r*\n|\r", text), start=1))


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    from charset_normalizer import from_bytes

    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {describe(error)}") from error
    # The library judges a sample as prose, which a table is not. A sample of one byte leaves
    # the choice to the byte-order mark, and else to the first encoding that fits all the bytes.
    matches = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    )
    text = str(matches[0]).rstrip("\0\x1a").replace("\ufeff", "").replace("\u200b", "")
    if "\0" in text:
        raise InputError(
            f"{path} is not a table of text, or is UTF-16 with no byte-order mark; save it as UTF-8"
        )
    return text


def split_table(lines: list[NumberedLine], separator: str) -> TextTable:
    table = TextTable([], [], any(text.strip() for _, text in lines[-1:]), separator)
    numbered = iter(lines)
    try:
        for number, line in numbered:
            if comment := COMMENT.match(line):
                line = line[comment.end() :]
            elif '"' in line:
                while _ends_inside_quotes(line, separator) and (more := next(numbered, None)):
                    line += "\n" + more[1]
            if separator == " ":
                line = " ".join(line.split())
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if any(cells := [cell.replace("\u00a0", " ").strip() for cell in fields]):
                (table.comments if comment else table.rows).append(Row(number, cells))
    except csv.Error as error:
        raise InputError(f"it is not a table of text: {error}") from error
    return table


def _ends_inside_quotes(line: str, separator: str) -> bool:
    return len(list(csv.reader([line, ""], delimiter=separator, skipinitialspace=True))) == 1


def as_cell(text: str) -> str:
    """Guard users' text against being run as a spreadsheet's formula."""
    return "'" + text if text.startswith((*_FORMULA_STARTS, "#", "%", "//")) else text


def from_cell(cell: str) -> str:
    """Undo `as_cell`."""
    return cell[1:] if cell.startswith("'") and as_cell(cell[1:]) == cell else cell


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return _parse(cell, ".") is not None or _parse(cell, ",") is not None


class Numbers:
    """Reads the numbers of one file, whose decimal mark is learnt from all of them."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._mark: str | None = None
        for cell in cells:
            marks = [mark for mark in ".," if _parse(cell, mark) is not None]
            if len(marks) == 1:
                self._mark = marks[0]
                break

    def read(self, cell: str) -> float:
        """Return the value, or raise `ValueError` with the reason."""
        value = _parse(cell, self._mark or ".")
        if value is None:
            if not is_number(cell):
                raise ValueError(f"{cell!r} is not a number" if cell else "the value is missing")
            raise ValueError(f"{cell!r} does not use the file's decimal mark, {self._mark!r}")
        if self._mark is None and "," in cell:
            raise ValueError(f"the comma in {cell!r} could mark decimals or thousands; remove it")
        return value


def _parse(cell: str, mark: str) -> float | None:
    text, grouping = cell, _OTHER_MARK[mark]
    if not text.isascii() or " " in text or "'" in text:
        text = text.replace("\u2212", "-").lstrip("'")
        if _SPACED_DIGITS.fullmatch(text):
            text = re.sub(r"[^\d.,+-]", "", text)
    if grouping in text:
        if not _GROUPED[grouping].fullmatch(text):
            return None
        text = text.replace(grouping, "")
    if "d" in text or "D" in text:
        text = _FORTRAN_EXPONENT.sub("e", text)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
