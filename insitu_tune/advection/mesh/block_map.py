"""Where every block of the job lies on the global grid, and which rank holds it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insitu_tune.advection.mesh.axes import AXES, Span, fit_axis
from insitu_tune.core.boxes import Box, BoxIndex
from insitu_tune.core.errors import InputError


class BlockExtent(NamedTuple):
    """The points that one block holds, or their image across a periodic wrap."""

    points: Box
    rank: int
    block: int  # among that rank's blocks


class BlockMap:
    """The extent of every block of the job, in rank order, and then of their periodic images."""

    def __init__(
        self, spans_by_rank: Sequence[Sequence[Sequence[Span]]], period: Sequence[float | None]
    ) -> None:
        spans = [block for blocks in spans_by_rank for block in blocks]
        if not spans:
            raise InputError("no rank holds a block")
        fits = [fit_axis(AXES[a], [block[a] for block in spans], period[a]) for a in range(3)]
        self.axes = [axis for axis, _ in fits]
        if all(axis.flat for axis in self.axes):
            raise InputError("the field is a single point")

        low = np.array([offsets for _, offsets in fits], np.int64).T
        shapes = np.array([[span.points for span in block] for block in spans], np.int64)
        shapes[:, [axis.flat for axis in self.axes]] = 2
        homes = [(r, n) for r, blocks in enumerate(spans_by_rank) for n in range(len(blocks))]
        rows = np.hstack([low, low + shapes, np.array(homes, np.int64)])
        self.block_count = len(rows)
        for a, axis in enumerate(self.axes):
            if axis.period:  # the layer of points at index 0 is also the one at the far end
                images = rows[rows[:, a] == 0]
                images[:, a], images[:, a + 3] = axis.cells, axis.cells + 1
                rows = np.vstack([rows, images])
        self._rows = rows
        self._index = BoxIndex(rows, [axis.cells + 1 for axis in self.axes])

    @property
    def cells(self) -> Box:
        return Box((0, 0, 0), tuple(axis.cells for axis in self.axes))

    def numbers_on(self, rank: int) -> list[int]:
        """Return the numbers of the blocks that `rank` holds."""
        return list(np.flatnonzero(self._rows[: self.block_count, 6] == rank).tolist())

    def extent(self, number: int) -> BlockExtent:
        row = self._rows[number].tolist()
        return BlockExtent(Box.from_row(row), row[6], row[7])

    def around(self, points: Box) -> dict[int, BlockExtent]:
        """Return the blocks and images that hold any of `points`, by number.

        Blocks come first, in an order that does not depend on which ranks hold them.
        """
        found = [(number, self.extent(number)) for number in self._index.meeting(points)]
        return dict(sorted(found, key=lambda item: (item[0] >= self.block_count, item[1].points)))
