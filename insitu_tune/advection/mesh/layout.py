"""All of a domain that follows from where its blocks lie. It holds no values and no addresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.box_sets import grown
from insitu_tune.advection.mesh.halo import HaloExchange, find_halo
from insitu_tune.advection.mesh.rectilinear import RANK, RectilinearGrid
from insitu_tune.advection.mesh.windows import windows_of
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError


class Layout:
    """The grid, every rank's boxes on it, and the plan of the halo exchange.

    Making one is collective. It then serves any blocks that it `fits` on every rank.

    Attributes:
        windows: The whole of each of this rank's blocks, and then of its halo blocks.
        halo: None if no rank has halo cells.
        has_conversions: Whether any rank has values that cannot be read in place.
        balance_history: What `balance` remembers of earlier calls.
    """

    def __init__(
        self, blocks: BlockTable, periods: Sequence[float | None], channel: Intracomm
    ) -> None:
        self._own = blocks.spans, bool(blocks.conversions)
        self.balance_history: dict[object, Any] = {}
        all_periods, spans, converts = zip(*channel.allgather((periods, *self._own)), strict=True)
        self.has_conversions = any(converts)
        with together(channel):
            compile_all()
            if any(theirs != periods for theirs in all_periods):
                raise InputError("period differs between ranks")
            self.block_map = block_map = BlockMap(spans, periods)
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
        """Whether this rank's blocks have the same points as before, in the same order."""
        return not blocks.error and (blocks.spans, bool(blocks.conversions)) == self._own
