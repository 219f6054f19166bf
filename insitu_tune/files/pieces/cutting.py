"""Cut a VTK data set into compact parts of equally many cells, by recursive bisection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from vtkmodules.vtkFiltersCore import vtkAppendFilter, vtkExtractCells

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.files.messages import DAMAGED
from insitu_tune.files.pieces.sharing import Part
from insitu_tune.meshes.vtk_grid import as_numpy


def cut_out(data: Any, part: Part, along: Sequence[int] | None) -> Any:
    """Return a part of a data set, or None if it gets no cells.

    Args:
        along: How many parts to make along x, y and z, or a grid's i, j and k. Default: halve the
            longest side each time.
    """
    if part.of == 1:
        return data
    return (_of_grid if hasattr(data, "GetExtent") else _of_cells)(data, part, along)


def _halvings(part: Part, along: Sequence[int] | None) -> list[tuple[int | None, float, bool]]:
    """Return each cut's axis if that is given, its lower side's share, and if that side is kept."""
    axes: list[Any] = [(None, part.number, part.of)]
    if along:
        axes = list(zip(range(3), np.unravel_index(part.number, along), along, strict=True))
    cuts = []
    for axis, number, count in axes:
        while count > 1:
            lower = count // 2
            cuts.append((axis, lower / count, is_lower := bool(number < lower)))
            number, count = (number, lower) if is_lower else (number - lower, count - lower)
    return cuts


def _of_grid(data: Any, part: Part, along: Sequence[int] | None) -> Any:
    points = Box.from_extent(data.GetExtent())
    for given, share, is_lower in _halvings(part, along):
        axis = int(np.argmax(points.shape)) if given is None else given
        low, last = points.low[axis], points.high[axis] - 1
        middle = low + round(share * (last - low))
        if middle not in (low, last):
            points = points.along(axis, *((low, middle + 1) if is_lower else (middle, last + 1)))
        elif is_lower == (middle == low):
            return None
    cropped = data.NewInstance()
    cropped.ShallowCopy(data)
    cropped.Crop(points.extent)
    return cropped


def _of_cells(data: Any, part: Part, along: Sequence[int] | None) -> Any:
    if not data.IsA("vtkUnstructuredGrid"):
        converter = vtkAppendFilter()
        converter.AddInputData(data)
        converter.Update()
        data = converter.GetOutput()
    points, cells = as_numpy(data.GetPoints().GetData()), data.GetCells()
    rows, offsets = as_numpy(cells.GetConnectivityArray()), as_numpy(cells.GetOffsetsArray())
    if not 0 <= rows.min() <= rows.max() < len(points):  # VTK would read other memory
        raise InputError(f"{DAMAGED}: a cell has a point index out of range")
    kept = np.flatnonzero(np.diff(offsets) > 0)
    places = points[rows[offsets[kept]]] + points[rows[offsets[kept + 1] - 2]]  # two of its corners
    for given, share, is_lower in _halvings(part, along):
        axis = np.ptp(places, axis=0).argmax() if given is None else given
        order, middle = np.argsort(places[:, axis], kind="stable"), round(share * len(kept))
        side = np.sort(order[:middle] if is_lower else order[middle:])
        if not len(side):
            return None
        kept, places = kept[side], places[side]
    extractor = vtkExtractCells()
    extractor.SetInputData(data)
    extractor.SetCellIds(kept.tolist(), len(kept))
    extractor.Update()
    return extractor.GetOutput()
