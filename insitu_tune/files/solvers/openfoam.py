"""An OpenFOAM case, whole or decomposed.

VTK makes point values from those of the cells and, on walls, inlets and outlets, of the boundary.
"""

import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.field import Interface, MeshField, Piece, ReadOptions
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.messages import DAMAGED, listing, parsing
from insitu_tune.files.pieces.interfaces import rows_among
from insitu_tune.files.vtk.pipeline import output, time_steps
from insitu_tune.meshes.vtk_grid import as_numpy

with needs_extra("files", "reading an OpenFOAM case"):
    from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

_VOLUME = "internalMesh"
_TIME = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_PATCH = re.compile(rb"([^\s{}()]+)\s*\{[^{}]*?\btype\s+(\w+)\s*;")
_DIRECTIVE = re.compile(rb"#(includeEtc|includeFunc|calc|eval|codeStream)\b")  # that VTK may refuse
_PHYSICAL = (
    "patch",
    "wall",
    "mappedWall",
)  # the only types of patch whose values VTK gives to points


def open_openfoam(path: Path, options: ReadOptions) -> MeshField:
    options.refuse_grid_flags()
    case = path if path.is_dir() else path.parent
    if path.name == "controlDict":
        case = path.absolute().parents[1]
    elif not path.is_dir() and path.suffix.lower() not in (".foam", ".openfoam"):
        raise InputError("it is one file of an OpenFOAM case; name the case's folder")
    folders, times = _folders(case)
    if "overset" in _patch_types(folders[0]).values():
        raise InputError(
            "it is an overset OpenFOAM case, whose meshes overlap and have holes; "
            "map the velocity onto one mesh first, as mapFields can"
        )
    time, array = times[options.time_step(len(times), times)], options.array or "U"

    def read(numbers: Sequence[int]) -> Iterator[Piece]:
        for folder in (folders[number] for number in numbers):
            if folder != case:
                _check_neighbours(folder, len(folders))
            piece = _read(folder, time, array, options, len(folders) > 1, _is_split(case))
            yield piece._replace(label=f"{folder.name}: " * (folder != case))

    field = MeshField(case.resolve().name, [1] * len(folders), read, array, has_regions=True)
    return replace(field, levels=len(times), times=times, has_interfaces=len(folders) > 1)


def _folders(case: Path) -> tuple[list[Path], tuple[float, ...]]:
    """Return the case or its processor folders, whichever got further, and their times."""
    names = [folder.name for folder in case.glob("processor*")]
    count = sum(bool(re.fullmatch(r"processor\d+", name)) for name in names)
    parts = [case / f"processor{number}" for number in range(count)]
    if missing := [part.name for part in parts if not part.is_dir()]:
        raise InputError(f"its piece {missing[0]} is missing")
    choices = [each for each in (parts, [case]) if each and _mesh_folders(each[0])]
    found = in_child(lambda: [time_steps(_reader(each[0])) for each in choices])
    timed = [(each, times) for each, times in zip(choices, found, strict=True) if times]
    best = max(timed, key=lambda choice: (choice[1][-1], len(choice[1])), default=None)
    collated = [time for each in case.glob("processors[0-9]*/") for time, _ in _times(each)]
    if collated and not (best and max(collated) <= best[1][-1]):
        raise InputError("it is an OpenFOAM case in the collated format; run reconstructPar")
    if best is None:
        lack = "time steps" if choices else "mesh (constant/polyMesh)"
        raise InputError(f"it is an OpenFOAM case with no {lack}")
    return best


def _mesh_folders(folder: Path) -> list[Path]:
    patterns = "constant/polyMesh/faces*", "constant/*/polyMesh/faces*", "0/polyMesh/faces*"
    return [faces.parent for pattern in patterns for faces in folder.glob(pattern)]


def _patch_types(folder: Path) -> dict[str, str]:
    types: dict[str, str] = {}
    for mesh in _mesh_folders(folder):
        for file in (*mesh.glob("boundary"), *mesh.glob("boundary.gz")):
            types |= {name.decode(): kind.decode() for name, kind in _PATCH.findall(_text(file))}
    return types


def _text(file: Path) -> bytes:
    with parsing("gzip"):
        return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def _is_split(case: Path) -> bool:
    """Whether regions replace the main mesh. A film or a baffle is a region beside that mesh."""
    if (listed := case / "constant/regionProperties").is_file():
        return b"region0" not in _text(listed)
    return any(case.glob("constant/*/polyMesh/cellRegionAddressing*"))  # from splitMeshRegions


def _check_neighbours(folder: Path, count: int) -> None:
    """Refuse a processor folder that borders on one past the `count` that the case has."""
    for number in re.findall(r"procBoundary\d+to(\d+)", " ".join(_patch_types(folder))):
        if int(number) >= count:
            raise InputError(f"its piece processor{number} is missing")


def _reader(folder: Path) -> Any:
    reader = vtkOpenFOAMReader()
    reader.SetFileName(str(folder.absolute() / "case.foam"))  # which need not exist
    if hasattr(reader, "SequentialProcessingOn"):
        reader.SequentialProcessingOn()
    return reader


