"""Choose what is worth copying: one box for each rank. A block's part of it is a window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK
from insitu_tune.advection.mesh.refined import level_cells

Integers = NDArray[np.int64]

# A pilot sees few of the particles, so a box is wider than its routes: by cells, and by a share.
_MARGIN_CELLS, _MARGIN_SHARE = 2, 0.1
_HALVINGS = 7


def sums(groups: Integers, values: NDArray[Any], count: int) -> NDArray[np.float64]:
    """Add up the values of each of `count` groups."""
    return np.asarray(np.bincount(groups, values, count), float)


def are_inside(cells: Integers, boxes: Integers) -> NDArray[np.bool_]:
    """Whether each cell is in the box of the same row."""
    return np.asarray(((boxes[:, :HIGH] <= cells) & (cells < boxes[:, HIGH:])).all(axis=1))


class Routes(NamedTuple):
    """Points along a sample of the particles' routes, in order, and one route after another.

    Attributes:
        route: The route that each point is on.
        rank: The owner of each point's block.
        cell: `(n, 3)`
        steps: The steps to the route's next point, scaled up from the sample to the whole call.
    """

    route: Integers
    rank: Integers
    cell: Integers
    steps: NDArray[np.float64]

    @classmethod
    def through(
        cls, route: Integers, rank: Integers, cell: Integers, step: Integers, weight: float
    ) -> Self:
        """Take each point's step count, and the number of particles that a route stands for."""
        steps = np.zeros(len(route))
        steps[:-1] = np.diff(step) * (route[1:] == route[:-1]) * weight
        return cls(route, rank, cell, steps)


@dataclass(frozen=True)
class Cut:
    """How the domain is cut into blocks, and what a copy of a part of one takes.

    Attributes:
        blocks: `RectilinearGrid.boxes`.
        closing: Along each axis, how many more points than cells are stored: 1, or 0 if it is flat.
        point_bytes: What a copy takes for a point, with all its components and time levels.
        whole_blocks: The kernel's bits depend on a block's extent, so no block may be split.
        scales: `RefinedGrid.scales`, for a refined grid.
    """

    blocks: Integers
    closing: Integers
    point_bytes: int
    whole_blocks: bool
    scales: Integers | None = None

    @classmethod
    def of(
        cls,
        blocks: Integers,
        axes: Sequence[Axis],
        point_bytes: int,
        whole_blocks: bool,
        scales: Integers | None = None,
    ) -> Self:
        closing = np.array([not axis.flat for axis in axes], np.int64)
        return cls(blocks, closing, point_bytes, whole_blocks, scales)

    def spare_bytes(self, spare_memory: float | None, ranks: int) -> float:
        """Return what a rank may spend on copies: by default, the largest share of the field."""
        shares = self.bytes_by_rank(self.blocks, ranks)
        return float(min(shares.max() if spare_memory is None else spare_memory, shares.sum()))

    def windows(self, boxes: Integers) -> Integers:
        """Return each block's cells in the box of its rank. A block with none has all zeros."""
        blocks, theirs = self.blocks[:, :RANK], boxes[self.blocks[:, RANK]]
        windows = np.minimum(blocks, theirs)
        windows[:, LOW:HIGH] = np.maximum(blocks[:, LOW:HIGH], theirs[:, LOW:HIGH])
        meets = (windows[:, LOW:HIGH] < windows[:, HIGH:]).all(axis=1, keepdims=True)
        return np.asarray((blocks if self.whole_blocks else windows) * meets)

    def stored(self, windows: Integers) -> Integers:
        """Return the cells, of each block's own grid, that have the values in its window."""
        if self.scales is None:
            return windows
        return np.asarray(level_cells(windows, self.scales) * windows.any(axis=1, keepdims=True))

    def shapes(self, windows: Integers) -> Integers:
        """Return the points that are stored along each axis."""
        stored = self.stored(windows)
        cells = stored[:, HIGH:RANK] - stored[:, LOW:HIGH]
        return np.asarray(cells + self.closing * (cells > 0))

    def bytes_by_rank(self, windows: Integers, ranks: int) -> NDArray[np.float64]:
        sizes = self.shapes(windows).prod(axis=1) * self.point_bytes
        return sums(self.blocks[:, RANK], sizes, ranks)

    def fit_in(self, boxes: Integers, most_bytes: float) -> NDArray[np.bool_]:
        return self.bytes_by_rank(self.windows(boxes), len(boxes)) <= most_bytes


def busy_boxes(routes: Routes, cut: Cut, ranks: int, most_bytes: float) -> Integers:
    """Return a box round the routes of each rank, shrunk until its windows fit in `most_bytes`."""
    order = np.argsort(routes.rank, kind="stable")
    firsts = np.flatnonzero(np.diff(routes.rank[order], prepend=-1))
    visited = routes.rank[order[firsts]]
    # With a route's next point, a box reaches the face through which the route leaves the rank.
    here, onward = routes.cell[order], routes.cell[order + (routes.steps[order] > 0)]
    low = np.minimum.reduceat(np.minimum(here, onward), firsts)
    high = np.maximum.reduceat(np.maximum(here, onward), firsts) + 1
    margin = _MARGIN_CELLS + (_MARGIN_SHARE * (high - low)).astype(np.int64)
    boxes = np.zeros((ranks, 6), np.int64)
    boxes[visited] = np.hstack([low - margin, high + margin])
    fits = cut.fit_in(boxes, most_bytes)
    if fits.all():
        return boxes
    centres = np.zeros((ranks, 3), np.int64)
    centres[visited] = np.add.reduceat(here, firsts) // np.diff(firsts, append=len(here))[:, None]
    return _shrunk(boxes, np.tile(centres, 2), fits, cut, most_bytes)


def _shrunk(
    boxes: Integers, centres: Integers, fits: NDArray[np.bool_], cut: Cut, most_bytes: float
) -> Integers:
    """Scale each box about its centre, by bisection."""

    def scaled(scales: NDArray[np.float64]) -> Integers:
        reach = (boxes - centres) * scales[:, None]
        return np.asarray(centres + np.copysign(np.ceil(abs(reach)), reach), np.int64)

    scales = fits.astype(float)
    for halving in range(1, _HALVINGS + 1):
        larger = np.minimum(scales + 0.5**halving, 1)
        scales = np.where(cut.fit_in(scaled(larger), most_bytes), larger, scales)
    return scaled(scales)
