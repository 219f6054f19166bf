"""Poincaré sections: the crossings of each line, and its safety factor."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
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
LEAST_TURNS = 8  # poloidal ones, for a safety factor
_LEAST_3D_Q, _MOST_MISMATCH = 2 / 3, 0.1  # the latter in radians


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
        found = Crossings(ids, numbers, positions, times, q, dict(samples))
        return None if self.channel.rank else found


class PoloidalAngles:
    """How far each line's direction has turned in the (R, Z) plane.

    The direction makes one turn round a closed flux surface of any shape, so no axis is needed.
    """

    def __init__(self, lines: int) -> None:
        self.angles, self._directions = np.zeros(lines), np.full(lines, np.nan)

    def follow(self, rows: _Indices, paths: Paths) -> None:
        """Go on along a piece of each of these lines."""
        owners, chords = rows.repeat(paths.sizes), np.diff(paths.positions[:, ::2], axis=0)
        is_chord = (owners[1:] == owners[:-1]) & chords.any(axis=1)
        owners, directions = owners[1:][is_chord], _directions(chords[is_chord])
        is_first = np.diff(owners, prepend=-1) != 0
        before = np.where(is_first, self._directions[owners], np.roll(directions, 1))
        turns = np.nan_to_num(_least_turns(directions - before))
        self.angles += np.bincount(owners, turns, len(self.angles))
        is_last = np.roll(is_first, -1)
        self._directions[owners[is_last]] = directions[is_last]


def safety_factors(
    counts: _Indices, positions: _Floats, angles: _Floats, is_axisymmetric: bool
) -> _Floats:
    """Return each line's toroidal turns for a poloidal one, or NaN.

    The positions and poloidal angles are those at each line's crossings in turn.
    """
    factors, first = np.full(len(counts), np.nan), 0
    for line, count in enumerate(counts.tolist()):
        points, theta = positions[first : first + count], angles[first : first + count]
        first += count
        if count > 2 and abs(theta[-1] - theta[0]) >= 2 * math.pi * LEAST_TURNS:
            rotation = _birkhoff_average(np.diff(theta))
            q = abs(_birkhoff_average(np.diff(points[:, 1])) / rotation) if rotation else math.nan
            if is_axisymmetric or (q >= _LEAST_3D_Q and _rotate_by(points, rotation)):
                factors[line] = q
    return factors


def _rotate_by(crossings: _Floats, rotation: float) -> bool:
    """Whether the crossings go round their curve by this angle each, but for whole turns.

    They do not if the line's direction follows the loops of a helical magnetic axis.
    """
    turns = np.diff(_directions(np.diff(crossings[:, ::2], axis=0)))
    return abs(_birkhoff_average(_least_turns(turns - rotation))) < _MOST_MISMATCH


def _birkhoff_average(values: _Floats) -> float:
    """The weighted Birkhoff average. On a torus it converges far faster than the mean."""
    weights = _bump(len(values) + 1)
    return math.fsum(weights * values) / math.fsum(weights)


@lru_cache(maxsize=4)
def _bump(count: int) -> _Floats:
    return np.array([math.exp(-(count**2) / (n * (count - n))) for n in range(1, count)])


def _directions(chords: _Floats) -> _Floats:
    # numpy's vector arctan2 may round otherwise at the end of an array, which the ranks cut.
    return np.fromiter(map(math.atan2, chords[:, 1].tolist(), chords[:, 0].tolist()), float)


def _least_turns(angles: _Floats) -> _Floats:
    return (angles + math.pi) % (2 * math.pi) - math.pi
