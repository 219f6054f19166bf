"""A host's VTK data set: its leaves, which of them carry the flow, and each as a mesh."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from insitu_tune.advection.mesh.block_table import Signature, frozen
from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import GRIDS, value_shape
from insitu_tune.meshes.ghosts import GhostField
from insitu_tune.meshes.structured import StructuredMesh, as_grid
from insitu_tune.meshes.vtk_grid import (
    ArrayInfo,
    DataSetGrid,
    as_numpy,
    choose_velocity,
    component_labels,
    numeric_arrays,
)

_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)


def vtk_leaves(data: Any) -> Iterator[Any]:
    """Yield the data sets that have points, from a composite or from a plain one."""
    if data.IsA("vtkCompositeDataSet"):
        walk = data.NewIterator()
        walk.InitTraversal()
        while not walk.IsDoneWithTraversal():
            yield from vtk_leaves(walk.GetCurrentDataObject())
            walk.GoToNextItem()
    elif not data.IsA("vtkDataSet") or data.GetNumberOfPoints():
        yield data


def dimensions_if_left_out(data: Any, wanted: str | None) -> int | None:
    """Return the dimensions of a leaf's cells if it takes no part in the flow, and else None.

    Catalyst makes a leaf of each topology. Particles take no part, whatever their arrays. Nor does
    any other leaf, such as a boundary, that is no grid and lacks the wanted field.
    """
    if _is_grid(data):
        return None
    dimensions = _cell_dimensions(data)
    return None if dimensions and _holds(data, wanted) else dimensions


def vtk_kind(data: Any) -> str:
    """Name a data set's class, with the usual word for such a mesh."""
    word = " (AMR)" * data.IsA("vtkHyperTreeGrid")
    if data.IsA("vtkPointSet"):
        word = " (unstructured)" if _cell_dimensions(data) else " (particles)"
    return f"{data.GetClassName()}{word}"


def _cell_dimensions(data: Any) -> int:
    from vtkmodules.vtkCommonDataModel import vtkGenericCell

    if not data.GetNumberOfElements(data.CELL):
        return 0
    if data.IsA("vtkPolyData"):
        surfaces = data.GetNumberOfPolys() + data.GetNumberOfStrips()
        return 2 if surfaces else 1 if data.GetNumberOfLines() else 0
    if not data.IsA("vtkUnstructuredGrid"):
        return 3
    cell, most = vtkGenericCell(), 0
    for kind in as_numpy(data.GetDistinctCellTypesArray()).tolist():
        cell.SetCellType(kind)
        most = max(most, cell.GetCellDimension())
    return most


def _is_grid(data: Any) -> bool:
    return any(map(data.IsA, ("vtkImageData", "vtkRectilinearGrid", "vtkStructuredGrid")))


def _holds(data: Any, wanted: str | None) -> bool:
    if wanted is None:
        return True
    names = [wanted, *map(str.strip, wanted.split(","))]
    homes = filter(None, (data.GetAttributes(kind) for kind in (data.POINT, data.CELL)))
    return any(home.HasArray(name) for home in homes for name in names)


def vtk_mesh(data: Any, wanted: str | None, ghost_fields: Sequence[str]) -> StructuredMesh:
    if not _is_grid(data):
        raise InputError(f"the mesh is a {vtk_kind(data)}; {GRIDS}")
    grid = DataSetGrid(data)
    (lines, frame), shape = grid.coordinates(), grid.points.shape
    names, on_cells, order = choose_velocity(grid, wanted, "field")
    arrays = (grid.values([name], on_cells, grid.points) for name in names)  # singly, for views
    components = [array[..., n] for array in arrays for n in order or range(array.shape[3])]
    ghosts = [
        GhostField(name, as_grid(as_numpy(array), value_shape(shape, cells), name), cells)
        for name in ghost_fields
        for cells, attributes in ((False, data.GetPointData()), (True, data.GetCellData()))
        if (array := attributes.GetArray(name)) is not None
    ]
    spacing = None
    if data.IsA("vtkImageData"):
        signs = [np.sign(line[-1] - line[0]) or 1 for line in lines]
        spacing = [sign * abs(step) for sign, step in zip(signs, data.GetSpacing(), strict=True)]
    return StructuredMesh(lines, frame, spacing, components, on_cells, ghosts)


def vtk_signature(data: Any, wanted: str | None, ghost_fields: Sequence[str]) -> Signature | None:
    """Return all that `vtk_mesh` reads of a data set. A malformed one may raise anything."""
    is_image = data.IsA("vtkImageData")
    if not (is_image or data.IsA("vtkRectilinearGrid")):  # each point must be checked
        return None
    extent = i, last_i, j, last_j, k, last_k = data.GetExtent()
    shape = last_i - i + 1, last_j - j + 1, last_k - k + 1
    places: Sequence[Any]
    if is_image:
        (x, y, z), direction = data.GetOrigin(), data.GetDirectionMatrix().GetData()
        places = ((i, x), (j, y), (k, z)) if direction == _IDENTITY else [(extent, x, y, z)] * 3
        grid = data.GetSpacing(), direction
    else:
        lines = data.GetXCoordinates(), data.GetYCoordinates(), data.GetZCoordinates()
        places, grid = [frozen(_in_place(line)) for line in lines], None
    arrays, listing, ghosts = {}, [], []
    for on_cells, home in enumerate((data.GetPointData(), data.GetCellData())):
        for name, array in numeric_arrays(home).items():
            arrays[on_cells, name] = array
            labels = component_labels(array) if array.HasAComponentName() else ()
            listing.append((on_cells, name, array.GetNumberOfComponents(), labels))
        for name in ghost_fields:
            if home.HasArray(name):
                ghosts.append((on_cells, name, frozen(_in_place(home.GetArray(name)))))
    names, on_cells, _ = choice = _chosen(tuple(listing), shape, wanted)
    sources = [_in_place(arrays[on_cells, name]) for name in names]
    return Signature((shape, grid, choice, *ghosts), places, sources)


def _in_place(array: Any) -> Any:
    """Return a view, which is not read, or else something that no signature matches."""
    return np.asarray(memoryview(array)) if array.HasStandardMemoryLayout() else object()


@lru_cache(64)
def _chosen(listing: Any, shape: tuple[int, ...], wanted: str | None) -> tuple[Any, bool, Any]:
    arrays: list[dict[str, ArrayInfo]] = [{}, {}]
    for on_cells, name, width, labels in listing:
        arrays[on_cells][name] = ArrayInfo(width, np.dtype(float), labels)
    grid: Any = SimpleNamespace(points=Box((0, 0, 0), shape), arrays=arrays)
    names, on_cells, order = choose_velocity(grid, wanted, "field")
    return tuple(names), on_cells, tuple(order)
