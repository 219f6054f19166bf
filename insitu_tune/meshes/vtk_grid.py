"""The grid and the arrays of a VTK data set in memory. It works with a host's own VTK too."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import byte_at, check_readable
from insitu_tune.meshes.geometry import frame_of, straight_lines
from insitu_tune.meshes.velocity_arrays import choose_arrays, component_order

GRID_CLASSES = ("vtkImageData", "vtkRectilinearGrid", "vtkStructuredGrid")


class Vectors(NamedTuple):
    """One vector array or a scalar a component, each with a row for each point or cell."""

    names: list[str]
    arrays: list[NDArray[Any]]
    on_cells: bool


def grid_shape(data: Any) -> tuple[int, ...]:
    extent = data.GetExtent()
    return tuple(extent[2 * axis + 1] - extent[2 * axis] + 1 for axis in range(3))


def find_vectors(data: Any, wanted: str | None, option: str = "--array") -> Vectors:
    on_points, on_cells = numeric_arrays(data.GetPointData()), numeric_arrays(data.GetCellData())
    arrays = on_cells | on_points
    widths = {name: array.GetNumberOfComponents() for name, array in arrays.items()}
    names = choose_arrays(widths, wanted, 3 if min(grid_shape(data)) > 1 else 2, option)
    values = [as_numpy(arrays[name]).reshape(-1, widths[name]) for name in names]
    if len(names) == 1 and (order := component_order(component_labels(arrays[names[0]]))):
        values = [values[0][:, column : column + 1] for column in order]
    return Vectors(names, values, not any(name in on_points for name in names))


def component_labels(array: Any) -> list[str]:
    count = min(array.GetNumberOfComponents(), 3)
    return [str(array.GetComponentName(number) or "") for number in range(count)]


def as_numpy(array: Any) -> NDArray[Any]:
    """A view, unless the components lie apart: to show those to Python, VTK would repack them."""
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
    """Where each component starts, if the array keeps them apart."""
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


def coordinates(data: Any) -> tuple[list[NDArray[np.float64]], list[int]]:
    """Return the points along i, j and k, and which of x, y and z each of those runs along."""
    shape = grid_shape(data)
    if data.IsA("vtkRectilinearGrid"):
        lines = (data.GetXCoordinates(), data.GetYCoordinates(), data.GetZCoordinates())
        if [line.GetNumberOfTuples() if line else 0 for line in lines] != list(shape):
            raise InputError("it is truncated or damaged: coordinates are missing")
        return [as_numpy(line).astype(np.float64) for line in lines], [0, 1, 2]
    if data.IsA("vtkStructuredGrid"):
        if data.GetPoints() is None or data.GetPoints().GetNumberOfPoints() != np.prod(shape):
            raise InputError("it is truncated or damaged: points are missing")
        points = as_numpy(data.GetPoints().GetData()).reshape(*shape[::-1], 3)
        return straight_lines(points.transpose(2, 1, 0, 3))
    direction = np.reshape(data.GetDirectionMatrix().GetData(), (3, 3))
    if not np.allclose(direction, direction.round(), rtol=0, atol=1e-9):
        raise InputError("its grid is rotated against the axes")
    frame = frame_of(direction.T)
    origin, spacing, first = data.GetOrigin(), data.GetSpacing(), data.GetExtent()[::2]
    return [
        origin[axis] + (first[n] + np.arange(shape[n])) * (spacing[n] * direction[axis, n].round())
        for n, axis in enumerate(frame)
    ], frame
