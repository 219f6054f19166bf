"""The uniform and rectilinear grid, as a mesh for compiled code. See `interface.py`.

A point's cell and weights come from the global grid alone, so they cannot depend on the cut.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import (
    ALWAYS_NEEDED,
    EntryPoint,
    array_of,
    called,
    inlined,
    variants,
)
from insitu_tune.advection.backend.scalars import floor, fma
from insitu_tune.advection.mesh import interface
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.interface import NOWHERE, Cell, Location, Point, is_finite, locate
from insitu_tune.advection.mesh.storage import Storage, read_edges, trilinear
from insitu_tune.core.boxes import BoxIndex

# Rows of `frame`
START, END, SPACING, CELLS_PER_UNIT, PERIOD, PERIODS_PER_UNIT, SLACK = range(7)
# Rows of `counts`
CELLS, BIN_WIDTH, BINS = range(3)
# Columns of `boxes`
LOW, HIGH, RANK = 0, 3, 6
# Columns of `held`, after `LOW` and `HIGH`
WINDOW, FIRST_LOT, STOP_LOT, HELD_COLUMNS = 6, 12, 13, 14

_TILES = 40  # along each axis, for sorting; their number fits 16 bits, which numpy sorts by radix


class RectilinearGrid(NamedTuple):
    """The global grid, and the box of cells of each block.

    Attributes:
        frame: A column an axis.
        counts: A column an axis.
        coords: A row an axis, padded to one length.
        boxes: A row for each block of the job: its cells and its rank.
        bin_starts: With `bin_members`, the `BoxIndex` of `boxes`.
        slots: Each block's row in `held` and in a `Storage`, or `NOWHERE`.
        held: A row for each of this rank's blocks, and then for each that it has copied from. It
            has the cells that this rank can read; the block's window, which is the cells that
            several ranks hold; and this rank's range of lots there. Without `balance`, all
            windows are empty.
        first_block: With `block_count`, the blocks that this rank owns.
    """

    frame: Annotated[NDArray[np.float64], array_of(np.float64, 2)]
    counts: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    coords: Annotated[NDArray[np.float64], array_of(np.float64, 2)]
    boxes: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    bin_starts: Annotated[NDArray[np.int64], array_of(np.int64)]
    bin_members: Annotated[NDArray[np.int32], array_of(np.int32)]
    slots: Annotated[NDArray[np.int32], array_of(np.int32)]
    held: Annotated[NDArray[np.int64], array_of(np.int64, 2)]
    first_block: int
    block_count: int

    @classmethod
    def of(cls, axes: Sequence[Axis], boxes: NDArray[np.int64], rank: int) -> Self:
        cells = [axis.cells for axis in axes]
        coords = np.zeros((3, max(cells) + 1))
        for a, axis in enumerate(axes):
            coords[a, : axis.cells + 1] = axis.coords
        counts, *search = indexed(boxes, cells, rank)
        return cls(frame_of(axes, cells), counts, coords, *search)

    @property
    def ranks(self) -> NDArray[np.int64]:
        return self.boxes[:, RANK]

    @property
    def own_boxes(self) -> NDArray[np.int64]:
        return self.boxes[self.first_block : self.first_block + self.block_count]

    def place(self, positions: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
        """The key is the position's tile, in a coarse lattice over this rank's blocks."""
        blocks, tiles = np.empty(len(positions), np.int32), np.zeros(len(positions), np.uint16)
        own = self.held if len(self.held) else self.boxes
        placer(type(self))(self, np.ascontiguousarray(positions), own, blocks, tiles)
        return blocks, tiles

    def may_hold(self, low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.bool_]:
        if not self.block_count:
            return np.zeros(len(low), bool)
        axes = np.arange(3)
        first = self.coords[axes, self.own_boxes[:, LOW:HIGH].min(axis=0)]
        last = self.coords[axes, self.own_boxes[:, HIGH:RANK].max(axis=0)]
        return reach_into(self.frame, low, high, first, last)


def frame_of(axes: Sequence[Axis], cells: Sequence[int]) -> NDArray[np.float64]:
    frame = np.empty((SLACK + 1, 3))
    for a, axis in enumerate(axes):
        start, end, period = axis.coords[0], axis.coords[-1], axis.period
        frame[:PERIOD, a] = start, end, axis.spacing, cells[a] / (end - start)
        frame[PERIOD:, a] = period, 1 / period if period else 0.0, axis.slack
    return frame


def indexed(boxes: NDArray[np.int64], cells: Sequence[int], rank: int) -> tuple[Any, ...]:
    """Return a grid's `counts`, and its members from `boxes` on."""
    index = BoxIndex(boxes, cells)
    counts = np.array([cells, index.width, index.bins], np.int64)
    first, stop = np.searchsorted(boxes[:, RANK], [rank, rank + 1]).tolist()
    slots = np.full(len(boxes), NOWHERE, np.int32)
    held = np.zeros((stop - first, HELD_COLUMNS), np.int64)
    slots[first:stop], held[:, :WINDOW] = np.arange(stop - first), boxes[first:stop, :RANK]
    return counts, boxes, index.starts, index.members, slots, held, first, stop - first


