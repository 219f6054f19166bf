"""Poincaré sections: the crossings of each line, and its safety factor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.integrate.stops import Plane
from insitu_tune.advection.parallel.delivery import gather_columns
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.results import Result
from insitu_tune.core.collective import together

_Floats = NDArray[np.float64]
_Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Crossings:
    """A row for each crossing, sorted by id and then by number.

    Attributes:
        ids: Of the lines' seeds.
        numbers: Count from 1 along each line.
        positions: Exactly on the section. Other periodic axes are unwrapped.
        times: Since the seed; negative if backward.
        q: In cylindrical coordinates, the line's safety factor, or NaN; and else None.
        samples: The sampled scalars, by name.
    """

    ids: _Indices
    numbers: _Indices
    positions: _Floats
    times: _Floats
    q: _Floats | None = None
    samples: dict[str, _Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)


class PoincareSection:
    """The outcome of `poincare` on one rank.

    Attributes:
        local: The crossings of the lines whose id, modulo the ranks, is this rank.
        lines: Where and why those lines ended. One that made all its crossings is "stopped", and
            one that ran out of steps is "done". Its `counters` and so on are the section's too.
    """

    def __init__(self, local: Crossings, section: Plane, lines: Result) -> None:
        self.local, self.section, self.lines = local, section, lines
        self.channel, self.coordinates, self.axes = lines.channel, lines.coordinates, lines.axes
        self.counters, self.local_counters = lines.counters, lines.local_counters

    def gather(self) -> Crossings | None:
        """Return all crossings on rank 0, and None elsewhere. Collective."""
        own, has_q = self.local, self.local.q is not None
        columns: list[Any] = [own.ids, own.numbers, own.positions, own.times, *[own.q] * has_q]
        columns = gather_columns(self.channel, [*columns, *own.samples.values()], "crossings")
        with together(self.channel):
            order = np.argsort(columns[0], kind="stable")
            ids, numbers, positions, times, *others = (column[order] for column in columns)
        q, samples = others[0] if has_q else None, zip(own.samples, others[has_q:], strict=True)
        return (
            None
            if self.channel.rank
            else Crossings(ids, numbers, positions, times, q, dict(samples))
        )


class PoloidalAngles:
    """How far each line's direction has turned in the (R, Z) plane.

    Round a closed flux surface that is a whole turn, of any shape, and it needs no magnetic axis.
    """

    def __init__(self, lines: int) -> None:
        self.angles, self._directions = np.zeros(lines), np.full(lines, np.nan)

    def follow(self, rows: _Indices, paths: Paths) -> None:
        """Go on along a piece of each of these lines."""
        owners, chords = rows.repeat(paths.sizes), np.diff(paths.positions[:, ::2], axis=0)
        is_chord = (owners[1:] == owners[:-1]) & chords.any(axis=1)
        owners, (outward, upward) = owners[1:][is_chord], chords[is_chord].T
        # numpy's vector arctan2 may round otherwise at the end of an array, which the ranks cut.
        directions = np.fromiter(map(math.atan2, upward.tolist(), outward.tolist()), float)
        is_first = np.diff(owners, prepend=-1) != 0
        before = np.where(is_first, self._directions[owners], np.roll(directions, 1))
        turns = np.nan_to_num((directions - before + math.pi) % (2 * math.pi) - math.pi)
        self.angles += np.bincount(owners, turns, len(self.angles))
        is_last = np.roll(is_first, -1)
        self._directions[owners[is_last]] = directions[is_last]


def safety_factors(counts: _Indices, toroidal: _Floats, poloidal: _Floats) -> _Floats:
    """Return each line's toroidal turns for a poloidal one, or NaN if it has not made one.

    The angles are those at each line's crossings in turn. Their steps get the weighted Birkhoff
    average of Das et al. (2017), which on a flux surface converges far faster than the mean.
    """
    factors, first = np.full(len(counts), np.nan), 0
    weights: dict[int, Sequence[float]] = {}
    for line, count in enumerate(counts.tolist()):
        phi, theta = toroidal[first : first + count], poloidal[first : first + count]
        first += count
        if count > 1 and abs(theta[-1] - theta[0]) >= 2 * math.pi:
            if count not in weights:
                weights[count] = [
                    math.exp(-(count**2) / (n * (count - n))) for n in range(1, count)
                ]
            along, around = (math.fsum(weights[count] * np.diff(each)) for each in (phi, theta))
            factors[line] = abs(along / around) if around else math.nan
    return factors
