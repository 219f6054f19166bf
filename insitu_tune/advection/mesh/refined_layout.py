"""Set up a refined mesh (AMR): a grid with its halo cells for each level, joined on one lattice."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.advection.mesh import levels
from insitu_tune.advection.mesh.axes import AXES, Span, shown_point
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.box_sets import Boxes, common, covered, grown, shapes, uncovered
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.grid_layout import GridLayout
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.levels import NOT_NESTED, LevelAxis
from insitu_tune.advection.mesh.rectilinear import RANK
from insitu_tune.advection.mesh.refined import RefinedGrid, level_cells
from insitu_tune.advection.mesh.windows import windows_of
from insitu_tune.core.boxes import BoxIndex
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of


class RefinedLayout(Layout):
    """The levels of a refined mesh. Each counts where no finer one has a whole cell.

    The domain is the coarsest level's.

    Attributes:
        numbers: The levels that there are, the coarsest first.
        grids: A layout for each. All but the first count in their own indices.
        scales: Where each lies on the lattice.
        sources: For each of this rank's boxes, its place in `grids`, and its slot there.
        windows: The points of each in that slot.
    """

    kind = "refined"
    mesh: RefinedGrid

    def __init__(
        self, blocks: BlockTable, periods: Sequence[float | None], channel: Intracomm
    ) -> None:
        super().__init__(periods, channel)
        self.form = blocks.form
        self.numbers = sorted(set().union(*channel.allgather(set(blocks.levels))))
        self.grids = [GridLayout(blocks.on_level(self.numbers[0]), periods, channel)]
        self.axes = self.grids[0].axes
        for name, axis in zip(AXES, self.axes, strict=True):
            if np.ptp(widths := np.diff(axis.coords)) > 0.01 * widths.min():
                raise InputError(f"the levels of a refined mesh must be uniform, also along {name}")
        fitted = [[LevelAxis(1, 0)] * 3]
        for number in self.numbers[1:]:
            fitted.append(self._add_level(number, blocks.on_level(number), fitted[-1]))
        self.scales = levels.scales_of(fitted, self.axes)
        self._cells: Any = self.scales[0].ratio * [axis.cells for axis in self.axes]
        with together(channel):
            for place in range(1, len(self.grids)):
                self._check_nesting(place)
            own = np.vstack([self._visible(place) for place in range(len(self.grids))])
        rows = np.vstack(channel.allgather(own[:, :-2]))
        with together(channel):
            boxes, scales = rows[:, : RANK + 1].copy(), rows[:, RANK + 1 :].copy()
            self.mesh = RefinedGrid.of(self.axes, self._cells.tolist(), boxes, scales, channel.rank)
            self.sources = own[:, -2:]
            cells = level_cells(own, own[:, RANK + 1 :])
            self.windows = windows_of(np.arange(len(own)), grown(cells, 0, 1))

    def _add_level(
        self, number: int, blocks: BlockTable, coarser: Sequence[LevelAxis]
    ) -> list[LevelAxis]:
        spans = [span for own in self.channel.allgather(blocks.spans) for span in own]
        with together(self.channel):
            fitted = [
                levels.fit_level(number, a, spans[a::3], self.axes[a], coarser[a].refinement)
                for a in range(3)
            ]
            along = itertools.cycle(zip(fitted, self.axes, strict=True))
            blocks.spans = [
                f.indexed(s, axis) for s, (f, axis) in zip(blocks.spans, along, strict=False)
            ]
        pairs = zip(fitted, self.axes, strict=True)
        periods = [f.refinement * axis.cells if axis.period else None for f, axis in pairs]
        counts = [period or 2 - axis.flat for period, axis in zip(periods, self.axes, strict=True)]
        reach = [Span.even(0.0, 1.0, count) for count in counts]
        self.grids.append(GridLayout(blocks, periods, self.channel, reach))
        return fitted

    def _check_nesting(self, place: int) -> None:
        """Raise if a block reaches over half a coarse cell outside the level before its own."""
        coarse, fine = (self.grids[n].block_map for n in (place - 1, place))
        is_long = np.array([not axis.flat for axis in self.axes])
        half, shift = self.scales[place - 1].ratio // 2, np.tile(self.scales[0].ratio * is_long, 2)
        room = self.scales[place - 1].on_lattice(grown(coarse.points[: coarse.block_count], 0, -1))
        room = (room + np.append(-half, half) + shift).clip(0, np.tile(self._cells, 2) + 2 * shift)
        own = self.scales[place].on_lattice(
            grown(fine.points[fine.numbers_on(self.channel.rank)], 0, -1)
        )
        index = BoxIndex(room, self._cells + 2 * shift[:3])
        for box in own[~covered(index, own + shift)][:1]:
            low, high = np.transpose([axis.bounds for axis in self.axes])
            first, last = low + box.reshape(2, 3) / self._cells * (high - low)
            raise InputError(
                f"{NOT_NESTED}: the block of level {self.numbers[place]} from {shown_point(first)} "
                f"to {shown_point(last)} reaches outside level {self.numbers[place - 1]}"
            )

    def _in_domain(self, place: int, cells: Boxes) -> tuple[Boxes, Any, Any]:
        """Return the parts of a level's boxes on the lattice, their rows, and their offsets."""
        turns = [
            (-n, 0, n) if axis.period else (0,)
            for n, axis in zip(self._cells, self.axes, strict=True)
        ]
        shifts = np.repeat([*itertools.product(*turns)], len(cells), axis=0)
        rows = np.arange(len(shifts)) % max(len(cells), 1)
        boxes = self.scales[place].on_lattice(cells)[rows] + np.tile(shifts, 2)
        boxes = common(boxes, np.array([[0, 0, 0, *self._cells]]))
        kept = (shapes(boxes) > 0).all(axis=1)
        return boxes[kept], rows[kept], shifts[kept] + self.scales[place].offset

    def _visible(self, place: int) -> Boxes:
        """Return a row for each box where this rank's part of a level counts.

        It has the box, the rank, the box's `scales` and its `sources`.
        """
        boxes, slots, offsets = self._in_domain(place, self.grids[place].mesh.own_boxes)
        rows = np.arange(len(boxes))
        finer = [self._in_domain(n, g.mesh.boxes)[0] for n, g in enumerate(self.grids) if n > place]
        if len(holes := np.vstack([boxes[:0], *finer])):
            boxes, rows, _ = uncovered(BoxIndex(holes, self._cells), boxes)
        ranks, places = (np.full(len(rows), each) for each in (self.channel.rank, place))
        ratios = np.tile(self.scales[place].ratio, (len(rows), 1))
        return np.column_stack([boxes, ranks, offsets[rows], ratios, places, slots[rows]])

    def fits(self, blocks: BlockTable) -> bool:
        return not blocks.error and blocks.form == self.form

    def bind(self, blocks: BlockTable) -> Values:
        pairs = zip(self.grids, self.numbers, strict=True)
        return RefinedValues(self, [grid.bind(blocks.on_level(number)) for grid, number in pairs])


class RefinedValues(Values):
    """The values of each level. A box of the lattice reads those of its source."""

    def __init__(self, layout: RefinedLayout, of_levels: Sequence[Values]) -> None:
        self._layout, self.of_levels = layout, of_levels
        storages = [values.fields.storage for values in of_levels]
        firsts, (places, slots) = offsets_of([*map(len, storages)]), layout.sources.T
        storage = np.concatenate(storages)[firsts[places] + slots]
        on_gpu = np.concatenate([own.fields.on_gpu for own in of_levels])[firsts[places] + slots]
        item_size = max(values.item_size for values in of_levels)
        super().__init__(StoredFields(storage, layout.windows, of_levels, on_gpu), item_size)

    def refresh(self) -> None:
        for values in self.of_levels:
            values.refresh()

    def check_overlap(self) -> None:
        for values in self.of_levels:
            values.check_overlap()

    def copy_size(self) -> int:
        return sum(values.copy_size() for values in self.of_levels)

    def copy(self) -> Values:
        return RefinedValues(self._layout, [values.copy() for values in self.of_levels])
