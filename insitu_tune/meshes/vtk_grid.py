"""A VTK grid in memory, and the choice of its velocity. It works with a host's own VTK too."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import byte_at, check_readable
from insitu_tune.meshes.geometry import (
    CurvedGridError,
    Frame,
    Lines,
    frame_of,
    straight_lines,
    value_shape,
)
from insitu_tune.meshes.velocity_arrays import choose_arrays, component_order, missing_scalar


class ArrayInfo(NamedTuple):
    width: int
    dtype: np.dtype[Any]
    labels: Sequence[str] = ()  # of its components


class VtkGrid(Protocol):
    """A structured grid in VTK's data model, in memory or in a file.

    Attributes:
        points: Its extent, whose indices need not start at 0.
        arrays: Those on the points, and those on the cells: the index is `on_cells`.
    """

    points: Box
    arrays: list[dict[str, ArrayInfo]]

    def coordinates(self) -> tuple[Lines, Frame]: ...

    def values(self, names: Sequence[str], on_cells: bool, box: Box) -> NDArray[Any]:
        """Return a part of the extent, indexed `[i, j, k, column]`, of the arrays side by side."""


def choose_velocity(
    grid: VtkGrid, wanted: str | None, option: str = "--array"
) -> tuple[list[str], bool, list[int]]:
    """Return the velocity's arrays, whether they are on the cells, and their `component_order`."""
    return choose_among(grid.arrays, wanted, 3 if min(grid.points.shape) > 1 else 2, option)


def choose_among(
    homes: Sequence[dict[str, ArrayInfo]], wanted: str | None, dimensions: int, option: str
) -> tuple[list[str], bool, list[int]]:
    """As `choose_velocity`, from the arrays on the points and those on the cells."""
    on_points, on_cells = homes
    arrays = on_cells | on_points
    widths = {name: array.width for name, array in arrays.items()}
    names = choose_arrays(widths, wanted, dimensions, option)
    if len(places := {name not in on_points for name in names}) > 1:
        raise InputError(f"of {','.join(names)}, some are on points and some on cells")
    return names, places.pop(), component_order(arrays[names[0]].labels)


def place_of_scalar(homes: Sequence[dict[str, ArrayInfo]], name: str, on_cells: bool) -> bool:
    """Return whether a scalar is on the cells. One that is on both follows the velocity."""
    scalars = [[each for each, array in home.items() if array.width == 1] for home in homes]
    for place in (on_cells, not on_cells):
        if name in scalars[place]:
            return place
    raise missing_scalar(name, scalars[0] + scalars[1])


class DataSetGrid:
    """A `VtkGrid` in memory: a vtkImageData, a vtkRectilinearGrid or a vtkStructuredGrid."""

    def __init__(self, data: Any) -> None:
        self._data, self.points = data, Box.from_extent(data.GetExtent())
        if self.points.empty:
            raise InputError("it holds no points")
        self._arrays, self.arrays = point_and_cell_arrays(data)

    def values(self, names: Sequence[str], on_cells: bool, box: Box) -> NDArray[Any]:
        shape, parts = value_shape(self.points.shape, on_cells), []
        for name in names:
            array = self._arrays[on_cells].get(name)
            if array is None or array.GetNumberOfTuples() != math.prod(shape):
                raise InputError(f"the values of {name} do not fit its grid of {shape} points")
            parts.append(as_numpy(array).reshape(*shape[::-1], -1)[box.within(self.points)[::-1]])
        joined = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        return joined.transpose(2, 1, 0, 3)  # VTK has i fastest

    def coordinates(self) -> tuple[Lines, Frame]:
        data, shape = self._data, self.points.shape
        if data.IsA("vtkRectilinearGrid"):
            lines = (data.GetXCoordinates(), data.GetYCoordinates(), data.GetZCoordinates())
            if [line.GetNumberOfTuples() if line else 0 for line in lines] != list(shape):
                raise InputError("it is truncated or damaged: coordinates are missing")
            return [as_numpy(line).astype(np.float64) for line in lines], (0, 1, 2)
        if data.IsA("vtkStructuredGrid"):
            return straight_lines(self.explicit_points())
        direction = data.GetDirectionMatrix().GetData()
        return image_coordinates(self.points, data.GetOrigin(), data.GetSpacing(), direction)

    def explicit_points(self) -> list[NDArray[Any]]:
        """Return x, y and z, each indexed `[i, j, k]`, of a vtkStructuredGrid or an image."""
        data, shape = self._data, self.points.shape
        if data.IsA("vtkImageData"):
            steps = np.reshape(data.GetDirectionMatrix().GetData(), (3, 3)) * data.GetSpacing()
            i, j, k = np.ogrid[tuple(map(slice, *self.points))]
            rows = zip(data.GetOrigin(), steps, strict=True)
            return [origin + i * di + j * dj + k * dk for origin, (di, dj, dk) in rows]
        if data.GetPoints() is None or data.GetPoints().GetNumberOfPoints() != np.prod(shape):
            raise InputError("it is truncated or damaged: points are missing")
        return list(as_numpy(data.GetPoints().GetData()).reshape(*shape[::-1], 3).T)


