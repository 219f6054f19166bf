"""Thin blocks for the cells whose corners belong to several blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block_map import Atlas, Holding
from insitu_tune.advection.mesh.halo_exchange import Patch, PatchFetcher
from insitu_tune.core.boxes import Box, subtract
from insitu_tune.core.collective import together

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Copies:
    """Boxes of this rank that are filled from whichever blocks hold their points.

    Attributes:
        cells: Each box's cells.
        fields: Each box's components; NaN where no block holds the point.
    """

    def __init__(self, boxes: Iterable[tuple[Box, list[Holding]]], comm: Intracomm) -> None:
        """Order the points of some boxes of cells from the blocks round each. Collective."""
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
                    wanted.append(Patch(source.rank, source.block, part.within(source.points)))
                    self._targets.append(velocity[part.within(points)])
        self._fetcher = PatchFetcher(comm, wanted)

    def refill(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> None:
        """Copy in the blocks' present values. Collective."""
        for target, values in zip(self._targets, self._fetcher.fetch(blocks), strict=True):
            target[...] = values


def find_seams(atlas: Atlas, rank: int) -> Iterator[tuple[Box, list[Holding]]]:
    """Yield a rank's seams, for `Copies`. A cell goes to a rank that holds its lowest corner."""
    for number in atlas.numbers_on(rank):
        own = atlas.holding(number).points
        around = list(atlas.around(own.grown(0, 1)).values())
        for cells in _seam_cells(own, [holding.points for holding in around], atlas.cells):
            yield cells, around


def _seam_cells(own: Box, held: list[Box], grid: Box) -> list[Box]:
    """Of the cells whose lowest corner is in `own`, those that only several blocks complete."""
    # The cells that start at these points have the same indices as the points.
    candidates = own.common(grid)
    if candidates.empty:
        return []
    shell = subtract([candidates], [own.grown(0, -1)])
    seams = []
    for cells in subtract(shell, (points.grown(0, -1) for points in held)):
        missing = subtract([cells.grown(0, 1)], held)
        seams += subtract([cells], (points.grown(1, 0) for points in missing))
    return seams


def _sources(points: Box, around: list[Holding]) -> list[tuple[Box, Holding]]:
    """Share out `points` among the blocks that hold them."""
    sources = []
    rest = [points]
    for holding in around:
        sources += [
            (box.common(holding.points), holding) for box in rest if box.meets(holding.points)
        ]
        rest = subtract(rest, [holding.points])
    return sources
