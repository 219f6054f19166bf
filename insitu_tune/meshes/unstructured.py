"""One unstructured domain of a host's mesh, and the `UnstructuredBlock` that it becomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import CellList, UnstructuredBlock
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of, runs
from insitu_tune.meshes.ghosts import GhostField

VTK_POLYGON, VTK_POLYHEDRON = 7, 42
_VTK_TRIANGLE, _VTK_QUAD = 5, 9


class UnstructuredMesh(NamedTuple):
    """Cells with their velocities, ghosts included. Points and velocities are by component."""

    points: Sequence[NDArray[Any]]
    cells: CellList
    components: Sequence[NDArray[Any]]
    on_cells: bool
    ghosts: Sequence[GhostField]

    def cell_block(self) -> UnstructuredBlock | None:
        """Return None if the domain has no cells of its own."""
        left_out = np.zeros(np.size(self.cells.offsets) - 1, bool)
        for each in self.ghosts:
            if each.on_cells:
                left_out |= each.foreign()
            elif (hidden := each.unusable()).any():
                left_out |= self._touching(hidden)
        if left_out.all():
            return None
        return UnstructuredBlock(
            tuple(self.components),
            tuple(self.points),
            self.cells,
            on="cells" if self.on_cells else "points",
            ghost_cells=left_out if left_out.any() else None,
        )

    def _touching(self, marked_points: NDArray[np.bool_]) -> NDArray[np.bool_]:
        marks = np.isin(self.cells.connectivity, np.flatnonzero(marked_points))
        return np.asarray(np.diff(offsets_of(marks)[np.asarray(self.cells.offsets)]), bool)


class Ragged(NamedTuple):
    """Rows of any length, in any order: row `n` is `values[starts[n]:][:sizes[n]]`."""

    values: NDArray[Any]
    starts: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def from_offsets(cls, offsets: NDArray[Any], values: NDArray[Any]) -> "Ragged":
        return cls(values, offsets[:-1], np.diff(offsets))

    def rows(self, chosen: NDArray[Any]) -> "Ragged":
        return Ragged(self.values, self.starts[chosen], self.sizes[chosen])

    def packed(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Return offsets and the rows end to end, which are a view if they lie so already."""
        starts, sizes = self.starts.astype(np.int64), self.sizes.astype(np.int64)
        if (starts < 0).any() or (sizes < 0).any() or (starts + sizes > len(self.values)).any():
            raise InputError("the sizes and offsets of its cells reach outside their connectivity")
        offsets = offsets_of(sizes)
        if np.array_equal(starts, offsets[:-1]):
            return offsets, self.values[: offsets[-1]]
        return offsets, self.values[runs(starts, sizes)]


def polygon_types(sizes: NDArray[Any]) -> NDArray[Any]:
    """Type polygons by their number of points, as VTK does, so that they interpolate alike."""
    return np.select([sizes == 3, sizes == 4], [_VTK_TRIANGLE, _VTK_QUAD], VTK_POLYGON)


def with_polyhedra(types: NDArray[Any], cells: Ragged, face_ids: Ragged, faces: Ragged) -> CellList:
    """List cells, with each polyhedron's faces spelt out.

    Args:
        cells: The points of each cell. The rows of polyhedra are not read.
        face_ids: For each polyhedron in turn, its rows of `faces`.
        faces: The points of each face.
    """
    first_faces, used = face_ids.packed()
    if (used < 0).any() or (used >= len(faces.sizes)).any():
        raise InputError(f"a polyhedron names a face that is not among its {len(faces.sizes)}")
    face_offsets, face_points = faces.rows(used).packed()
    if (face_points < 0).any():
        raise InputError(f"a polyhedron's face has the point {face_points.min()}, out of range")
    is_polyhedron = types == VTK_POLYHEDRON
    sizes = cells.sizes.astype(np.int64)
    sizes[is_polyhedron] = np.diff(face_offsets[first_faces] + first_faces)
    others = cells.rows(~is_polyhedron).packed()[1]
    in_polyhedron = np.repeat(is_polyhedron, sizes)
    connectivity = np.empty(len(in_polyhedron), np.int64)
    connectivity[in_polyhedron] = np.insert(face_points.astype(int), face_offsets[1:], END_OF_FACE)
    connectivity[~in_polyhedron] = others
    return CellList(types, offsets_of(sizes), connectivity)
