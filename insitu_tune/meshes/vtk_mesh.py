"""A host's VTK data set: its leaves, which of them carry the flow, and each as a mesh."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.mesh.block_table import Signature, frozen
from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import CurvedGridError, value_shape
from insitu_tune.meshes.ghosts import VTK_GHOSTS, GhostField, duplicates, hidden_cells
from insitu_tune.meshes.host_domain import AnyMesh, HostDomain
from insitu_tune.meshes.structured import CurvilinearMesh, RectilinearMesh, as_grid
from insitu_tune.meshes.unstructured import UnstructuredMesh
from insitu_tune.meshes.vtk_cells import LISTS_CELLS, vtk_cells
from insitu_tune.meshes.vtk_grid import (
    ArrayInfo,
    DataSetGrid,
    as_numpy,
    choose_among,
    choose_velocity,
    component_labels,
    numeric_arrays,
    place_of_scalar,
    point_and_cell_arrays,
)

_IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)


class VtkLeaf(NamedTuple):
    """A data set that is no composite.

    Attributes:
        level: Its level, if it is a part of a vtkOverlappingAMR.
        is_leaf_only: It is a part of a vtkNonOverlappingAMR that has several levels.
    """

    data: Any
    level: int | None = None
    is_leaf_only: bool = False


def vtk_leaves(data: Any) -> Iterator[VtkLeaf]:
    """Yield the data sets that have points, from a composite or from a plain one."""
    if not data.IsA("vtkCompositeDataSet"):
        if not data.IsA("vtkDataSet") or data.GetNumberOfPoints():
            yield VtkLeaf(data)
        return
    walk, overlaps = data.NewIterator(), data.IsA("vtkOverlappingAMR")
    is_leaf_only = data.IsA("vtkNonOverlappingAMR") and data.GetNumberOfLevels() > 1
    walk.InitTraversal()
    while not walk.IsDoneWithTraversal():
        leaf = walk.GetCurrentDataObject()  # AMR cannot be a part of another composite
        if not leaf.IsA("vtkDataSet") or leaf.GetNumberOfPoints():
            yield VtkLeaf(leaf, walk.GetCurrentLevel() if overlaps else None, is_leaf_only)
        walk.GoToNextItem()


def is_rectilinear(data: Any) -> bool:
    return bool(data.IsA("vtkImageData") or data.IsA("vtkRectilinearGrid"))


def lacks_field(data: Any, wanted: str | None) -> bool:
    """Whether no array has the wanted name or, if none is wanted, whether there are no arrays."""
    homes = list(filter(None, (data.GetAttributes(kind) for kind in (data.POINT, data.CELL))))
    if wanted is None:
        return not any(home.GetNumberOfArrays() for home in homes)
    names = [wanted, *map(str.strip, wanted.split(","))]
    return not any(home.HasArray(name) for home in homes for name in names)


def array_names(data: Any) -> list[str]:
    homes = filter(None, (data.GetAttributes(kind) for kind in (data.POINT, data.CELL)))
    return list(dict.fromkeys(name for home in homes for name in numeric_arrays(home)))


def vtk_kind(data: Any) -> str:
    """Name a data set's class, with the usual word for such a mesh."""
    word = " (AMR)" * data.IsA("vtkHyperTreeGrid")
    if data.IsA("vtkPointSet") and not _is_grid(data):
        word = " (unstructured)" if vtk_dimensions(data) else " (particles)"
    return f"{data.GetClassName()}{word}"


def vtk_dimensions(data: Any) -> int:
    """Return the most dimensions that a cell has. Particles have none."""
    from vtkmodules.vtkCommonDataModel import vtkGenericCell

    if _is_grid(data):
        extent = data.GetExtent()
        return sum(extent[n + 1] > extent[n] for n in (0, 2, 4))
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
    return is_rectilinear(data) or data.IsA("vtkStructuredGrid")


def vtk_mesh(
    leaf: VtkLeaf, wanted: str | None, ghost_fields: Sequence[str], scalar: str | None = None
) -> HostDomain:
    """Describe a data set. With `scalar`, that array stands for each component of the velocity."""
    mesh = _mesh(leaf.data, wanted, ghost_fields)
    if scalar is not None:
        mesh = _with_scalar(mesh, leaf.data, scalar)
    if leaf.level is None:
        return HostDomain(mesh, is_leaf=leaf.is_leaf_only)
    flags = (each.flags for each in mesh.ghosts if each.on_cells and each.name == VTK_GHOSTS)
    if leaf.level and any((hidden_cells(each) & ~duplicates(each)).any() for each in flags):
        raise InputError(
            "it is a refined (AMR) level with blanked cells; leave them unmarked and make their "
            "velocity NaN, or give the uncovered cells as an unstructured grid"
        )
    marks = (each.refined() for each in mesh.ghosts)
    return HostDomain(mesh, leaf.level, next((m for m in marks if m is not None and m.any()), None))


