"""An AMReX plotfile: a folder with a Header and a folder for each level. Patches are its pieces."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import MeshField, Piece, ReadOptions
from insitu_tune.files.guards.vtk import complaints_raised
from insitu_tune.files.messages import DAMAGED, parsing
from insitu_tune.files.vtk.pipeline import time_steps
from insitu_tune.meshes.velocity_arrays import choose_arrays, component_sets

with needs_extra("files", "reading an AMReX plotfile"):
    from vtkmodules.vtkCommonCore import vtkInformation
    from vtkmodules.vtkCommonExecutionModel import vtkCompositeDataPipeline
    from vtkmodules.vtkIOAMR import vtkAMReXGridReader

_BOX = r"\(\(([-\d,]+)\) \(([-\d,]+)\) \([\d,]+\)\)"


class _Patch(NamedTuple):
    level: int
    number: int  # within its level
    cells: int
    file: Path
    offset: int


def open_amrex(path: Path, options: ReadOptions) -> MeshField:
    options.refuse_grid_flags()
    options.time_step()
    folder = path if path.is_dir() else path.parent
    if not (folder / "Header").is_file():
        raise InputError("it is an AMReX plotfile with no Header")
    with parsing("the reader of AMReX headers"):
        lines = (folder / "Header").read_text().splitlines()
        count = int(lines[1])
        names, rest = [name.strip() for name in lines[2 : 2 + count]], lines[2 + count :]
        dimensions, time, finest = int(rest[0]), float(rest[1]), int(rest[2])
        if int(rest[9 + finest]):
            raise InputError("it is an AMReX plotfile in cylindrical or spherical coordinates")
        # VTK puts the domain's corner at the index 0, but AMReX at the domain's first index.
        first = re.findall(_BOX, rest[6])[0][0].split(",")
        shift = [int(n) * float(width) for n, width in zip(first, rest[8].split(), strict=True)]
        prefixes = [line.strip() for line in rest if re.fullmatch(r"Level_\d+/\S+\s*", line)]
        patches = [each for n in range(finest + 1) for each in _patches(folder, prefixes[n], n)]
    array = options.array or _velocity(names, max(dimensions, 2))
    scalars = options.scalars_among(names)

    def read(numbers: Sequence[int]) -> Iterator[Piece]:
        for number in numbers:
            _check_length(patches[number], count)
        hierarchy = _read(folder, array, scalars, numbers)
        # Newer VTK deprecates GetDataSet, and 9.5 has nothing else.
        grid_of = getattr(hierarchy, "GetDataSetAsCartesianGrid", None) or hierarchy.GetDataSet
        for patch in (patches[number] for number in numbers):
            if (data := grid_of(patch.level, patch.number)) is None:
                raise InputError(f"{DAMAGED}: VTK cannot read a patch of level {patch.level}")
            data.SetOrigin([a - b for a, b in zip_longest(data.GetOrigin(), shift, fillvalue=0.0)])
            yield Piece(data, patch.level, label=f"patch {patch.number} of level {patch.level}: ")

    sizes = [patch.cells for patch in patches]
    return MeshField(folder.resolve().name, sizes, read, array, times=(time,))


def _patches(folder: Path, prefix: str, level: int) -> Iterator[_Patch]:
    if not (header := folder / f"{prefix}_H").is_file():
        raise InputError(f"its file {prefix}_H is missing")
    text = header.read_text()
    boxes, places = re.findall(_BOX, text), re.findall(r"FabOnDisk: (\S+) (\d+)\s", text)
    if not boxes or len(boxes) != len(places):
        raise InputError(f"{DAMAGED}: {prefix}_H does not list its patches")
    for index, (box, (name, offset)) in enumerate(zip(boxes, places, strict=True)):
        yield _Patch(level, index, _cells(*box), header.with_name(name), int(offset))


def _cells(low: str, high: str) -> int:
    pairs = zip(low.split(","), high.split(","), strict=True)
    return math.prod(int(last) - int(first) + 1 for first, last in pairs)


def _velocity(names: Sequence[str], dimensions: int) -> str | None:
    """Beside a velocity, a plotfile often has the momentum and the pressure's gradient."""
    sets = [each for each in component_sets(list(names), dimensions) if "vel" in each[0].lower()]
    if len(sets) == 1:
        return ",".join(sets[0])
    if any(name.startswith("amrexvec") for name in names):  # VTK makes vectors of these
        return None
    return ",".join(choose_arrays(dict.fromkeys(names, 1), None, dimensions))


def _check_length(patch: _Patch, variables: int) -> None:
    """VTK silently leaves unset what a short file lacks, and misreads ghost cells."""
    name = f"{patch.file.parent.name}/{patch.file.name}"
    with suppress(FileNotFoundError), patch.file.open("rb") as file:
        file.seek(patch.offset)
        line = file.readline(400).decode(errors="replace")
        if found := re.match(rf"FAB \(\(\d+, \([\d ]+\)\),\((\d), \([\d ]+\)\)\){_BOX}", line):
            if _cells(found[2], found[3]) != patch.cells:
                raise InputError(
                    f"{name} has a patch of another size than is listed, as with ghost cells"
                )
            file.seek(int(found[1]) * patch.cells * variables - 1, os.SEEK_CUR)
            if (end := file.read(4)) and end[1:] in (b"", b"FAB"):
                return
    raise InputError(f"{DAMAGED}: {name} is missing or lacks a patch")


def _read(folder: Path, array: str | None, scalars: Sequence[str], numbers: Sequence[int]) -> Any:
    reader = vtkAMReXGridReader()
    reader.SetFileName(str(folder))
    time_steps(reader)
    names = [reader.GetCellArrayName(n) for n in range(reader.GetNumberOfCellArrays())]
    wanted = [name.strip() for name in array.split(",")] if array else names
    wanted = [*wanted, *(name for name in scalars if name in names)]
    for name in wanted if set(wanted) <= set(names) else names:
        reader.SetCellArrayStatus(name, 1)
    request = vtkInformation()
    request.Set(vtkCompositeDataPipeline.LOAD_REQUESTED_BLOCKS(), 1)
    request.Set(vtkCompositeDataPipeline.UPDATE_COMPOSITE_INDICES(), list(numbers), len(numbers))
    with complaints_raised(harmless_pass=True):
        reader.Update(request)
    return reader.GetOutputDataObject(0)
