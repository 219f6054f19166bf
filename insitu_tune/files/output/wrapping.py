"""Move positions by whole periods into the domain's box."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import FtleGrid, Paths
from insitu_tune.files.output.parts import AnyResult, Part, advection_of

_Floats = NDArray[np.float64]
_Part = TypeVar("_Part", bound=Part)


@dataclass(frozen=True)
class PeriodicBox:
    """Where each axis starts, and its period: 0 if it is not to be wrapped."""

    low: _Floats
    periods: _Floats

    @classmethod
    def of(cls, result: AnyResult, wrap: bool) -> Self:
        low, periods = np.zeros((2, 3))
        moved = advection_of(result)
        for n, axis in enumerate(moved.axes if wrap else ()):
            if axis.period:
                low[n], periods[n] = axis.bounds[0], axis.period
            elif n == 1 and axis.flat and moved.coordinates == "cylindrical":
                periods[n] = math.tau
        return cls(low, periods)

    @property
    def wraps(self) -> bool:
        return bool(self.periods.any())

    def shifts(self, positions: _Floats) -> _Floats:
        """Return the whole periods by which each position is past the box."""
        shifts, axes = np.zeros_like(positions), self.periods > 0
        turns = np.floor((positions[..., axes] - self.low[axes]) / self.periods[axes])
        shifts[..., axes] = np.where(np.isfinite(turns), turns, 0) * self.periods[axes]
        return shifts

    def wrapped(self, part: _Part, break_paths: bool = False) -> _Part:
        """With `break_paths`, a path becomes several of one id, none of which crosses a face."""
        if not self.wraps:
            return part
        name = "flow_map" if isinstance(part, FtleGrid) else "positions"
        shifts = self.shifts(positions := getattr(part, name))
        changes: dict[str, Any] = {name: positions - shifts}
        if break_paths and isinstance(part, Paths):
            changes |= _broken(part, np.flatnonzero(np.diff(shifts, axis=0).any(axis=1)) + 1)
        return replace(part, **changes)

    def cut_at_faces(self, segments: _Floats) -> tuple[_Floats, NDArray[np.intp]]:
        """Wrap `(n, 2, 3)` segments. One that crosses a face ends there and starts anew opposite.

        Return the pieces, and the segment that each is from.
        """
        shifts = self.shifts(segments)
        crossing = np.flatnonzero((shifts[:, 0] != shifts[:, 1]).any(axis=1))
        pieces = segments - shifts[:, :1]
        entering = segments[crossing, ::-1] - shifts[crossing, 1:]
        pieces[crossing] = self._up_to_face(pieces[crossing])
        sources = np.concatenate([np.arange(len(segments)), crossing])
        return np.concatenate([pieces, self._up_to_face(entering)]), sources

    def _up_to_face(self, segments: _Floats) -> _Floats:
        start, end = segments[:, 0], segments[:, 1]
        inside = np.where(self.periods > 0, end.clip(self.low, self.low + self.periods), end)
        is_cut = (inside != end) & (end != start)
        shares = np.divide(inside - start, end - start, np.ones_like(end), where=is_cut)
        return np.stack([start, start + shares.min(axis=1, keepdims=True) * (end - start)], axis=1)


def _broken(paths: Paths, rows: NDArray[np.intp]) -> dict[str, Any]:
    """Return the arrays that change if a path of the same id and statuses starts at these rows."""
    offsets = np.union1d(paths.offsets, rows)
    owners = np.searchsorted(paths.offsets, offsets[:-1], "right") - 1
    arrays = {
        name: getattr(paths, name) for name in ("ids", "status_codes", "backward_status_codes")
    }
    return {"offsets": offsets} | {n: a[owners] for n, a in arrays.items() if a is not None}