def _mesh(data: Any, wanted: str | None, ghost_fields: Sequence[str]) -> AnyMesh:
    if any(map(data.IsA, LISTS_CELLS)):
        return _unstructured(data, wanted, ghost_fields)
    if not _is_grid(data):
        raise InputError(f"the mesh is a {vtk_kind(data)}; convert it to a vtkUnstructuredGrid")
    grid = DataSetGrid(data)
    names, on_cells, order = choose_velocity(grid, wanted, "field")
    arrays = (grid.values([name], on_cells, grid.points) for name in names)  # singly, for views
    components = [array[..., n] for array in arrays for n in order or range(array.shape[3])]
    ghosts = _ghosts(data, ghost_fields, [value_shape(grid.points.shape, c) for c in (False, True)])
    if not is_rectilinear(data):
        return CurvilinearMesh(grid.explicit_points(), components, on_cells, ghosts)
    try:
        lines, frame = grid.coordinates()
    except CurvedGridError:  # a rotated image
        return CurvilinearMesh(grid.explicit_points(), components, on_cells, ghosts)
    spacing = None
    if data.IsA("vtkImageData"):
        signs = [np.sign(line[-1] - line[0]) or 1 for line in lines]
        spacing = [sign * abs(step) for sign, step in zip(signs, data.GetSpacing(), strict=True)]
    return RectilinearMesh(lines, frame, spacing, components, on_cells, ghosts)


def _with_scalar(mesh: AnyMesh, data: Any, name: str) -> AnyMesh:
    homes, listing = point_and_cell_arrays(data)
    on_cells = place_of_scalar(listing, name, mesh.on_cells)
    shape: tuple[int, ...] = (data.GetNumberOfCells() if on_cells else data.GetNumberOfPoints(),)
    if _is_grid(data):
        shape = value_shape(Box.from_extent(data.GetExtent()).shape, on_cells)
    values = as_grid(as_numpy(homes[on_cells][name]), shape, name)
    return mesh._replace(components=[values] * 3, on_cells=on_cells)


def _unstructured(data: Any, wanted: str | None, ghost_fields: Sequence[str]) -> UnstructuredMesh:
    homes, listing = point_and_cell_arrays(data)
    names, on_cells, order = choose_among(listing, wanted, max(vtk_dimensions(data), 2), "field")
    shapes = (data.GetNumberOfPoints(),), (data.GetNumberOfCells(),)
    arrays = (np.atleast_2d(as_numpy(homes[on_cells][name]).T) for name in names)
    components = [
        as_grid(array[n], shapes[on_cells], ",".join(names))
        for array in arrays
        for n in order or range(len(array))
    ]
    points = list(as_numpy(data.GetPoints().GetData()).T)
    ghosts = _ghosts(data, ghost_fields, shapes)
    return UnstructuredMesh(points, vtk_cells(data), components, on_cells, ghosts)


def _ghosts(data: Any, names: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> list[GhostField]:
    """Return the ghost fields of these names. `shapes` are the points' and the cells'."""
    return [
        GhostField(name, as_grid(as_numpy(array), shapes[on_cells], name), on_cells)
        for name in names
        for on_cells, attributes in ((False, data.GetPointData()), (True, data.GetCellData()))
        if (array := attributes.GetArray(name)) is not None
    ]


def vtk_signature(
    leaf: VtkLeaf, wanted: str | None, ghost_fields: Sequence[str]
) -> Signature | None:
    """Return all that `vtk_mesh` reads of a data set. A malformed one may raise anything."""
    data, level, is_leaf_only = leaf
    is_image = data.IsA("vtkImageData")
    if is_leaf_only or not (is_image or data.IsA("vtkRectilinearGrid")):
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
    return Signature((shape, grid, level, choice, *ghosts), places, sources)


def _in_place(array: Any) -> Any:
    """Return a view, which is not read, or else something that no signature matches."""
    return np.asarray(memoryview(array)) if array.HasStandardMemoryLayout() else object()


@lru_cache(64)
def _chosen(listing: Any, shape: tuple[int, ...], wanted: str | None) -> tuple[Any, bool, Any]:
    arrays: list[dict[str, ArrayInfo]] = [{}, {}]
    for on_cells, name, width, labels in listing:
        arrays[on_cells][name] = ArrayInfo(width, np.dtype(float), labels)
    names, on_cells, order = choose_among(arrays, wanted, 3 if min(shape) > 1 else 2, "field")
    return tuple(names), on_cells, tuple(order)
