"""Streamlines and pathlines: the points of each particle, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import STATUS_NAMES

_Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Paths:
    """Whole paths, sorted by id. `paths[n]` is the n-th one's points, as an `(m, 3)` array.

    Attributes:
        ids: The ids of their seeds.
        offsets: Path `n` is rows `offsets[n]` up to `offsets[n + 1]` of `positions` and `times`.
        positions: Unwrapped on periodic axes.
        times: When the particle was at each point. Its seed is at 0, unless `Tracers` say when.
        status_codes: As for `Particles`, of each path's last point.
    """

    ids: _Indices
    offsets: _Indices
    positions: NDArray[np.float64]
    times: NDArray[np.float64]
    status_codes: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, n: int) -> NDArray[np.float64]:
        n = range(len(self))[n]
        return self.positions[self.offsets[n] : self.offsets[n + 1]]

    @property
    def sizes(self) -> _Indices:
        """The number of points of each."""
        return np.diff(self.offsets)

    @cached_property
    def status(self) -> NDArray[np.str_]:
        """Why each ended."""
        return np.array(STATUS_NAMES)[self.status_codes]

    def take(self, numbers: NDArray[Any]) -> Self:
        """Return the paths that have these numbers, in that order."""
        sizes = self.sizes[numbers]
        rows = runs(self.offsets[numbers], sizes)
        columns = self.positions[rows], self.times[rows], self.status_codes[numbers]
        return type(self)(self.ids[numbers], offsets_of(sizes), *columns)

    def reversed(self) -> Self:
        """Return the same paths, each from its end to its seed."""
        mirrors = np.repeat(self.offsets[:-1] + self.offsets[1:] - 1, self.sizes)
        rows = mirrors - np.arange(len(mirrors))
        return replace(self, positions=self.positions[rows], times=self.times[rows])

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """Join the paths of one id, given that each starts where the one before it ended."""
        ids = np.unique(np.concatenate([piece.ids for piece in pieces]))
        places = [np.searchsorted(ids, piece.ids) for piece in pieces]
        sizes = np.ones(len(ids), np.int64)
        for piece, place in zip(pieces, places, strict=True):
            sizes[place] += piece.sizes - 1
        offsets = offsets_of(sizes)
        positions, times = np.empty((offsets[-1], 3)), np.empty(offsets[-1])
        status, last = np.empty(len(ids), np.uint8), offsets[:-1].copy()
        for piece, place in zip(pieces, places, strict=True):
            rows = runs(last[place], piece.sizes)
            positions[rows], times[rows] = piece.positions, piece.times
            status[place] = piece.status_codes
            last[place] += piece.sizes - 1
        return cls(ids, offsets, positions, times, status)


def offsets_of(sizes: _Indices) -> _Indices:
    return np.concatenate([[0], np.cumsum(sizes)])


def runs(starts: _Indices, sizes: _Indices) -> _Indices:
    """Count `sizes[n]` numbers up from each `starts[n]`, one run after another."""
    numbers: _Indices = np.repeat(starts - offsets_of(sizes)[:-1], sizes)
    numbers += np.arange(len(numbers))
    return numbers