def reach_into(frame: Any, low: Any, high: Any, first: Any, last: Any) -> NDArray[np.bool_]:
    """Say which boxes, given by rows of corners, may meet the one from `first` to `last`."""
    start, period, slack = frame[[START, PERIOD, SLACK]]
    low, high = low - 2 * slack, high + 2 * slack
    wraps = (period > 0) & ((low < start) | (high >= start + period))
    return np.asarray((wraps | ((high >= first) & (low <= last))).all(axis=1))


@interface.find_cell.register(RectilinearGrid)
def _find_cell(grid: RectilinearGrid, point: Point, block: int, hint: Cell) -> Location:
    i, x, past_x = _along(grid, 0, point[0], hint[0])
    j, y, past_y = _along(grid, 1, point[1], hint[1])
    k, z, past_z = _along(grid, 2, point[2], hint[2])
    if block != NOWHERE and not box_holds(grid.boxes, block, LOW, (i, j, k)):
        block = NOWHERE
    return Location(block, (i, j, k), (x, y, z), past_x | past_y | past_z)


@interface.find_block.register(RectilinearGrid)
def _find_block(grid: RectilinearGrid, missed: Location) -> Location:
    block, cell, point = search_blocks(grid, missed.cell), missed.cell, missed.point
    if block == NOWHERE:
        block, cell, point = _search_across_faces(grid, cell, point)
    return Location(block, cell, point, missed.outside)


@interface.interpolate.register(RectilinearGrid)
def _interpolate(grid: RectilinearGrid, storage: Storage, location: Location) -> Point:
    slot, cell, point = grid.slots[location.block], location.cell, location.point
    weights = (
        _weight(grid.coords, 0, cell[0], point[0]),
        _weight(grid.coords, 1, cell[1], point[1]),
        _weight(grid.coords, 2, cell[2], point[2]),
    )
    return (
        trilinear(read_edges(storage, slot, 0, cell), weights),
        trilinear(read_edges(storage, slot, 1, cell), weights),
        trilinear(read_edges(storage, slot, 2, cell), weights),
    )


@interface.steps_here.register(RectilinearGrid)
def steps_in_box(grid: Any, location: Location, particle_id: int) -> bool:
    held, slot = grid.held, grid.slots[location.block]
    if slot == NOWHERE:
        return False
    if box_holds(held, slot, WINDOW, location.cell):
        return bool(held[slot, FIRST_LOT] <= interface.lot_of(particle_id) < held[slot, STOP_LOT])
    return bool(box_holds(held, slot, LOW, location.cell))


