"""Levels of uniform grids (AMR), as a mesh for compiled code. See `interface.py`.

All the levels' cells are whole boxes on one fine lattice, which is never stored. A block here is a
box of that lattice in which one level is the finest. So a point's block is found as on one grid,
and only its cell and weights depend on the level.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.mesh import interface, rectilinear
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.box_sets import Boxes
from insitu_tune.advection.mesh.interface import NOWHERE, Cell, Location, Point
from insitu_tune.advection.mesh.rectilinear import (
    CELLS,
    CELLS_PER_UNIT,
    END,
    HIGH,
    LOW,
    PERIOD,
    RANK,
    SLACK,
    START,
    box_holds,
    wrapped,
)
from insitu_tune.advection.mesh.storage import Storage, read_edges, trilinear

OFFSET, RATIO = 0, 3  # columns of `scales`


class RefinedGrid(NamedTuple):
    """As `RectilinearGrid`, on the lattice. A location's point counts in the lattice's cells.

    Attributes:
        scales: For each block and axis, its level's point `i` is at `offset + i * ratio`.
    """

    frame: Annotated[NDArray[np.float64], array_of(np.float64, 2)]
    counts: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    scales: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    boxes: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    bin_starts: Annotated[NDArray[np.int64], array_of(np.int64)]
    bin_members: Annotated[NDArray[np.int32], array_of(np.int32)]
    slots: Annotated[NDArray[np.int32], array_of(np.int32)]
    held: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    first_block: int
    block_count: int

    @classmethod
    def of(
        cls, axes: Sequence[Axis], cells: Sequence[int], boxes: Any, scales: Any, rank: int
    ) -> Self:
        counts, *search = rectilinear.indexed(boxes, cells, rank)
        return cls(rectilinear.frame_of(axes, cells), counts, scales, *search)

    ranks = rectilinear.RectilinearGrid.ranks  # type: ignore[misc]
    own_boxes = rectilinear.RectilinearGrid.own_boxes  # type: ignore[misc]
    place = rectilinear.RectilinearGrid.place  # type: ignore[misc]

    def may_hold(self, low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.bool_]:
        if not self.block_count:
            return np.zeros(len(low), bool)
        own = self.own_boxes
        ends = own[:, LOW:HIGH].min(axis=0) - 1, own[:, HIGH:RANK].max(axis=0) + 1
        first, last = self.frame[START] + ends / self.frame[CELLS_PER_UNIT]
        return rectilinear.reach_into(self.frame, low, high, first, last)


def level_cells(boxes: Boxes, scales: Any) -> Boxes:
    """Return the cells of their levels that boxes of the lattice reach into."""
    offsets, ratios = scales[:, OFFSET:RATIO], scales[:, RATIO : RATIO + 3]
    return np.hstack([(boxes[:, :3] - offsets) // ratios, -((offsets - boxes[:, 3:6]) // ratios)])


@inlined
def on_lattice(grid: RefinedGrid, axis: int, x: Any) -> Any:
    """Return `x`, a number or a `simd` vector, in cells of the lattice."""
    frame = grid.frame
    return (wrapped(frame, axis, x) - frame[START, axis]) * frame[CELLS_PER_UNIT, axis]


@inlined
def level_cell(grid: RefinedGrid, block: Any, axis: int, cell: int) -> tuple[int, int, float]:
    """Return the level's cell that has one of the lattice's, where it starts, and 1 / its width."""
    offset, ratio = grid.scales[block, OFFSET + axis], grid.scales[block, RATIO + axis]
    per_width = 1.0 / ratio
    index = int((cell - offset + 0.5) * per_width)  # quicker than dividing integers
    return index, offset + index * ratio, per_width


@inlined
def _along(grid: RefinedGrid, axis: int, x: float) -> tuple[int, float, bool]:
    """Return the cell, the nearest place on the axis, and whether `x` is past its ends."""
    frame, cells = grid.frame, grid.counts[CELLS, axis]
    nearest = min(max(on_lattice(grid, axis, x), 0.0), float(cells))
    beyond = max(frame[START, axis] - x, x - frame[END, axis])
    is_past = frame[PERIOD, axis] == 0.0 and beyond > frame[SLACK, axis]
    return min(int(nearest), cells - 1), nearest, is_past


@interface.find_cell.register(RefinedGrid)
def _find_cell(grid: RefinedGrid, point: Point, block: int, hint: Cell) -> Location:
    i, x, past_x = _along(grid, 0, point[0])
    j, y, past_y = _along(grid, 1, point[1])
    k, z, past_z = _along(grid, 2, point[2])
    if block != NOWHERE and not box_holds(grid.boxes, block, LOW, (i, j, k)):
        block = NOWHERE
    return Location(block, (i, j, k), (x, y, z), past_x | past_y | past_z)


@interface.find_block.register(RefinedGrid)
def _find_block(grid: RefinedGrid, missed: Location) -> Location:
    """The faces of a hole belong to the domain, so the cells that touch the point are tried too."""
    (i, j, k), (x, y, z) = missed.cell, missed.point
    for choice in range(8):
        cell = _beside(i, x, choice & 1), _beside(j, y, choice & 2), _beside(k, z, choice & 4)
        if min(cell) >= 0 and _is_below_top(grid, cell):
            block = rectilinear.search_blocks(grid, cell)
            if block != NOWHERE:
                return Location(block, cell, missed.point, missed.outside)
    return missed


@inlined
def _is_below_top(grid: RefinedGrid, cell: Cell) -> Any:
    counts = grid.counts
    return (
        (cell[0] < counts[CELLS, 0]) & (cell[1] < counts[CELLS, 1]) & (cell[2] < counts[CELLS, 2])
    )


@inlined
def _beside(cell: int, place: float, is_wanted: int) -> int:
    if not is_wanted:
        return cell
    return cell - (place - cell < 1e-9) + (cell + 1 - place < 1e-9)


@inlined
def _level_cells(grid: RefinedGrid, location: Location) -> Any:
    block, (i, j, k) = location.block, location.cell
    return (
        level_cell(grid, block, 0, i),
        level_cell(grid, block, 1, j),
        level_cell(grid, block, 2, k),
    )


@interface.interpolate.register(RefinedGrid)
def _interpolate(grid: RefinedGrid, storage: Storage, location: Location) -> Point:
    i, j, k = _level_cells(grid, location)
    slot, (x, y, z) = grid.slots[location.block], location.point
    cell, weights = (i[0], j[0], k[0]), ((x - i[1]) * i[2], (y - j[1]) * j[2], (z - k[1]) * k[2])
    return (
        trilinear(read_edges(storage, slot, 0, cell), weights),
        trilinear(read_edges(storage, slot, 1, cell), weights),
        trilinear(read_edges(storage, slot, 2, cell), weights),
    )


interface.steps_here.register(RefinedGrid, rectilinear.steps_in_box)


@inlined
def _cells_per_unit(grid: RefinedGrid, block: int, axis: int) -> Any:
    return grid.frame[CELLS_PER_UNIT, axis] / grid.scales[block, RATIO + axis]


@interface.cells_between.register(RefinedGrid)
def _cells_between(grid: RefinedGrid, start: Point, end: Point, near: Location) -> float:
    most = 0.0
    for axis in range(3):
        most = max(most, abs(end[axis] - start[axis]) * _cells_per_unit(grid, near.block, axis))
    return most


@interface.crossing_rate.register(RefinedGrid)
def _crossing_rate(grid: RefinedGrid, storage: Storage, location: Location, scales: Point) -> float:
    most, slot, (i, j, k) = 0.0, grid.slots[location.block], _level_cells(grid, location)
    for axis in range(3):
        speed = rectilinear.top_speed(read_edges(storage, slot, axis, (i[0], j[0], k[0])))
        most = max(most, scales[axis] * speed * _cells_per_unit(grid, location.block, axis))
    return most
