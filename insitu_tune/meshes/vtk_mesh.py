"""A host's VTK data set: its leaves, which of them carry the flow, and each as a mesh."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import GRIDS, value_shape
from insitu_tune.meshes.ghosts import GhostField
from insitu_tune.meshes.structured import StructuredMesh, as_grid
from insitu_tune.meshes.vtk_grid import DataSetGrid, as_numpy, choose_velocity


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
