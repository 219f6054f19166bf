"""Share a lattice out among the ranks, with the neighbours that differences need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.runs import runs

_Indices = NDArray[np.int64]


class _Uses(NamedTuple):
    """Along one axis, where each point is wanted: rows `starts[i]` up to `starts[i + 1]`."""

    starts: _Indices
    tile: _Indices
    place: _Indices
    periods: _Indices


class Tiling:
    """Tile `n` is rank n's. Tiles share their faces, as VTK's pieces do, and have a halo of one.

    Args:
        wraps: For each axis, whether its last point is its first one's periodic image.
    """

    def __init__(self, shape: Sequence[int], wraps: Sequence[bool], ranks: int) -> None:
        self.counts = tile_counts(shape, ranks)
        self._edges = [
            np.arange(count + 1) * (points - 1) // count
            for points, count in zip(shape, self.counts, strict=True)
        ]
        self._uses = [_uses(edges, wrap) for edges, wrap in zip(self._edges, wraps, strict=True)]
        self.shape = tuple(shape)
        self.halo = tuple(int(points > 1) for points in shape)

    def points(self, rank: int) -> Box | None:
        """The points of a rank's tile, without the halo. A small lattice leaves ranks over."""
        if rank >= math.prod(self.counts):
            return None
        tile = np.unravel_index(rank, self.counts)
        ends = [(int(e[n]), int(e[n + 1]) + 1) for e, n in zip(self._edges, tile, strict=True)]
        return Box(*zip(*ends, strict=True))

    def uses(self, ids: _Indices) -> tuple[_Indices, _Indices, _Indices, _Indices]:
        """Say where the points with these ids are wanted.

        Returns:
            For each use: its row of `ids`, the rank, the indices in that rank's tile with its
            halo, and the periods to add along each axis.
        """
        indices = np.unravel_index(ids, self.shape)
        rows, entries = np.arange(len(ids)), list[_Indices]()
        for index, (starts, *_) in zip(indices, self._uses, strict=True):
            sizes = np.diff(starts)[index[rows]]
            entries = [*(np.repeat(e, sizes) for e in entries), runs(starts[index[rows]], sizes)]
            rows = np.repeat(rows, sizes)
        tiles, places, periods = (
            np.stack([uses[column][e] for uses, e in zip(self._uses, entries, strict=True)], 1)
            for column in (1, 2, 3)
        )
        return rows, np.ravel_multi_index(tuple(tiles.T), self.counts), places, periods


def tile_counts(shape: Sequence[int], ranks: int) -> list[int]:
    """Deal the prime factors of `ranks`, largest first, to the axis with the longest tiles."""
    cells = [max(points - 1, 1) for points in shape]
    factors, rest = [], ranks
    for factor in range(2, ranks + 1):
        while rest % factor == 0:
            factors.append(factor)
            rest //= factor
    counts = [1, 1, 1]
    for factor in reversed(factors):
        axis = max(range(3), key=lambda a: cells[a] / counts[a])
        counts[axis] = min(counts[axis] * factor, cells[axis])
    return counts


def _uses(edges: _Indices, wraps: bool) -> _Uses:
    last = int(edges[-1])
    halo = int(last > 0)
    sizes = np.diff(edges) + 1 + 2 * halo
    wanted = runs(edges[:-1] - halo, sizes)
    tile, place = np.repeat(np.arange(len(sizes)), sizes), runs(np.zeros_like(sizes), sizes)
    periods = (wanted > last).astype(np.int64) - (wanted < 0)
    sources = wanted - periods * last
    kept = np.flatnonzero(wraps | (periods == 0))
    kept = kept[np.argsort(sources[kept], kind="stable")]
    starts = np.searchsorted(sources[kept], np.arange(last + 2))
    return _Uses(starts, tile[kept], place[kept], periods[kept])