def _read(
    folder: Path, time: float, array: str, options: ReadOptions, is_part: bool, is_split: bool
) -> Piece:
    reader = _reader(folder)
    if time not in time_steps(reader):
        raise InputError(f"{folder.name} lacks the time {time:g}")
    reader.SetTimeValue(time)
    reader.MakeMetaDataAtTimeStep(False)  # lists the fields of this time
    fields = [reader.GetCellArrayName(n) for n in range(reader.GetNumberOfCellArrays())]
    wanted = [name.strip() for name in array.split(",")]
    file = next(_field_files(folder, time, wanted[0]), None)
    if file is None or not set(wanted) <= set(fields):
        held = listing([name for name in fields if any(_field_files(folder, time, name))])
        cause = f"there is no field {array!r} at time {time:g}"
        if file and wanted[0] not in fields:
            cause = _unparsed(file)
        raise InputError(f"{cause}; --array may be: {held}")
    held_scalars = [name for name in fields if options.scalars and _is_scalar(folder, time, name)]
    scalars = options.scalars_among(held_scalars)
    reader.DisableAllCellArrays()
    reader.DisableAllPointArrays()
    reader.DisableAllLagrangianArrays()
    for name in (enabled := [*wanted, *scalars]):
        reader.SetCellArrayStatus(name, 1)
    names = list(map(reader.GetPatchArrayName, range(reader.GetNumberOfPatchArrays())))
    regions = [name for name in names if name.startswith("/")]  # as "/fluid/internalMesh"
    for name in names:
        is_wanted = name.endswith(_VOLUME) or (is_part and "patch/" in name)
        is_parent = is_split and bool(regions) and name not in regions
        reader.SetPatchArrayStatus(name, is_wanted and not is_parent)
    try:
        data = output(reader, time)
    except InputError:
        _refuse_directives(file for name in enabled for file in _field_files(folder, time, name))
        raise
    parts = list(_named_leaves(data))
    if not any(name == _VOLUME for name, _ in parts):
        raise InputError(f"{DAMAGED}: VTK finds no cells in {folder.name}")
    if not regions and not any(leaf.GetCellData().HasArray(wanted[0]) for _, leaf in parts):
        raise InputError(_unparsed(file))
    interface = _interface(parts, _patch_types(folder), wanted, scalars) if is_part else None
    return Piece(data, interface=interface)


def _unparsed(file: Path) -> str:
    return (
        f"VTK finds no values on cells in {file.parent.name}/{file.name}: is its FoamFile header "
        "whole, with a class such as volVectorField?"
    )


def _is_scalar(folder: Path, time: float, field: str) -> bool:
    for file in _field_files(folder, time, field):
        with parsing("gzip"), (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
            return b"volScalarField" in stream.read(4096)
    return False


def _refuse_directives(files: Iterable[Path]) -> None:
    for file in files:
        if found := _DIRECTIVE.search(_text(file)):
            raise InputError(
                f"{file.parent.name}/{file.name} has {found[0].decode()}, which VTK cannot expand; "
                "choose a time that the solver wrote, or expand it with foamDictionary -expand"
            )


def _field_files(folder: Path, time: float, field: str) -> Iterator[Path]:
    """Yield a field's files at a time. VTK also lists the fields of other times."""
    for entry in (entry for own, entry in _times(folder) if own == time):
        for pattern in (field, f"{field}.gz", f"*/{field}", f"*/{field}.gz"):
            yield from entry.glob(pattern)


def _times(folder: Path) -> list[tuple[float, Path]]:
    """Return the time folders, each after its time. A copy such as 0.orig is none."""
    return [(float(each.name), each) for each in folder.iterdir() if _TIME.fullmatch(each.name)]


def _named_leaves(data: Any) -> Iterator[tuple[str, Any]]:
    walk = data.NewIterator()
    walk.InitTraversal()
    while not walk.IsDoneWithTraversal():
        if (leaf := walk.GetCurrentDataObject()).GetNumberOfCells():
            yield walk.GetCurrentMetaData().Get(data.NAME()), leaf
        walk.GoToNextItem()


def _interface(
    parts: Sequence[tuple[str, Any]],
    types: dict[str, str],
    names: Sequence[str],
    scalars: Sequence[str],
) -> Interface:
    """Return a piece's terms in the point values on its processor boundaries.

    VTK gives such a point a different value in each piece, and a velocity even on a no-slip wall.
    """
    parts = [(name, data) for name, data in parts if data.GetCellData().HasArray(names[0])]
    shared = [_points(data) for name, data in parts if types.get(name, "").startswith("proc")]
    points = np.unique(np.concatenate([np.empty((0, 3), np.float32), *shared]), axis=0)
    sums = np.zeros((len(points), 2, 4 + len(scalars)))
    for name, data in parts:
        if not (is_face := name != _VOLUME) or types.get(name, "patch") in _PHYSICAL:
            cells = data.GetPolys() if is_face else data.GetCells()
            rows = rows_among(_points(data), points)[as_numpy(cells.GetConnectivityArray())]
            places = np.flatnonzero(rows >= 0)
            owners = np.searchsorted(as_numpy(cells.GetOffsetsArray()), places, "right") - 1
            arrays = filter(None, map(data.GetCellData().GetArray, [*names, *scalars]))
            values = [as_numpy(array)[owners] for array in arrays]
            terms = np.column_stack([*values, np.ones(len(owners))])
            if terms.shape[1] == sums.shape[2]:
                np.add.at(sums[:, int(is_face)], rows[places], terms)
    return Interface(points, sums, scalars)


def _points(data: Any) -> NDArray[Any]:
    return as_numpy(data.GetPoints().GetData())
