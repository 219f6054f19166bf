"""Halo cells, whose corners lie in several blocks, and the exchange that fills them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import on_host
from insitu_tune.advection.mesh.block_map import BlockExtent, BlockMap
from insitu_tune.core.boxes import Box, subtract
from insitu_tune.core.collective import Intracomm, together

_TAG = 1


class BlockWindow(NamedTuple):
    """A window of one rank's block."""

    rank: int
    block: int
    slices: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(range(s.start, s.stop, s.step)) for s in self.slices), 3)


class WindowFetcher:
    """Fetches the same windows again and again, with one message each way between neighbours."""

    def __init__(self, comm: Intracomm, wanted: Sequence[BlockWindow]) -> None:
        """Tell the holders what this rank wants. Collective."""
        self._comm = comm
        self._count = len(wanted)
        self._wanted: dict[int, dict[int, BlockWindow]] = defaultdict(dict)
        for place, window in enumerate(wanted):
            self._wanted[window.rank][place] = window
        orders = [list(self._wanted.get(rank, {}).values()) for rank in range(comm.size)]
        self._owed = {rank: order for rank, order in enumerate(comm.alltoall(orders)) if order}

    def fetch(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[np.float64]]:
        """Return the windows' present values, given this rank's components. Collective."""
        comm = self._comm
        values = [np.empty(0)] * self._count
        outgoing, incoming = {}, {}
        with together(comm):
            owed = [window for order in self._owed.values() for window in order]
            parts = iter(on_host([part[p.slices] for p in owed for part in blocks[p.block]]))
            for rank, order in self._owed.items():
                outgoing[rank], views = _buffer(order)
                for view in views:
                    for index in range(3):
                        view[..., index] = next(parts)
            for rank, windows in self._wanted.items():
                incoming[rank], views = _buffer(list(windows.values()))
                for place, view in zip(windows, views, strict=True):
                    values[place] = view
        requests = [comm.Irecv(buffer, rank, _TAG) for rank, buffer in incoming.items()]
        requests += [comm.Isend(buffer, rank, _TAG) for rank, buffer in outgoing.items()]
        for request in requests:
            request.Wait()
        return values


def _buffer(
    windows: Sequence[BlockWindow],
) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
    """Return one message's memory, and a view of it for each window."""
    shapes = [window.shape for window in windows]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    buffer = np.empty(ends[-1])
    parts = np.split(buffer, ends[:-1])
    return buffer, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


class HaloBlocks:
    """Boxes of cells on this rank, filled by halo exchange from the blocks that hold their points.

    Attributes:
        cells: Each box's cells.
        fields: Each box's components; NaN where no block holds the point.
    """

    def __init__(self, boxes: Iterable[tuple[Box, list[BlockExtent]]], comm: Intracomm) -> None:
        """Plan the exchange, given each box and the blocks round it. Collective."""
        self.cells: list[Box] = []
        self.fields: list[list[NDArray[np.float64]]] = []
        self._targets: list[NDArray[np.float64]] = []
        wanted = []
        with together(comm):
            for cells, around in boxes:
                points = cells.grown(0, 1)
                velocity = np.full((*points.shape, 3), np.nan)
                self.cells.append(cells)
                self.fields.append(list(np.moveaxis(velocity, 3, 0)))
                for part, source in _sources(points, around):
                    wanted.append(
                        BlockWindow(source.rank, source.block, part.within(source.points))
                    )
                    self._targets.append(velocity[part.within(points)])
        self._fetcher = WindowFetcher(comm, wanted)

    def refill(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> None:
        """Copy in the blocks' present values. Collective."""
        for target, values in zip(self._targets, self._fetcher.fetch(blocks), strict=True):
            target[...] = values


def find_halo(block_map: BlockMap, rank: int) -> Iterator[tuple[Box, list[BlockExtent]]]:
    """Yield a rank's halo, for `HaloBlocks`. A cell goes to a rank with its lowest corner."""
    for number in block_map.numbers_on(rank):
        own = block_map.extent(number).points
        around = list(block_map.around(own.grown(0, 1)).values())
        for cells in _halo_cells(own, [extent.points for extent in around], block_map.cells):
            yield cells, around


def _halo_cells(own: Box, held: list[Box], grid: Box) -> list[Box]:
    """Return the cells with their lowest corner in `own` that only several blocks complete."""
    # The cells that start at these points have the same indices as the points.
    candidates = own.common(grid)
    if candidates.empty:
        return []
    shell = subtract([candidates], [own.grown(0, -1)])
    halo = []
    for cells in subtract(shell, (points.grown(0, -1) for points in held)):
        missing = subtract([cells.grown(0, 1)], held)
        halo += subtract([cells], (points.grown(1, 0) for points in missing))
    return halo


def _sources(points: Box, around: list[BlockExtent]) -> list[tuple[Box, BlockExtent]]:
    """Share out `points` among the blocks that hold them."""
    sources = []
    rest = [points]
    for extent in around:
        sources += [(box.common(extent.points), extent) for box in rest if box.meets(extent.points)]
        rest = subtract(rest, [extent.points])
    return sources
