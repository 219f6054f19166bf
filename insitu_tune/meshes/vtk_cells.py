"""The cells of a vtkUnstructuredGrid, a vtkExplicitStructuredGrid or a vtkPolyData."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import CellList
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of
from insitu_tune.meshes.unstructured import (
    VTK_POLYHEDRON,
    Ragged,
    polygon_types,
    with_polyhedra,
)
from insitu_tune.meshes.vtk_grid import as_numpy

LISTS_CELLS = ("vtkUnstructuredGrid", "vtkExplicitStructuredGrid", "vtkPolyData")
_POLY_VERTEX, _POLY_LINE, _STRIP, _HEXAHEDRON = 2, 4, 6, 12


def vtk_cells(data: Any) -> CellList:
    """Return views, unless there are polyhedra or a vtkPolyData has several lists."""
    if data.IsA("vtkPolyData"):
        return _poly_data_cells(data)
    offsets, connectivity = _arrays(data.GetCells())
    if data.IsA("vtkExplicitStructuredGrid"):
        return CellList(_HEXAHEDRON, offsets, connectivity)
    try:
        types = as_numpy(data.GetCellTypes())
    except TypeError:  # before VTK 9.6
        types = as_numpy(data.GetCellTypesArray())
    if not (polyhedra := types == VTK_POLYHEDRON).any():
        return CellList(types, offsets, connectivity)
    cells = Ragged.from_offsets(offsets, connectivity)
    return with_polyhedra(types, cells, *_faces(data, polyhedra))


def _arrays(cell_array: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    return as_numpy(cell_array.GetOffsetsArray()), as_numpy(cell_array.GetConnectivityArray())


def _poly_data_cells(data: Any) -> CellList:
    given = data.GetVerts(), data.GetLines(), data.GetPolys(), data.GetStrips()  # in cell order
    types, sizes, points = [], [], []
    for cell_array, kind in zip(given, (_POLY_VERTEX, _POLY_LINE, None, _STRIP), strict=True):
        if cell_array.GetNumberOfCells():
            offsets, connectivity = _arrays(cell_array)
            sizes.append(np.diff(offsets))
            types.append(np.full(len(sizes[-1]), kind) if kind else polygon_types(sizes[-1]))
            points.append(connectivity)
    joined = np.concatenate(points) if len(points) > 1 else points[0]
    return CellList(np.concatenate(types), offsets_of(np.concatenate(sizes)), joined)


def _faces(data: Any, polyhedra: NDArray[np.bool_]) -> tuple[Ragged, Ragged]:
    """Return the faces of each polyhedron, and the points of each face."""
    if has_cell_arrays := hasattr(data, "GetPolyhedronFaces"):  # since VTK 9.4
        locations, faces = data.GetPolyhedronFaceLocations(), data.GetPolyhedronFaces()
    else:
        locations, faces = data.GetFaceLocations(), data.GetFaces()
    if locations is None or faces is None:
        raise InputError("its polyhedra have no faces")
    if not has_cell_arrays:
        return _split_stream(as_numpy(faces), as_numpy(locations)[polyhedra])
    face_ids = Ragged.from_offsets(*_arrays(locations)).rows(np.flatnonzero(polyhedra))
    return face_ids, Ragged.from_offsets(*_arrays(faces))


def _split_stream(stream: NDArray[Any], locations: NDArray[Any]) -> tuple[Ragged, Ragged]:
    """Each polyhedron has its number of faces, then each face's number of points and its points."""
    counts = stream[locations]
    if locations.min() < 0 or counts.min() < 0 or counts.sum() > len(stream):
        raise InputError("the faces of its polyhedra are damaged")
    first_faces, places = offsets_of(counts), locations + 1
    starts = np.empty(first_faces[-1], np.int64)
    for face in range(counts.max()):
        left = np.flatnonzero(counts > face)
        starts[first_faces[left] + face] = places[left] + 1
        places[left] += stream[places[left]] + 1
    face_ids = Ragged.from_offsets(first_faces, np.arange(len(starts)))
    return face_ids, Ragged(stream, starts, stream[starts - 1])