def image_coordinates(
    points: Box, origin: Sequence[float], spacing: Sequence[float], direction: Sequence[float]
) -> tuple[Lines, Frame]:
    """Place image data, whose `direction` is a 3 by 3 matrix, row by row."""
    matrix = np.reshape(direction, (3, 3))
    whole = matrix.round()
    if not np.abs(matrix - whole).max() <= 1e-9 or np.abs(whole).sum(axis=0).max() > 1:
        raise CurvedGridError("its grid is rotated against the axes, sheared or scaled")
    frame, (low, high) = frame_of(matrix.T), points
    return [
        origin[axis] + np.arange(low[n], high[n]) * (spacing[n] * whole[axis, n])
        for n, axis in enumerate(frame)
    ], frame


def as_numpy(array: Any) -> NDArray[Any]:
    """Return a view. An array with separate components is copied, or VTK would repack it."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    name = f"the array {array.GetName()!r}" if array.GetName() else "an array of coordinates"
    if not array.HasStandardMemoryLayout():
        check_readable(_first_bytes(array), name)
        original, array = array, array.CreateDataArray(array.GetDataType())
        array.DeepCopy(original)
    values: NDArray[Any] = vtk_to_numpy(array)
    check_readable(values, name)
    return values


def _first_bytes(array: Any) -> list[NDArray[np.uint8]]:
    """Return where each component starts, if the array has separate components."""
    if not (hasattr(array, "GetComponentArrayPointer") and array.GetNumberOfTuples()):
        return []
    # An array that VTK has repacked, in host memory, has no such pointers and would print an error.
    observer = array.AddObserver("ErrorEvent", lambda *_: None)
    pointers = [array.GetComponentArrayPointer(n) for n in range(array.GetNumberOfComponents())]
    array.RemoveObserver(observer)
    return [byte_at(int(pointer.split("_")[1], 16)) for pointer in pointers if pointer]


def numeric_arrays(attributes: Any) -> dict[str, Any]:
    numeric = (attributes.GetArray(index) for index in range(attributes.GetNumberOfArrays()))
    return {a.GetName() or "": a for a in numeric if a is not None and not a.IsA("vtkBitArray")}


def point_and_cell_arrays(data: Any) -> tuple[list[dict[str, Any]], list[dict[str, ArrayInfo]]]:
    """Return the numeric arrays, and their descriptions. Each list's index is `on_cells`."""
    homes = [numeric_arrays(home) for home in (data.GetPointData(), data.GetCellData())]
    return homes, [{name: array_info(array) for name, array in home.items()} for home in homes]


def array_info(array: Any) -> ArrayInfo:
    """Describe an array. No value is read, since an array that is not wanted may be on a GPU."""
    width = array.GetNumberOfComponents()
    return ArrayInfo(width, _dtype(array.GetDataType()), component_labels(array))


def component_labels(array: Any) -> tuple[str, ...]:
    numbers = range(min(array.GetNumberOfComponents(), 3))
    return tuple(str(array.GetComponentName(number) or "") for number in numbers)


@cache
def _dtype(vtk_type: int) -> Any:
    from vtkmodules.util.numpy_support import get_numpy_array_type

    return np.dtype(get_numpy_array_type(vtk_type))
