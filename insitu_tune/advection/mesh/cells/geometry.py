"""`Cells`: points and the cells between them, in the one form that the engine keeps."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of, compiled, inlined
from insitu_tune.advection.backend.linking import linked
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.interface import Point
from insitu_tune.core.errors import TooLargeError
from insitu_tune.core.runs import offsets_of

Bounds = tuple[float, float, float, float, float, float]  # the low corner, and then the high one
Floats = NDArray[np.float64]
Numbers = NDArray[np.int32]
Flags = NDArray[np.bool_]
FLOATS, NUMBERS, FLAGS = array_of(np.float64, 2), array_of(np.int32), array_of(np.bool_)
INDICES = array_of(np.int64)

NEEDED: list[EntryPoint] = []  # compiled when the first such mesh is set up
compiled_for_cells = partial(compiled, among=NEEDED)
linked_for_cells = partial(linked, among=NEEDED)

_MOST = 2**31 - 1


class Cells(NamedTuple):
    """Cell `n` is of `kinds[n]`, with the points `nodes[offsets[n]:offsets[n + 1]]`.

    A polyhedron lists its faces, each followed by `END_OF_FACE`. In 2-D, every point is at 0 along
    the axis that the mesh lacks.
    """

    points: Annotated[Floats, FLOATS]
    kinds: Annotated[NDArray[np.uint8], array_of(np.uint8)]
    offsets: Annotated[NDArray[np.int64], INDICES]
    nodes: Annotated[Numbers, NUMBERS]

    @classmethod
    def of_boxes(cls, boxes: Floats) -> Self:
        """Describe rows of `Bounds` by their two corners, which is enough to put them in a tree."""
        count = len(boxes)
        corners = np.arange(0, 2 * count + 1, 2), np.arange(2 * count, dtype=np.int32)
        return cls(np.array(boxes).reshape(-1, 3), np.zeros(count, np.uint8), *corners)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.of_boxes(np.empty((0, 6)))
        points, kinds, _, nodes = zip(*parts, strict=True)
        check_countable(sum(map(len, points)), sum(map(len, kinds)))
        firsts = zip(nodes, offsets_of(list(map(len, points))).tolist(), strict=False)
        return cls(
            np.concatenate(points),
            np.concatenate(kinds),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([np.where(own < 0, own, own + first) for own, first in firsts]),
        )

    @property
    def size(self) -> int:
        return len(self.kinds)

    def only(self, chosen: Flags) -> Self:
        """Return some of the cells, with all the points."""
        if chosen.all():
            return self
        sizes = np.diff(self.offsets)
        nodes = self.nodes[np.repeat(chosen, sizes)]
        return type(self)(self.points, self.kinds[chosen], offsets_of(sizes[chosen]), nodes)

    def used_points(self) -> Flags:
        _mark_used(self.nodes, used := np.zeros(len(self.points), bool))
        return used

    def compacted(self) -> tuple[Self, NDArray[np.intp]]:
        """Return the cells with only the points that they use, and the rows of those points."""
        rows = np.flatnonzero(self.used_points())
        numbers = np.full(len(self.points) + 1, END_OF_FACE, np.int32)
        numbers[rows] = np.arange(len(rows))
        return self._replace(points=self.points[rows], nodes=numbers[self.nodes]), rows

    def have_any(self, points: Flags) -> Flags:
        """Say for each cell whether it has one of these points."""
        return np.logical_or.reduceat(np.append(points, False)[self.nodes], self.offsets[:-1])

    def boxes(self, reach: float = 0.0) -> Floats:
        """Return each cell's `Bounds`, grown on every side by `reach` times their width."""
        _fill_boxes(self, reach, boxes := np.empty((self.size, 6)))
        return boxes

    def centres(self) -> Floats:
        _fill_centres(self, centres := np.empty((self.size, 3)))
        return centres


def check_countable(points: int, cells: int) -> None:
    if max(points, cells) > _MOST:
        raise TooLargeError(f"a rank can hold {_MOST:,} points or cells; use more ranks")


@inlined
def point_at(points: Any, row: Any) -> Point:
    at = np.uint64(row)  # unsigned, so numba does not test it for wrapping
    return points[at, 0], points[at, 1], points[at, 2]


@inlined
def node_range(cells: Cells, cell: Any) -> Any:
    at = np.uint64(cell)
    return range(np.uint64(cells.offsets[at]), np.uint64(cells.offsets[at + np.uint64(1)]))


@inlined
def bounds_of(cells: Cells, cell: Any) -> Bounds:
    box = around((0.0, 0.0, 0.0), -np.inf)
    for n in node_range(cells, cell):
        if cells.nodes[n] != END_OF_FACE:
            x, y, z = point_at(cells.points, cells.nodes[n])
            box = union(box, (x, y, z, x, y, z))
    return box


@inlined
def centre_of(cells: Cells, cell: Any) -> Any:
    """Return the mean of a cell's nodes."""
    total, count = (0.0, 0.0, 0.0), 0
    for n in node_range(cells, cell):
        if cells.nodes[n] != END_OF_FACE:
            total, count = plus(total, point_at(cells.points, cells.nodes[n])), count + 1
    return times(1.0 / count, total)


@inlined
def bounds_at(boxes: Any, row: Any) -> Bounds:
    at = np.uint64(row)
    return boxes[at, 0], boxes[at, 1], boxes[at, 2], boxes[at, 3], boxes[at, 4], boxes[at, 5]


@inlined
def put(table: Any, row: Any, values: Any) -> None:
    for column in range(len(values)):
        table[row, column] = values[column]


@inlined
def around(point: Point, reach: float) -> Bounds:
    x, y, z = point
    return x - reach, y - reach, z - reach, x + reach, y + reach, z + reach


@inlined
def union(a: Bounds, b: Bounds) -> Bounds:
    x, y, z = _less(a[0], b[0]), _less(a[1], b[1]), _less(a[2], b[2])
    return x, y, z, _more(a[3], b[3]), _more(a[4], b[4]), _more(a[5], b[5])


@inlined
def _less(a: float, b: float) -> float:
    return a if a < b else b  # one instruction, unlike numba's `min`


@inlined
def _more(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def meet(a: Bounds, b: Bounds) -> Any:
    reaches = (a[3] >= b[0]) & (a[4] >= b[1]) & (a[5] >= b[2])
    return reaches & (a[0] <= b[3]) & (a[1] <= b[4]) & (a[2] <= b[5])


@inlined
def widths(box: Bounds) -> Point:
    return box[3] - box[0], box[4] - box[1], box[5] - box[2]


# Vectors of three numbers, or of three `simd` vectors


@inlined
def plus(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inlined
def minus(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def times(factor: Any, a: Any) -> Any:
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled_for_cells(Cells, float, FLOATS)
def _fill_boxes(cells: Cells, reach: float, boxes: Any) -> None:
    for cell in range(len(boxes)):
        box = bounds_of(cells, cell)
        margins = times(reach, widths(box))
        for axis in range(3):
            boxes[cell, axis] = box[axis] - margins[axis]
            boxes[cell, axis + 3] = box[axis + 3] + margins[axis]


@compiled_for_cells(NUMBERS, FLAGS)
def _mark_used(nodes: Any, used: Any) -> None:
    for node in nodes:
        if node != END_OF_FACE:
            used[np.uint64(node)] = True


@compiled_for_cells(Cells, FLOATS)
def _fill_centres(cells: Cells, centres: Any) -> None:
    for cell in range(len(centres)):
        put(centres, cell, centre_of(cells, cell))
