"""A field or seeds from a legacy .vtk file, which is read whole."""

import mmap
import re
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.guards import vtk as guards
from insitu_tune.files.vtk.field import grid_field
from insitu_tune.meshes.geometry import GRIDS
from insitu_tune.meshes.vtk_grid import DataSetGrid, as_numpy, vtk_mesh_name

_LEGACY_GRIDS = {
    "structured_points": "StructuredPoints",
    "rectilinear_grid": "RectilinearGrid",
    "structured_grid": "StructuredGrid",
}
_TIME_ARRAYS = "TIME", "TimeValue"  # VisIt's name, and ParaView's


def open_legacy(path: Path, options: ReadOptions) -> Field:
    options.refuse_grid_flags()
    options.time_step()
    check_fits(path.stat().st_size, "reading all of a legacy VTK file", options.sharers)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = guards.legacy_header(content)
        word = header[2].decode()
        if not (kind := _LEGACY_GRIDS.get(word.lower())):
            raise InputError(f"it holds {vtk_mesh_name(word)}; {GRIDS}")
        if not re.search(rb"(?i)(point|cell)_data", content):
            raise InputError(
                "it has no vectors, nor any other point or cell data; is it truncated?"
            )
        guards.check_legacy_fields(content, header)
    data = guards.read_legacy(path, header, kind)
    arrays = filter(None, map(data.GetFieldData().GetArray, _TIME_ARRAYS))
    time = next((float(a.GetComponent(0, 0)) for a in arrays if a.GetNumberOfValues()), None)
    return grid_field(path, DataSetGrid(data), options, time)


def legacy_points(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return None if (points := guards.read_legacy_points(content)) is None else as_numpy(points)
