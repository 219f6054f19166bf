"""What one rank lends and borrows under a plan. It has no values, and so serves many calls."""

import numpy as np

from insitu_tune.advection.mesh.box_sets import grown
from insitu_tune.advection.mesh.rectilinear import (
    FIRST_LOT,
    HELD_COLUMNS,
    HIGH,
    LOW,
    WINDOW,
    RectilinearGrid,
)
from insitu_tune.advection.mesh.storage import ADDRESS, COLUMNS, ITEM_SIZE, STRIDES, to_storage
from insitu_tune.advection.mesh.windows import SHAPE, windows_of
from insitu_tune.advection.parallel.balance.plan import Plan
from insitu_tune.advection.parallel.balance.windows import Cut, Integers
from insitu_tune.core.runs import offsets_of

FIRST_POINT = SHAPE + 3  # the last column of `lent_table`; the others are those of `Windows`


class CopyLayout:
    """One rank's part in a plan.

    Attributes:
        windows: Those of all the job's blocks.
        mesh: The grid, with the borrowed windows after this rank's own blocks.
        lent: The windows that this rank lends. A row of `lent_table` has a window's corner, shape
            and first point, and `lent_points` counts the points of all of them.
        borrowed_boxes: The points of the windows that this rank borrows.
        borrowed_points: The count of those points by owner. Each owner's windows share one array.
        storage: Describes the borrowed windows as if each array began at 0, with values of 1 byte.
        arrays: Which of those arrays each borrowed window is in.
        tree_links: This rank's parent and children in the tree of each owner, itself included.
    """

    def __init__(self, grid: RectilinearGrid, plan: Plan, cut: Cut, rank: int) -> None:
        self.plan, self._whole_blocks = plan, cut.whole_blocks
        self.windows = windows = cut.windows(plan.boxes)
        shapes, stored = cut.shapes(windows), cut.stored(windows)
        points, lots = shapes.prod(axis=1), plan.lots_of(rank)[grid.ranks]
        held = np.flatnonzero((points > 0) & (lots[:, 0] >= 0))
        is_own = grid.ranks[held] == rank
        lent, borrowed = held[is_own], held[~is_own]
        self.mesh = _with_copies(grid, windows, lots, lent, borrowed)

        self.lent = windows_of(grid.slots[lent].astype(np.int64), grown(stored[lent], 0, 1))
        firsts = offsets_of(points[lent])[:-1]
        self.lent_table = np.column_stack([self.lent[:, :SHAPE], shapes[lent], firsts])
        self.lent_points = int(points[lent].sum())

        owners, self.arrays = np.unique(grid.ranks[borrowed], return_inverse=True)
        counts = np.bincount(self.arrays, points[borrowed]).astype(np.int64)
        self.borrowed_points = dict(zip(owners.tolist(), counts.tolist(), strict=True))
        self.borrowed_boxes = grown(stored[borrowed], 0, 1)
        firsts = offsets_of(points[borrowed])[:-1] - offsets_of(counts)[self.arrays]
        self.storage = _describe(firsts, shapes[borrowed], stored[borrowed, LOW:HIGH])
        self.tree_links = {n: _links(plan.holders_of(n), rank) for n in [*owners.tolist(), rank]}

    def suits(self, cut: Cut, memory: float) -> bool:
        """Whether this layout serves a call with this cut, with copies of at most `memory`."""
        size = sum(self.borrowed_points.values()) * cut.point_bytes
        return cut.whole_blocks == self._whole_blocks and size <= memory


def _links(holders: list[int], rank: int) -> tuple[int, list[int]]:
    place = holders.index(rank)
    return holders[(place - 1) // 2], holders[2 * place + 1 : 2 * place + 3]


def _with_copies(
    grid: RectilinearGrid, windows: Integers, lots: Integers, lent: Integers, borrowed: Integers
) -> RectilinearGrid:
    """Return the grid of a rank that shares the windows of these blocks."""
    slots = grid.slots.copy()
    slots[borrowed] = len(grid.held) + np.arange(len(borrowed))
    held = np.vstack([grid.held, np.empty((len(borrowed), HELD_COLUMNS), np.int64)])
    held[slots[borrowed], :WINDOW] = windows[borrowed]
    for blocks in (lent, borrowed):
        held[slots[blocks], WINDOW:FIRST_LOT] = windows[blocks]
        held[slots[blocks], FIRST_LOT:] = lots[blocks]
    return grid._replace(slots=slots, held=held)


def _describe(firsts: Integers, shapes: Integers, corners: Integers) -> Integers:
    """Return `CopyLayout.storage`. One layer serves both sides of a flat axis."""
    rows = np.ones((len(shapes), 3, COLUMNS), np.int64)
    rows[:, :, ADDRESS] = 3 * firsts[:, None] + np.arange(3)
    strides = 3 * shapes.prod(axis=1)[:, None] // shapes.cumprod(axis=1) * (shapes > 1)
    rows[:, :, STRIDES:ITEM_SIZE] = strides[:, None]
    return to_storage(rows, corners)
