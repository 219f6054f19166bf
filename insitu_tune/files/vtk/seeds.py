"""Seeds from the points of a .vtp, .vtu or .vtk file."""

import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.guards.vtk_legacy import read_points
from insitu_tune.files.guards.vtk_xml import numbers, without_cells
from insitu_tune.files.vtk.xml_reader import open_reader, read_outline, read_xml
from insitu_tune.meshes.vtk_grid import as_numpy


def _seeds(
    read: Callable[[Path], Any], path: Path, wanted: list[str], _caveats: list[str]
) -> NDArray[np.float64]:
    if wanted:
        raise InputError("the seeds of a VTK file are its points; leave out --columns")
    if (points := read(path)) is None:
        raise InputError("it lists no points; save them as .vtp or as CSV")
    return as_numpy(points).astype(np.float64)


def _legacy_points(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return read_points(content)


def _xml_points(path: Path) -> Any:
    outline = read_outline(path)
    if outline.tag not in ("PolyData", "UnstructuredGrid"):
        return None
    count = sum(numbers(piece, "NumberOfPoints", 1)[0] for piece in outline.findall("Piece"))
    check_fits(48 * int(count), "its points")
    points = read_xml(open_reader(without_cells(path.read_bytes()), outline.tag), ()).GetPoints()
    return points.GetData() if points and points.GetData().GetNumberOfComponents() == 3 else None


legacy, xml = partial(_seeds, _legacy_points), partial(_seeds, _xml_points)
