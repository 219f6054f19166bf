"""Thin blocks for the cells whose corners belong to several blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.atlas import Atlas, Holding
from insitu_tune.advection.boxes import Box, subtract
from insitu_tune.advection.patches import Patch, PatchFetcher
from insitu_tune.core.collective import together

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Seams:
    """This rank's seams. A seam cell goes to a rank that holds its lowest corner.

    Attributes:
        cells: Each seam's cells.
        velocities: Each seam's values, indexed `[i, j, k, component]`.
    """

    def __init__(self, atlas: Atlas, comm: Intracomm) -> None:
        """Find the seams, and who holds their points. Collective."""
        self.cells: list[Box] = []
        self.velocities: list[NDArray[np.float64]] = []
        self._targets: list[NDArray[np.float64]] = []
        wanted = []
        with together(comm):
            for number in atlas.numbers_on(comm.rank):
                own = atlas.holding(number).points
                around = list(atlas.around(own.grown(0, 1)).values())
                for cells in _seam_cells(own, [holding.points for holding in around], atlas.cells):
                    points = cells.grown(0, 1)
                    velocity = np.zeros((*points.shape, 3))
                    self.cells.append(cells)
                    self.velocities.append(velocity)
                    for part, source in _sources(points, around):
                        wanted.append(Patch(source.rank, source.block, part.within(source.points)))
                        self._targets.append(velocity[part.within(points)])
        self._fetcher = PatchFetcher(comm, wanted)

    def refill(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> None:
        """Copy in the blocks' present values. Collective."""
        for target, values in zip(self._targets, self._fetcher.fetch(blocks), strict=True):
            target[...] = values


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
