"""Sets of seeds that can be made a small group at a time, so a rank need not make them all."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Indices = NDArray[np.int64]

_SEEDS_PER_GROUP = 64
_MOST_GROUPS = 32_768


class Pattern(Protocol):
    """Seeds in groups. Group `g` has `sizes[g]` of them, between `low[g]` and `high[g]`."""

    sizes: Indices
    low: Points
    high: Points

    def make(self, group: Indices, nth: Indices) -> tuple[Indices, Points]:
        """Return the id and the position of the `nth[i]` seed of each `group[i]`."""


class Random:
    """Stratified random seeds in a box: each of its equal tiles gets an equal share."""

    def __init__(self, low: Points, high: Points, count: int, seed: int) -> None:
        thick = high > low
        across = int(_group_count(count) ** (1 / max(thick.sum(), 1)))
        tiles = np.where(thick, across, 1)
        corner = _grid_indices(tiles)
        self.low = _between(low, high, corner / tiles)
        self.high = _between(low, high, (corner + 1) / tiles)
        self._first, self.sizes = _shares(count, len(corner))
        self._salt = _scramble(np.array([seed], np.uint64))

    def make(self, group: Indices, nth: Indices) -> tuple[Indices, Points]:
        ids = self._first[group] + nth
        counters = (3 * ids[:, None] + np.arange(3)).astype(np.uint64) + self._salt
        fractions = (_scramble(counters) >> np.uint64(11)) * 2.0**-53
        return ids, _between(self.low[group], self.high[group], fractions)


class Line:
    """Evenly spaced seeds from one point to another, both included."""

    def __init__(self, start: Points, end: Points, count: int) -> None:
        self._start, self._end, self._gaps = start, end, max(count - 1, 1)
        self._first, self.sizes = _shares(count, _group_count(count))
        ends = self._at(self._first), self._at(self._first + self.sizes - 1)
        self.low, self.high = np.minimum(*ends), np.maximum(*ends)

    def make(self, group: Indices, nth: Indices) -> tuple[Indices, Points]:
        ids = self._first[group] + nth
        return ids, self._at(ids)

    def _at(self, ids: Indices) -> Points:
        return _between(self._start, self._end, ids[:, None] / self._gaps)


class Lattice:
    """Seeds at the points of a regular grid, numbered with z fastest."""

    def __init__(self, low: Points, high: Points, shape: Indices) -> None:
        self._low, self._high, self._shape = low, high, shape
        self._tile = np.ones(3, np.int64)
        while np.ceil(shape / self._tile).prod() > _group_count(int(shape.prod())):
            self._tile = np.minimum(2 * self._tile, shape)
        self._first = _grid_indices(-(-shape // self._tile)) * self._tile
        self._extent = np.minimum(self._tile, shape - self._first)
        self.sizes = self._extent.prod(axis=1)
        self.low, self.high = self._at(self._first), self._at(self._first + self._extent - 1)

    def make(self, group: Indices, nth: Indices) -> tuple[Indices, Points]:
        rest, k = np.divmod(nth, self._extent[group, 2])
        i, j = np.divmod(rest, self._extent[group, 1])
        indices = self._first[group] + np.stack([i, j, k], axis=1)
        ids: Indices = np.ravel_multi_index(tuple(indices.T), tuple(self._shape))
        return ids, self._at(indices)

    def _at(self, indices: Indices) -> Points:
        fractions = np.where(self._shape > 1, indices / np.maximum(self._shape - 1, 1), 0.5)
        return _between(self._low, self._high, fractions)


def _group_count(seeds: int) -> int:
    return min(max(seeds // _SEEDS_PER_GROUP, 1), _MOST_GROUPS)


def _shares(count: int, groups: int) -> tuple[Indices, Indices]:
    """Return each group's first id and size. The larger groups are spread among the rest."""
    size, spare = divmod(count, groups)
    numbers = np.arange(groups + 1)
    edges = numbers * size + numbers * spare // groups
    return edges[:-1], np.diff(edges)


def _grid_indices(shape: Indices) -> Indices:
    return np.indices(tuple(shape)).reshape(3, -1).T


def _between(start: Points, end: Points, fractions: Points) -> Points:
    return np.where(fractions == 1, end, start + fractions * (end - start))


def _scramble(counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Unlike numpy's generators, it gives any elements of its stream directly."""
    bits: NDArray[np.uint64] = (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
