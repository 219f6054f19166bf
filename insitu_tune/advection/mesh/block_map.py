"""Where every block of the job lies on the global grid, and which rank holds it."""

from collections.abc import Sequence

import numpy as np

from insitu_tune.advection.mesh.axes import AXES, Span, fit_axis
from insitu_tune.advection.mesh.box_sets import Boxes, Indices, meeting
from insitu_tune.advection.mesh.windows import Windows, windows_of
from insitu_tune.core.boxes import BoxIndex
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of

_WIDE = 1.5


class BlockMap:
    """The extent of every block of the job, in rank order, and then of their periodic images.

    Args:
        spans_by_rank: Each rank's spans: along x, y and z for each of its blocks in turn.
        reach: As for `GridLayout`.

    Attributes:
        points: The box of each block or image.
        ranks: The rank that holds each.
        slots: The number of each among that rank's blocks.
    """

    def __init__(
        self,
        spans_by_rank: Sequence[Sequence[Span]],
        period: Sequence[float | None],
        reach: Sequence[Span] = (),
    ) -> None:
        spans = [span for own in spans_by_rank for span in own]
        if not spans:
            raise InputError("no rank holds a block")
        fits = [fit_axis(AXES[a], [*spans, *reach][a::3], period[a]) for a in range(3)]
        self.axes = [axis for axis, _ in fits]
        if all(axis.flat for axis in self.axes):
            raise InputError("the field is a single point")

        low = np.array([offsets for _, offsets in fits], np.int64).T[: len(spans) // 3]
        shapes = np.array([span.points for span in spans], np.int64).reshape(-1, 3)
        shapes[:, [axis.flat for axis in self.axes]] = 2
        self.block_count = len(low)
        rows = np.column_stack([low, low + shapes, np.arange(len(low))])
        for a, axis in enumerate(self.axes):
            if axis.period:  # the layer of points at index 0 is also the one at the far end
                images = rows[rows[:, a] == 0]
                images[:, a], images[:, a + 3] = axis.cells, axis.cells + 1
                rows = np.vstack([rows, images])
        self.points, self._blocks = np.ascontiguousarray(rows[:, :6]), rows[:, 6]
        self._firsts = offsets_of([len(own) // 3 for own in spans_by_rank])
        self.ranks = np.searchsorted(self._firsts, self._blocks, side="right") - 1
        self.slots = self._blocks - self._firsts[self.ranks]
        self._index = BoxIndex(self.points, [axis.cells + 1 for axis in self.axes])

    def numbers_on(self, rank: int) -> Indices:
        """Return the numbers of the blocks that `rank` holds."""
        return np.arange(self._firsts[rank], self._firsts[rank + 1])

    def has_wide_gap(self) -> bool:
        """Whether some layer of cells is in no block, and is far wider than those beside it."""
        for a, axis in enumerate(self.axes):
            opened = np.zeros(axis.cells + 1, np.int64)
            np.add.at(opened, self.points[:, a], 1)
            np.add.at(opened, self.points[:, a + 3] - 1, -1)
            widths, is_bridge = np.diff(axis.coords), opened.cumsum()[1:-2] == 0
            if (is_bridge & (widths[1:-1] > _WIDE * np.maximum(widths[:-2], widths[2:]))).any():
                return True
        return False

    def around(self, points: Boxes) -> tuple[Indices, Indices]:
        """Return each pair of a row of `points` and the number of a block or image that meets it.

        For each row, blocks come first, in an order that does not depend on which ranks hold them.
        """
        rows, numbers = meeting(self._index, points)
        met, which = np.unique(numbers, return_inverse=True)
        places = np.lexsort((*self.points[met].T[::-1], met >= self.block_count)).argsort()
        return rows, numbers[np.argsort(rows * len(met) + places[which])]

    def windows(self, numbers: Indices, points: Boxes, steps: Indices | int = 1) -> Windows:
        """Return where the ranks that hold these blocks or images find those of their points."""
        shifts = self.points[numbers, :3] - self.points[self._blocks[numbers], :3]
        return windows_of(self.slots[numbers], points - np.tile(shifts, 2), steps)
