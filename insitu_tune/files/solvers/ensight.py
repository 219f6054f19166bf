"""An EnSight case, in the Gold or the older format, or a .sos file that lists its pieces."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.guards.vtk import check_exponents, count_words
from insitu_tune.files.messages import DAMAGED
from insitu_tune.files.vtk.pipeline import output, stepped_field, time_steps
from insitu_tune.meshes.vtk_mesh import vtk_leaves

with needs_extra("files", "reading an EnSight case"):
    from vtkmodules.vtkIOEnSight import vtkGenericEnSightReader

_MODEL = re.compile(r"(?m)^\s*model:(?:[ \t]+\d+)*[ \t]+([^/\s]\S*)")
_VARIABLE = re.compile(
    r"(?m)^\s*(vector|scalar) per (node|element):(?:[ \t]+\d+)*[ \t]+(\S+)[ \t]+([^/\s]\S*)"
)
_BINARY = re.compile(rb"(?is)c binary|.{4}fortran binary")
_PART_TITLE = re.compile(rb"(?m)^[ \t]*part\s+\d+\s*?\n.*")
_KEYWORDS = re.compile(rb"(?i)\n[ \t]*+((?!nan|inf)[a-z].*)")
_MORE_NUMBERS = re.compile(rb"undef|partial|BEGIN|g_")  # keywords with more than the parts' values
# A line of numbers with asterisks, unless it is a part's title.
_OVERFLOW = re.compile(rb"(?m)^[-+.\deE \t]*+\*{3}[-+.\deE* \t\r]*+$(?!\s*(coordinates|block))")


def open_ensight(path: Path, options: ReadOptions) -> MeshField:
    text, cases = path.read_text("utf-8", errors="replace"), [path]
    if re.search(r"type:\s*master_server", text):
        cases = [path.parent / name for name in re.findall(r"(?m)^\s*casefile:\s*(.*\S)", text)]
    if not cases or (missing := [case.name for case in cases if not case.is_file()]):
        raise InputError(f"its piece {missing[0]} is missing" if cases else "it lists no cases")

    def reader(case: Path) -> Any:
        _refuse_bare_returns(case, case.read_bytes())
        made = vtkGenericEnSightReader()
        made.SetCaseFileName(str(case.absolute()))
        return made

    def read(number: int, time: float | None) -> Any:
        case, level = cases[number], times.index(time) if time in times else 0
        listed = case.read_text("utf-8", errors="replace")
        is_gold = bool(re.search(r"ensight\s+gold", listed))

        def file_of_step(pattern: str) -> list[Path]:
            """Return one file, or none if the names do not show which is the time step's."""
            files = sorted(case.parent.glob(pattern.strip('"').replace("*", "[0-9]")))
            return (
                files if len(files) == 1 else [files[level]] if len(files) == len(times) > 0 else []
            )

        is_text = False  # only the geometry's header tells
        for file in (file for pattern in _MODEL.findall(listed) for file in file_of_step(pattern)):
            if is_text := _is_text(file):
                geometry = _checked_text(file, titles=2)
                if is_gold:
                    _check_coordinates(file, geometry)
        variables = [
            (home == "element", name, file, _checked_text(file, titles=1) if is_text else None)
            for kind, home, name, pattern in _VARIABLE.findall(listed)
            if kind == "vector"
            or name in options.scalars
            or name in (options.array or "").split(",")
            for file in file_of_step(pattern)
        ]
        data = output(reader(case), time)
        for on_cells, name, file, values in variables if is_gold else ():
            arrays = (leaf.data.GetAttributes(on_cells).GetArray(name) for leaf in vtk_leaves(data))
            _check_length(file, values, [array.GetNumberOfValues() for array in arrays if array])
        return data

    times = in_child(lambda: time_steps(reader(cases[0])))
    return stepped_field(path, options, times, [1] * len(cases), read, cases)


def _refuse_bare_returns(file: Path, start: bytes) -> None:
    if b"\r" in start and b"\n" not in start:
        raise InputError(f"{file.name} ends its lines with CR alone; convert it, as mac2unix does")


def _is_text(geometry: Path) -> bool:
    with geometry.open("rb") as stream:
        if _BINARY.match(start := stream.read(400)):
            return False
    _refuse_bare_returns(geometry, start)
    return True


def _checked_text(file: Path, titles: int) -> bytes:
    """Return what follows the lines of titles. Refuse numbers that VTK would silently misread."""
    text = file.read_bytes().split(b"\n", titles)[-1]
    check_exponents(_PART_TITLE.sub(b"", text), file.name)
    if b"***" in text and (found := _OVERFLOW.search(text)):
        line = titles + 1 + text.count(b"\n", 0, found.start())
        raise InputError(
            f"line {line} of {file.name} has asterisks, as Fortran writes for a number that is "
            "too wide for its format"
        )
    return text


def _check_coordinates(file: Path, text: bytes) -> None:
    """After a surplus coordinate in the Gold format, VTK silently drops the remaining cells."""
    for section in re.finditer(rb"\ncoordinates\s+(\d+)(?=\s)", text):
        end, points = _KEYWORDS.search(text, section.end()), int(section[1])
        held = count_words(text[section.end() : end.start() if end else None])
        if held not in (3 * points, 4 * points):  # without and with ids
            raise InputError(f"{DAMAGED}: {file.name} has {held} numbers for {points} points")


def _check_length(file: Path, text: bytes | None, sizes: Sequence[int]) -> None:
    """VTK silently makes up what a file in the Gold format lacks, and ignores a surplus.

    `sizes` are the numbers of values that VTK has given to the parts.
    """
    held = file.stat().st_size // 4
    if text is not None:
        keywords = b" ".join(_KEYWORDS.findall(b"\n" + text)).split()
        parts = keywords.count(b"part")
        held = count_words(text) - len(keywords) - parts  # each part has a number
        is_plain = parts == len(sizes) and not any(map(_MORE_NUMBERS.match, keywords))
        if is_plain and held > sum(sizes):
            raise InputError(f"{DAMAGED}: {file.name} has too many values")
    if held < sum(sizes) and b"partial" not in file.read_bytes():
        raise InputError(f"{DAMAGED}: {file.name} has too few values")
