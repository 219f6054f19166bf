"""Set up one uniform or rectilinear grid, and keep its halo cells up to date."""

from collections.abc import Sequence

import numpy as np

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh.axes import Span
from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.box_sets import grown
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.halo import HaloExchange, find_halo
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.overlap import check_overlap
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK, RectilinearGrid
from insitu_tune.advection.mesh.storage import ITEM_SIZE, to_storage
from insitu_tune.advection.mesh.windows import windows_of
from insitu_tune.core.collective import Intracomm, together


class GridLayout(Layout):
    """The grid, every rank's boxes on it, and the plan of the halo exchange.

    Args:
        reach: Points along x, y and z that the grid has, whether or not a block does.

    Attributes:
        windows: The whole of each of this rank's blocks, and then of its halo blocks.
        halo: None if no rank has halo cells.
        has_conversions: Whether any rank has values that cannot be read in place.
    """

    kind = "rectilinear"
    mesh: RectilinearGrid

    def __init__(
        self,
        blocks: BlockTable,
        periods: Sequence[float | None],
        channel: Intracomm,
        reach: Sequence[Span] = (),
    ) -> None:
        super().__init__(periods, channel)
        self.form = blocks.form
        spans, converts = zip(
            *channel.allgather((blocks.spans, blocks.conversions != [])), strict=True
        )
        self.has_conversions = any(converts)
        with together(channel):
            compile_all()
            self.block_map = block_map = BlockMap(spans, periods, reach)
            self.axes = block_map.axes
            self.has_neighbours = block_map.block_count > 1 or any(periods)
            cells = grown(block_map.points[block_map.numbers_on(channel.rank)], 0, -1)
            halo = find_halo(block_map, channel.rank) if self.has_neighbours else cells[:0]
            own = np.full((len(cells) + len(halo), RANK + 1), channel.rank)
            own[:, :RANK] = np.vstack([cells, halo])
        boxes = np.vstack(channel.allgather(own))
        has_halo = len(boxes) > block_map.block_count
        self.halo = HaloExchange(block_map, halo, channel) if has_halo else None
        with together(channel):
            self.mesh = RectilinearGrid.of(block_map.axes, boxes, channel.rank)
            self.windows = windows_of(np.arange(len(own)), grown(own, 0, 1))

    def fits(self, blocks: BlockTable) -> bool:
        return not blocks.error and blocks.form == self.form

    def bind(self, blocks: BlockTable) -> Values:
        return _GridValues(self, blocks)


class _GridValues(Values):
    """The caller's arrays, in place, followed by the halo blocks."""

    def __init__(self, layout: GridLayout, blocks: BlockTable) -> None:
        self._layout, self._conversions = layout, blocks.conversions
        rows, on_gpu = blocks.components(layout.axes)
        storage, halo_values = to_storage(rows, layout.mesh.own_boxes[: len(rows), LOW:HIGH]), None
        self._first_halo, item_size = len(rows), int(storage[:, :, ITEM_SIZE].max(initial=4))
        if layout.halo:
            halo_values, halo_storage = layout.halo.allocate()
            storage = np.concatenate([storage, halo_storage])
        fields = StoredFields(storage, layout.windows, (blocks, halo_values), on_gpu)
        super().__init__(fields, item_size)

    def refresh(self) -> None:
        layout = self._layout
        if layout.has_conversions:
            with together(layout.channel):
                for conversion in self._conversions:
                    conversion.refresh()
        if layout.halo:
            layout.halo.fetch(self.fields, self.fields.storage[self._first_halo :])

    def check_overlap(self) -> None:
        if self._layout.has_neighbours:
            check_overlap(self._layout.block_map, self.fields, self._layout.channel)
