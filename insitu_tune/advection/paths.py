"""Streamlines and pathlines: the points of each particle, in order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import status_names
from insitu_tune.core.runs import offsets_of, runs

_Indices = NDArray[np.int64]
_POINTS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Paths:
    """Whole paths, sorted by id. `paths[n]` is the n-th one's points, as an `(m, 3)` array.

    Attributes:
        ids: The ids of their seeds.
        offsets: Path `n` is rows `offsets[n]` up to `offsets[n + 1]` of `positions` and `times`.
        positions: Unwrapped on periodic axes.
        times: When the particle was at each point. Its seed is at 0, unless `Tracers` say when.
        status_codes: Why each path ended, as for `Particles`.
        backward_status_codes: Why its backward half ended, if it runs in both directions.
        samples: The sampled scalars at each point, by name.
    """

    ids: _Indices
    offsets: _Indices
    positions: NDArray[np.float64]
    times: NDArray[np.float64]
    status_codes: NDArray[np.uint8]
    backward_status_codes: NDArray[np.uint8] | None = None
    samples: dict[str, NDArray[np.float64]] = field(default_factory=dict)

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
        return status_names(self.status_codes)

    @cached_property
    def backward_status(self) -> NDArray[np.str_] | None:
        codes = self.backward_status_codes
        return None if codes is None else status_names(codes)

    def take(self, numbers: NDArray[Any]) -> Self:
        """Return the paths that have these numbers, in that order."""
        sizes = self.sizes[numbers]
        rows = runs(self.offsets[numbers], sizes)
        columns = self.positions[rows], self.times[rows], self.status_codes[numbers]
        backward = None if (codes := self.backward_status_codes) is None else codes[numbers]
        samples = {name: values[rows] for name, values in self.samples.items()}
        return type(self)(self.ids[numbers], offsets_of(sizes), *columns, backward, samples)


def spliced(backward: Paths, forward: Paths) -> Paths:
    """Join the two halves of each path at its seed. Both have the same ids."""
    offsets = offsets_of(backward.sizes + forward.sizes - 1)
    positions, times = np.empty((offsets[-1], 3)), np.empty(offsets[-1])
    samples = {name: np.empty(offsets[-1]) for name in forward.samples}
    for half, way in ((backward, -1), (forward, 1)):
        shift = offsets[:-1] + backward.sizes - 1 - way * half.offsets[:-1]
        for first in range(0, len(half.times), _POINTS_AT_ONCE):
            own = np.arange(first, min(first + _POINTS_AT_ONCE, len(half.times)))
            rows = shift[np.searchsorted(half.offsets, own, "right") - 1] + way * own
            positions[rows], times[rows] = half.positions[own], half.times[own]
            for name, values in samples.items():
                values[rows] = half.samples[name][own]
    return Paths(
        forward.ids, offsets, positions, times, forward.status_codes, backward.status_codes, samples
    )
