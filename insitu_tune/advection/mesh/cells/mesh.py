"""The cells that one rank holds, as a mesh for compiled code. `search.py` finds points in it.

A rank holds its own cells, and a halo of the other ranks' cells that are near them. Of the rest it
knows only an outline: a few bounding boxes for each rank. A point that is in none of its cells goes
in turn to each rank whose outline has it. The mesh has three blocks a rank, one of each `Role`.
"""

from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.mesh.cells.geometry import (
    FLOATS,
    NUMBERS,
    Cells,
    Floats,
    Numbers,
    around,
    bounds_of,
    compiled_for_cells,
    meet,
    minus,
    point_at,
)
from insitu_tune.advection.mesh.cells.tree import Tree, morton_code, next_leaf, places_in
from insitu_tune.advection.mesh.interface import NOWHERE, Point, is_finite
from insitu_tune.advection.mesh.rectilinear import END, PERIOD, START, wrapped

REACH = 0.6  # the halo has all cells within so many widths of an own cell's bounds


class Role(IntEnum):
    """Block `role * size + rank` stands for one of these."""

    OWNED = 0  # the rank's cells
    ASKED = 1  # a point that the rank is to look for
    LENT = 2  # with `balance`, those of its cells that other ranks hold too


class Outline(NamedTuple):
    """A few boxes for each rank of the job, which cover its cells."""

    boxes: Cells
    tree: Tree
    ranks: Annotated[Numbers, NUMBERS]


class CellMesh(NamedTuple):
    """One rank's cells and halo, with their search structure. See `interface.Mesh`.

    Attributes:
        frame: As for a rectilinear grid, with the bounds and the periods alone.
        neighbours: The cell behind each face. See `topology.neighbours_of`.
        blocks: The block of each cell.
        lots: For each block, the range of lots (`interface.lot_of`) that this rank advects there.
        slots: `NOWHERE` for each block in which that range is empty, and else 0.
        jumps: Its one element is set when a stage has passed over a hole.
        flat: The axis that a 2-D mesh lacks, or `NOWHERE`.
        slack: How far outside a cell a point still counts as in it.
    """

    frame: Annotated[Floats, FLOATS]
    cells: Cells
    tree: Tree
    neighbours: Annotated[Numbers, NUMBERS]
    blocks: Annotated[Numbers, NUMBERS]
    lots: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    slots: Annotated[Numbers, NUMBERS]
    outline: Outline
    jumps: Annotated[Floats, array_of(np.float64)]
    rank: int
    size: int
    flat: int
    slack: float

    @property
    def ranks(self) -> NDArray[np.int64]:
        return np.arange(len(self.slots)) % self.size

    def place(self, positions: Floats) -> tuple[Numbers, NDArray[np.uint16]]:
        """Give each position the `ASKED` block of the first rank whose outline has it."""
        blocks, keys = np.empty(len(positions), np.int32), np.zeros(len(positions), np.uint16)
        own = self.tree.boxes[:1] if self.cells.size else self.frame[[START, END]].reshape(1, 6)
        _place(self, np.ascontiguousarray(positions), own, blocks, keys)
        return blocks, keys

    def may_hold(self, low: Floats, high: Floats) -> NDArray[np.bool_]:
        own = self.outline.boxes.points.reshape(-1, 2, 3)[self.outline.ranks == self.rank]
        first, last = own[:, 0].min(axis=0, initial=np.inf), own[:, 1].max(axis=0, initial=-np.inf)
        meets = (high + 2 * self.slack >= first) & (low - 2 * self.slack <= last)
        is_boundless = (self.frame[PERIOD] > 0) | (np.arange(3) == self.flat)
        return np.asarray((meets | is_boundless).all(axis=1) & bool(len(own)))


@inlined
def coordinate_in(mesh: CellMesh, axis: int, x: Any) -> Any:
    """Wrap a coordinate, a number or a `simd` vector, into the mesh. On a flat axis it is 0."""
    return 0.0 * x if axis == mesh.flat else wrapped(mesh.frame, axis, x)


@inlined
def point_in(mesh: CellMesh, point: Point) -> Point:
    x, y = coordinate_in(mesh, 0, point[0]), coordinate_in(mesh, 1, point[1])
    return x, y, coordinate_in(mesh, 2, point[2])


@inlined
def next_to_ask(mesh: CellMesh, point: Point, after: int) -> int:
    """Return the lowest rank above `after` whose outline has the point, or else `size`."""
    (boxes, tree, ranks), box, found = mesh.outline, around(point, mesh.slack), mesh.size
    node = next_leaf(tree, 0, box)
    while node < len(tree.links):
        for place in places_in(tree, node):
            row = tree.order[place]
            if after < ranks[row] < found and meet(bounds_of(boxes, row), box):
                found = as_index(ranks[row])
        node = next_leaf(tree, node + 1, box)
    return found


@inlined
def asking(mesh: CellMesh, rank: int) -> int:
    """Return a rank's `ASKED` block, or `NOWHERE` if no rank is left to ask."""
    return NOWHERE if rank == mesh.size else Role.ASKED.value * mesh.size + rank


@compiled_for_cells(
    CellMesh, array_of(np.float64, 2, readonly=True), FLOATS, NUMBERS, array_of(np.uint16)
)
def _place(mesh: CellMesh, positions: Any, own: Any, blocks: Any, keys: Any) -> None:
    width = max(own[0, 3] - own[0, 0], own[0, 4] - own[0, 1], own[0, 5] - own[0, 2])
    for n in range(len(positions)):
        point = point_in(mesh, point_at(positions, n))
        blocks[n] = asking(mesh, next_to_ask(mesh, point, -1)) if is_finite(point) else NOWHERE
        keys[n] = morton_code(minus(point, own[0]), 1.0 / width) >> 47