@interface.cells_between.register(RectilinearGrid)
def _cells_between(grid: RectilinearGrid, start: Point, end: Point, near: Location) -> float:
    """The most along any axis."""
    most = 0.0
    for axis in range(3):
        if grid.frame[SPACING, axis] or start[axis] == end[axis]:
            cells = (end[axis] - start[axis]) * grid.frame[CELLS_PER_UNIT, axis]
        else:
            cells = _in_cells(grid, axis, end[axis], near.cell[axis])
            cells -= _in_cells(grid, axis, start[axis], near.cell[axis])
        most = max(most, abs(cells))
    return most


@interface.crossing_rate.register(RectilinearGrid)
def _crossing_rate(
    grid: RectilinearGrid, storage: Storage, location: Location, scales: Point
) -> float:
    most, slot, cell = 0.0, grid.slots[location.block], location.cell
    for axis in range(3):
        speed = scales[axis] * top_speed(read_edges(storage, slot, axis, cell))
        most = max(
            most, speed / (grid.coords[axis, cell[axis] + 1] - grid.coords[axis, cell[axis]])
        )
    return most


@inlined
def top_speed(edges: Any) -> float:
    speed = 0.0
    for value, change in edges:
        speed = max(speed, abs(value), abs(value + change))
    return speed


@inlined
def _in_cells(grid: RectilinearGrid, axis: int, x: float, hint: int) -> Any:
    """Return `x` as a count of cells, which goes on past the ends and through the periods."""
    cell, image = _along(grid, axis, x, hint)[0], wrapped(grid.frame, axis, x)
    low, high = grid.coords[axis, cell], grid.coords[axis, cell + 1]
    periods = (x - image) * grid.frame[PERIODS_PER_UNIT, axis]
    return periods * grid.counts[CELLS, axis] + cell + (image - low) / (high - low)


@inlined
def _weight(coords: Any, axis: int, cell: int, x: float) -> Any:
    low, high = coords[axis, cell], coords[axis, cell + 1]
    return 1.0 if x >= high else (x - low) * (1.0 / (high - low))


@inlined
def wrapped(frame: Any, axis: int, x: Any) -> Any:
    """Return the image of `x`, a number or a `simd` vector, in the first period of its axis."""
    if frame[PERIOD, axis] > 0:
        periods = floor((x - frame[START, axis]) * frame[PERIODS_PER_UNIT, axis])
        return fma(periods, -frame[PERIOD, axis], x)
    return x


@inlined
def search_axis(coords: Any, axis: int, cells: int, x: float, guess: int) -> int:
    """Return the last cell that starts at or below `x`, quickly if `guess` is within one."""
    low = guess + (x >= coords[axis, guess + 1]) - (x < coords[axis, guess])
    if 0 <= low < cells and coords[axis, low] <= x < coords[axis, low + 1]:
        return int(low)
    low, high = 0, cells - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if coords[axis, middle] <= x:
            low = middle
        else:
            high = middle - 1
    return int(low)


@inlined
def _along(grid: RectilinearGrid, axis: int, x: float, hint: int) -> tuple[int, float, bool]:
    """Return the cell, the nearest coordinate on the axis, and whether `x` is past its ends."""
    frame, cells = grid.frame, grid.counts[CELLS, axis]
    x = wrapped(frame, axis, x)
    nearest = min(max(x, frame[START, axis]), frame[END, axis])
    if hint == NOWHERE or frame[SPACING, axis]:  # on an even axis this is the better guess
        hint = min(int((nearest - frame[START, axis]) * frame[CELLS_PER_UNIT, axis]), cells - 1)
    is_past = frame[PERIOD, axis] == 0.0 and abs(x - nearest) > frame[SLACK, axis]
    return search_axis(grid.coords, axis, cells, nearest, hint), nearest, is_past


@inlined
def box_holds(boxes: Any, row: int, column: int, cell: Cell) -> Any:
    """Whether `cell` is in the box that starts at this row and column."""
    return (
        (boxes[row, column] <= cell[0])
        & (cell[0] < boxes[row, column + 3])
        & (boxes[row, column + 1] <= cell[1])
        & (cell[1] < boxes[row, column + 4])
        & (boxes[row, column + 2] <= cell[2])
        & (cell[2] < boxes[row, column + 5])
    )


