"""A field or seeds from a legacy .vtk file, which is read whole."""

import mmap
import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.field import AnyField, MeshField, Piece, ReadOptions
from insitu_tune.files.guards import vtk as guards
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.vtk.field import grid_field
from insitu_tune.files.vtk.pipeline import stated_time
from insitu_tune.meshes.geometry import CurvedGridError
from insitu_tune.meshes.vtk_grid import DataSetGrid, as_numpy

_LEGACY_GRIDS = {
    "structured_points": "StructuredPoints",
    "rectilinear_grid": "RectilinearGrid",
    "structured_grid": "StructuredGrid",
}
_LEGACY_MESHES = {"unstructured_grid": "UnstructuredGrid", "polydata": "PolyData"}


def open_legacy(path: Path, options: ReadOptions) -> AnyField:
    options.refuse_grid_flags()
    options.time_step()
    check_fits(path.stat().st_size, "reading all of a legacy VTK file", options.sharers)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = guards.legacy_header(content)
        word = header[2].decode()
        if not (kind := (_LEGACY_GRIDS | _LEGACY_MESHES).get(word.lower())):
            raise InputError(f"it holds a {word}; save it in one of VTK's XML formats")
        if not re.search(rb"(?i)(point|cell)_data", content):
            raise InputError(
                "it has no vectors, nor any other point or cell data; is it truncated?"
            )
        if kind in _LEGACY_MESHES.values():
            return _mesh(path, content, kind, options)
        guards.read_legacy_fields(content, header)
    data = guards.read_legacy(path, header, kind)
    time = stated_time(data.GetFieldData())
    try:
        return grid_field(path, DataSetGrid(data), options, time)
    except CurvedGridError:
        times = None if time is None else (time,)
        return MeshField(path.stem, [1], lambda _: [Piece(data)], options.array, times=times)


def _mesh(path: Path, content: mmap.mmap, kind: str, options: ReadOptions) -> MeshField:
    header = guards.legacy_header(content)

    def read(_: object) -> list[Piece]:
        return [Piece(guards.read_legacy(path, header, kind, harmless_pass=True))]

    time = in_child(lambda: stated_time(guards.read_legacy_fields(content, header)))
    return MeshField(path.stem, [1], read, options.array, times=None if time is None else (time,))


def legacy_points(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return None if (points := guards.read_legacy_points(content)) is None else as_numpy(points)
