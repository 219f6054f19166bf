"""From a point to its cell and its box, by the global grid alone. Compiled code."""

from typing import Any

from insitu_tune.advection.kernels.jit import called, inlined
from insitu_tune.advection.kernels.scalars import floor, fma
from insitu_tune.advection.mesh.rectilinear import (
    BIN_WIDTH,
    BINS,
    CELLS,
    CELLS_PER_UNIT,
    END,
    HIGH,
    LOW,
    NOWHERE,
    PERIOD,
    SLACK,
    START,
    TURNS_PER_UNIT,
    Tables,
)

Point = tuple[float, float, float]
Cell = tuple[int, int, int]


@inlined
def is_finite(point: Any) -> Any:
    return (point[0] - point[0]) + (point[1] - point[1]) + (point[2] - point[2]) == 0.0


@inlined
def is_own(t: Tables, box: int) -> bool:
    return 0 <= box - t.first_box < len(t.storage)


@inlined
def holds(t: Tables, box: int, cell: Cell) -> Any:
    boxes = t.boxes
    return (
        (boxes[box, LOW] <= cell[0])
        & (cell[0] < boxes[box, HIGH])
        & (boxes[box, LOW + 1] <= cell[1])
        & (cell[1] < boxes[box, HIGH + 1])
        & (boxes[box, LOW + 2] <= cell[2])
        & (cell[2] < boxes[box, HIGH + 2])
    )


@inlined
def find_cell(coords: Any, axis: int, cells: int, x: float, guess: int) -> int:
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
def wrapped(frame: Any, axis: int, x: float) -> float:
    """Return the image of `x` in the first period, if the axis has periods."""
    if frame[PERIOD, axis]:
        turns = floor((x - frame[START, axis]) * frame[TURNS_PER_UNIT, axis])
        return fma(turns, -frame[PERIOD, axis], x)
    return x


@inlined
def _along(t: Tables, axis: int, x: float) -> tuple[int, float, bool]:
    """Return the cell, the nearest coordinate in the box, and whether `x` was outside it."""
    frame = t.frame
    start, period = frame[START, axis], frame[PERIOD, axis]
    x = wrapped(frame, axis, x)
    nearest = min(max(x, start), frame[END, axis])
    cells = t.counts[CELLS, axis]
    guess = min(int((nearest - start) * frame[CELLS_PER_UNIT, axis]), cells - 1)
    beyond = period == 0.0 and abs(x - nearest) > frame[SLACK, axis]
    return find_cell(t.coords, axis, cells, nearest, guess), nearest, beyond


@inlined
def _find_box(t: Tables, cell: Cell) -> int:
    number = 0
    for axis in range(3):
        # Exact for any grid that fits in memory, and quicker than dividing integers.
        number = number * t.counts[BINS, axis] + int(cell[axis] / t.counts[BIN_WIDTH, axis])
    for entry in range(t.bin_starts[number], t.bin_starts[number + 1]):
        box = int(t.bin_members[entry])
        if holds(t, box, cell):
            return box
    return NOWHERE


@inlined
def _across_face(t: Tables, axis: int, cell: int, x: float) -> tuple[int, float]:
    """If `x` is on a face of its cell, return the cell behind that face, and the face."""
    cells, slack = t.counts[CELLS, axis], t.frame[SLACK, axis]
    wraps = t.frame[PERIOD, axis] != 0.0
    if x - t.coords[axis, cell] <= slack and (cell > 0 or wraps):
        below = cell - 1 if cell > 0 else cells - 1
        return below, t.coords[axis, below + 1]
    if t.coords[axis, cell + 1] - x <= slack and (cell + 1 < cells or wraps):
        above = cell + 1 if cell + 1 < cells else 0
        return above, t.coords[axis, above]
    return cell, x


@called
def _locate_on_rim(t: Tables, cell: Cell, point: Point) -> tuple[int, Cell, Point]:
    """The faces of a hole belong to the domain: try the cells that touch the point."""
    xs = (cell[0], point[0]), _across_face(t, 0, cell[0], point[0])
    ys = (cell[1], point[1]), _across_face(t, 1, cell[1], point[1])
    zs = (cell[2], point[2]), _across_face(t, 2, cell[2], point[2])
    for choice in range(1, 8):
        (i, x), (j, y), (k, z) = xs[choice & 1], ys[choice >> 1 & 1], zs[choice >> 2]
        box = _find_box(t, (i, j, k))
        if box != NOWHERE:
            return box, (i, j, k), (x, y, z)
    return NOWHERE, cell, point


@inlined
def locate(t: Tables, point: Point, box: int) -> tuple[int, Cell, Point, bool]:
    """Find a finite point, trying `box` first.

    Returns:
        Its box, or `NOWHERE` in a hole; its cell; the point to sample there, wrapped and
        moved into the domain's box; and whether it had to be moved.
    """
    i, x, beyond_x = _along(t, 0, point[0])
    j, y, beyond_y = _along(t, 1, point[1])
    k, z, beyond_z = _along(t, 2, point[2])
    cell, nearest = (i, j, k), (x, y, z)
    if box == NOWHERE or not holds(t, box, cell):
        box = _find_box(t, cell)
        if box == NOWHERE:
            box, cell, nearest = _locate_on_rim(t, cell, nearest)
    return box, cell, nearest, beyond_x | beyond_y | beyond_z
