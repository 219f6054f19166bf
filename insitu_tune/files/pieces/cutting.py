"""Cut a VTK data set into compact parts of equally many cells, by recursive bisection."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from vtkmodules.vtkFiltersCore import vtkAppendFilter, vtkExtractCells

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.files.messages import DAMAGED
from insitu_tune.files.pieces.sharing import Subpiece
from insitu_tune.meshes.vtk_grid import as_numpy

_FEW = 8  # more parts than this, from under 1/_FEW of the cells, are cut from a smaller copy


class _Halving(NamedTuple):
    """A cut: its axis if that is given, its lower side's share, and whether that side is kept."""

    axis: int | None
    share: float
    is_lower: bool


def cut_out(data: Any, parts: Sequence[Subpiece], along: Sequence[int] | None) -> Iterator[Any]:
    """Yield the `parts` of a data set, whose numbers must ascend. A part with no cells is skipped.

    Args:
        along: How many parts to make along x, y and z, or a grid's i, j and k. Default: halve the
            longest side each time.
    """
    cuts = [_halvings(part, along) for part in parts]
    if not cuts[0]:
        yield data
    elif hasattr(data, "GetExtent"):
        yield from (part for each in cuts if (part := _of_grid(data, each)) is not None)
    else:
        yield from _bisected(*_placed_cells(data), cuts)


def _halvings(part: Subpiece, along: Sequence[int] | None) -> list[_Halving]:
    axes: list[Any] = [(None, part.number, part.of)]
    if along:
        axes = list(zip(range(3), np.unravel_index(part.number, along), along, strict=True))
    cuts = []
    for axis, number, count in axes:
        while count > 1:
            lower = count // 2
            cuts.append(_Halving(axis, lower / count, is_lower := bool(number < lower)))
            number, count = (number, lower) if is_lower else (number - lower, count - lower)
    return cuts


def _of_grid(data: Any, cuts: Sequence[_Halving]) -> Any:
    points = Box.from_extent(data.GetExtent())
    for given, share, is_lower in cuts:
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


def _placed_cells(data: Any) -> tuple[Any, NDArray[Any], NDArray[Any]]:
    """Return an unstructured grid, its cells that have points, and roughly where those lie."""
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
    return data, kept, places


def _bisected(
    data: Any, kept: NDArray[Any], places: NDArray[Any], cuts: Sequence[Sequence[_Halving]]
) -> Iterator[Any]:
    """Yield the parts that these lists of cuts leave of the `kept` cells. No cut is made twice."""
    if not len(kept):
        return
    if not cuts[0]:
        yield _extracted(data, kept)
        return
    if len(cuts) > _FEW and _FEW * len(kept) <= data.GetNumberOfCells():
        data, kept = _extracted(data, kept), np.arange(len(kept))  # extraction visits all points
    given, share, _ = cuts[0][0]
    axis = np.ptp(places, axis=0).argmax() if given is None else given
    order, middle = np.argsort(places[:, axis], kind="stable"), round(share * len(kept))
    for is_lower, of_side in groupby(cuts, lambda each: each[0].is_lower):
        side = np.sort(order[:middle] if is_lower else order[middle:])
        yield from _bisected(data, kept[side], places[side], [each[1:] for each in of_side])


def _extracted(data: Any, cells: NDArray[Any]) -> Any:
    extractor = vtkExtractCells()
    extractor.SetInputData(data)
    extractor.SetCellIds(cells.tolist(), len(cells))
    extractor.Update()
    return extractor.GetOutput()
