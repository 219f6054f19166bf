"""Choose the kind of mesh that all the ranks' blocks form, and set it up."""

import weakref
from collections.abc import Callable, Sequence
from zlib import crc32

from insitu_tune.advection.backend.jit import EntryPoint, compile_all
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.cell_layout import CellLayout
from insitu_tune.advection.mesh.cells.geometry import NEEDED
from insitu_tune.advection.mesh.grid_layout import GridLayout
from insitu_tune.advection.mesh.layout import Layout
from insitu_tune.advection.mesh.rectilinear import placer
from insitu_tune.advection.mesh.refined import RefinedGrid
from insitu_tune.advection.mesh.refined_layout import RefinedLayout
from insitu_tune.core.collective import Intracomm, differ, extremes, together, total
from insitu_tune.core.communicators import attached
from insitu_tune.core.errors import InputError


class _LastCells:
    """A communicator's latest `CellLayout`, for as long as something else keeps it."""

    def __init__(self, _comm: Intracomm) -> None:
        self.layout: Callable[[], CellLayout | None] = lambda: None


def layout_of(blocks: BlockTable, periods: Sequence[float | None], channel: Intracomm) -> Layout:
    """Set up the kind of mesh that suits every rank's blocks. Collective."""
    period, has_plain, has_cells, lowest, highest = extremes(
        channel,
        crc32(repr(periods).encode()),
        1 if blocks.has_plain_blocks else None,
        1 if blocks.has_cell_blocks else None,
        min(blocks.levels, default=None),
        max(blocks.levels, default=None),
    )
    if differ(period):
        raise InputError("period differs between ranks")
    if has_plain and has_cells:
        raise InputError(
            "uniform or rectilinear blocks cannot be mixed with curvilinear or unstructured ones; "
            "give them all with their points"
        )
    if has_cells:
        return _cell_layout(blocks, periods, channel)
    if lowest and highest and lowest[0] != highest[1]:
        _compile_on_root(channel, [placer(RefinedGrid)])
        return RefinedLayout(blocks, periods, channel)
    try:
        grid = GridLayout(blocks, periods, channel)
        if has_plain or not grid.block_map.has_wide_gap():
            return grid
    except InputError:  # on every rank
        if has_plain or not lowest:
            raise
    return _cell_layout(blocks, periods, channel)  # straight blocks that are not one grid


def _cell_layout(
    blocks: BlockTable, periods: Sequence[float | None], channel: Intracomm
) -> CellLayout:
    last = attached(channel, _LastCells)
    with together(channel):
        layout = last.layout()
        fits = layout is not None and layout.periods == periods and layout.fits(blocks)
    if total(channel, not fits) or layout is None:
        _compile_on_root(channel, NEEDED)
        last.layout = weakref.ref(layout := CellLayout(blocks, periods, channel))
    return layout


def _compile_on_root(channel: Intracomm, entry_points: Sequence[EntryPoint]) -> None:
    """Compile on rank 0, so that the others find the code in the cache. Collective."""
    with together(channel):
        if channel.rank == 0:
            compile_all(True, entry_points)
