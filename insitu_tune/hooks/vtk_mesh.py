"""A VTK data set in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.geometry import GRIDS
from insitu_tune.files.vtk_grid import GRID_CLASSES, as_numpy, coordinates, find_vectors
from insitu_tune.hooks.patch import Marks, Patch, as_grid, value_shape


def vtk_leaves(data: Any, wanted: str | None = None) -> list[Any]:
    """Return the data sets that have points, from a composite or from a plain one.

    Catalyst makes one of each topology, so those that can take no part in the wanted field, such as
    a boundary or particles, are left out.
    """
    leaves = list(_leaves(data))
    return [leaf for leaf in leaves if _is_grid(leaf) or _holds(leaf, wanted)] or leaves


def _leaves(data: Any) -> Iterator[Any]:
    if data.IsA("vtkCompositeDataSet"):
        walk = data.NewIterator()
        walk.InitTraversal()
        while not walk.IsDoneWithTraversal():
            yield from _leaves(walk.GetCurrentDataObject())
            walk.GoToNextItem()
    elif not data.IsA("vtkDataSet") or data.GetNumberOfPoints():
        yield data


def _is_grid(data: Any) -> bool:
    return any(map(data.IsA, GRID_CLASSES))


def _holds(data: Any, wanted: str | None) -> bool:
    if wanted is None:
        return True
    names = [wanted, *map(str.strip, wanted.split(","))]
    homes = filter(None, (data.GetAttributes(kind) for kind in (data.POINT, data.CELL)))
    return any(home.HasArray(name) for home in homes for name in names)


def vtk_patch(data: Any, wanted: str | None, ghost_fields: Sequence[str]) -> Patch:
    if not _is_grid(data):
        kind = " (unstructured)" * bool(data.IsA("vtkPointSet"))
        raise InputError(f"the mesh is a {data.GetClassName()}{kind}; {GRIDS}")
    lines, frame = coordinates(data)
    names, arrays, on_cells = find_vectors(data, wanted, "field")
    shape = value_shape(lines, on_cells)
    components = [as_grid(part, shape, ",".join(names)) for each in arrays for part in each.T]
    marks = [
        Marks(name, as_grid(as_numpy(array), value_shape(lines, cells), name), cells)
        for name in ghost_fields
        for cells, attributes in ((False, data.GetPointData()), (True, data.GetCellData()))
        if (array := attributes.GetArray(name)) is not None
    ]
    spacing = None
    if data.IsA("vtkImageData"):
        signs = [np.sign(line[-1] - line[0]) or 1 for line in lines]
        spacing = [sign * abs(step) for sign, step in zip(signs, data.GetSpacing(), strict=True)]
    return Patch(lines, components, on_cells, marks, spacing, frame)