@inlined
def search_blocks(grid: Any, cell: Cell) -> int:
    number = 0
    for axis in range(3):
        # Exact for any grid that fits in memory, and quicker than dividing integers.
        number = number * grid.counts[BINS, axis] + int(cell[axis] / grid.counts[BIN_WIDTH, axis])
    for entry in range(grid.bin_starts[number], grid.bin_starts[number + 1]):
        block = int(grid.bin_members[entry])
        if box_holds(grid.boxes, block, LOW, cell):
            return block
    return NOWHERE


@inlined
def block_of_cell(grid: Any, cell: Cell, block: int) -> int:
    """Return the block that `locate` would find for a point inside the cell, or `NOWHERE`."""
    return block if box_holds(grid.boxes, block, LOW, cell) else search_blocks(grid, cell)


@inlined
def _across_face(grid: RectilinearGrid, axis: int, cell: int, x: float) -> tuple[int, float]:
    """If `x` is on a face of its cell, return the cell behind that face, and the face."""
    cells, slack = grid.counts[CELLS, axis], grid.frame[SLACK, axis]
    wraps = grid.frame[PERIOD, axis] != 0.0
    if x - grid.coords[axis, cell] <= slack and (cell > 0 or wraps):
        below = cell - 1 if cell > 0 else cells - 1
        return below, grid.coords[axis, below + 1]
    if grid.coords[axis, cell + 1] - x <= slack and (cell + 1 < cells or wraps):
        above = cell + 1 if cell + 1 < cells else 0
        return above, grid.coords[axis, above]
    return cell, x


@called
def _search_across_faces(
    grid: RectilinearGrid, cell: Cell, point: Point
) -> tuple[int, Cell, Point]:
    """The faces of a hole belong to the domain: try the cells that touch the point."""
    xs = (cell[0], point[0]), _across_face(grid, 0, cell[0], point[0])
    ys = (cell[1], point[1]), _across_face(grid, 1, cell[1], point[1])
    zs = (cell[2], point[2]), _across_face(grid, 2, cell[2], point[2])
    for choice in range(1, 8):
        (i, x), (j, y), (k, z) = xs[choice & 1], ys[choice >> 1 & 1], zs[choice >> 2]
        block = search_blocks(grid, (i, j, k))
        if block != NOWHERE:
            return block, (i, j, k), (x, y, z)
    return NOWHERE, cell, point


@inlined
def _tiling(boxes: Any, axis: int) -> tuple[int, float]:
    """Return the first cell of the boxes along an axis, and the tiles to a cell."""
    low, high = boxes[0, LOW + axis], boxes[0, HIGH + axis]
    for box in range(1, len(boxes)):
        low, high = min(low, boxes[box, LOW + axis]), max(high, boxes[box, HIGH + axis])
    return low, _TILES / max(high - low, 1)


@variants
def placer(grid: type) -> EntryPoint:
    positions, own = array_of(np.float64, 2, readonly=True), array_of(np.int64, 2)
    return EntryPoint(_place, grid, positions, own, array_of(np.int32), array_of(np.uint16))


def _place(grid: RectilinearGrid, positions: Any, own: Any, blocks: Any, tiles: Any) -> None:
    tilings = _tiling(own, 0), _tiling(own, 1), _tiling(own, 2)
    for n in range(len(positions)):
        point = positions[n, 0], positions[n, 1], positions[n, 2]
        blocks[n] = NOWHERE
        if is_finite(point):
            found = locate(grid, point, NOWHERE, (NOWHERE, NOWHERE, NOWHERE))
            if not found.outside:
                tile = 0
                for axis in range(3):
                    along = int((found.cell[axis] - tilings[axis][0]) * tilings[axis][1])
                    tile = tile * _TILES + min(max(along, 0), _TILES - 1)
                blocks[n], tiles[n] = found.block, tile


ALWAYS_NEEDED.append(placer(RectilinearGrid))
