"""A PLOT3D grid and its solution (Q) file. The velocity is the momentum over the density."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, ReadOptions
from insitu_tune.files.guards.vtk import check_exponents, count_words
from insitu_tune.files.messages import DAMAGED, offer
from insitu_tune.files.vtk.pipeline import output, stepped_field

with needs_extra("files", "reading a PLOT3D file"):
    from vtkmodules.vtkIOParallel import vtkMultiBlockPLOT3DReader

_VELOCITY = 200  # the number of that function
# The scalars that VTK derives, for a perfect gas with its default constants.
_FUNCTIONS = {"Pressure": 110, "MachNumber": 112, "Temperature": 120, "Entropy": 170}
_STORED = "Density", "StagnationEnergy"


def open_plot3d(path: Path, options: ReadOptions) -> MeshField:
    solution = options.solution_file() or _solution_beside(path)
    scalars = options.scalars_among([*_STORED, *_FUNCTIONS])

    def read(*_: Any) -> Any:
        reader = vtkMultiBlockPLOT3DReader()
        reader.SetXYZFileName(str(path))
        reader.SetQFileName(str(solution))
        reader.AddFunction(_VELOCITY)
        for name in _FUNCTIONS.keys() & set(scalars):
            reader.AddFunction(_FUNCTIONS[name])
        with path.open("rb") as file:
            is_text = bool(re.fullmatch(rb"[\s\d.,*eEdD+-]+", file.read(256)))
        if is_text:
            _describe_text(reader, path, solution)
        else:
            reader.AutoDetectFormatOn()
        return output(reader)

    return stepped_field(path, options._replace(array=options.array or "Velocity"), (), [1], read)


def _solution_beside(grid: Path) -> Path:
    names = {f"{grid.stem}.q", f"{grid.stem}.Q"}
    names |= {grid.name.replace(old, new) for old, new in (("xyz", "q"), ("XYZ", "Q"))}
    found = sorted({grid.with_name(name) for name in names - {grid.name}})
    found = [path for path in found if path.is_file()]
    if found and all(found[0].samefile(other) for other in found):
        return found[0]
    how = offer("--solution", list(map(str, found))) if found else "--solution"
    raise InputError(f"it is taken for a PLOT3D grid; name its solution (Q) file with {how}")


def _count_numbers(path: Path) -> int:
    """Count the words of a text file, after checking that VTK reads each as one number."""
    check_exponents(text := path.read_bytes(), path.name)
    return count_words(text)


def _describe_text(reader: Any, grid: Path, solution: Path) -> None:
    """VTK detects only binary layouts. Of text, take the one that fits its count of numbers."""
    with grid.open("rb") as file:
        start = file.read(1 << 20).split()
    count = _count_numbers(grid)
    for has_count, axes in ((False, 3), (True, 3), (False, 2), (True, 2)):
        grids = int(start[0]) if has_count and start[0].isdigit() else 1
        sizes = start[has_count : has_count + axes * grids]
        if len(sizes) != axes * grids or not all(map(bytes.isdigit, sizes)):
            continue
        points = int(np.array(list(map(int, sizes)), float).reshape(-1, axes).prod(axis=1).sum())
        for has_blanks in (False, True):
            if count == has_count + len(sizes) + points * (axes + has_blanks):
                values = has_count + len(sizes) + 4 * grids + points * (axes + 2)
                if (held := _count_numbers(solution)) != values:
                    raise InputError(
                        f"{solution.name} has {held} numbers, but a solution in text on this grid "
                        f"has {values}: is it truncated, or has it more variables?"
                    )
                reader.BinaryFileOff()
                reader.SetMultiGrid(has_count)
                reader.SetTwoDimensionalGeometry(axes == 2)
                reader.SetIBlanking(has_blanks)
                reader.DoublePrecisionOn()
                return
    raise InputError(f"{DAMAGED}: its {count} numbers fit no layout of a PLOT3D grid")
