"""Where particles start, and which rank knows of each."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from insitu_tune.advection import particles
from insitu_tune.advection import seed_patterns as patterns
from insitu_tune.advection.mesh.coordinates import CARTESIAN
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import NOWHERE, owners
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.records import PAGE
from insitu_tune.advection.seed_patterns import Indices, Pattern, Points
from insitu_tune.core.checks import as_count, as_floats
from insitu_tune.core.collective import (
    check_agreed,
    differ,
    extremes,
    together,
    total,
    total_before,
)
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.core.notices import note_once

REGION_WIDTH = 0.2  # of the domain, along each axis
_COUNT = "the number of particles"


@dataclass(frozen=True, eq=False)
class Seeds:
    """One rank's own seeds.

    The generators are collective. Each makes the same set for any ranks and any cut,
    and leaves on a rank the seeds that lie in its blocks.
    """

    positions: Any
    ids: Any = None

    @classmethod
    def local(cls, positions: ArrayLike, ids: ArrayLike | None = None) -> Self:
        """Take this rank's seeds, which may lie anywhere. Default ids count up by rank."""
        return cls(positions, ids)

    @classmethod
    def whole(cls, domain: Domain, count: int, *, seed: int = 0) -> Self:
        """Scatter `count` seeds at random over the domain's box."""
        return cls.region(domain, count, *domain.bounds, seed=seed)

    @classmethod
    def region(
        cls,
        domain: Domain,
        count: int,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        *,
        seed: int = 0,
    ) -> Self:
        """Scatter `count` seeds at random over a box. Default: the middle fifth of each axis."""
        with together(domain.channel):
            box = corners(domain, low, high, REGION_WIDTH)
            pattern = patterns.Random(*box, as_count(count, _COUNT), as_count(seed, "seed"))
        return cls._generate(domain, pattern)

    @classmethod
    def line(cls, domain: Domain, count: int, start: ArrayLike, end: ArrayLike) -> Self:
        """Space `count` seeds evenly from `start` to `end`."""
        with together(domain.channel):
            ends = _point(start, domain), _point(end, domain)
            pattern = patterns.Line(*ends, as_count(count, _COUNT))
        return cls._generate(domain, pattern)

    @classmethod
    def lattice(
        cls,
        domain: Domain,
        shape: Sequence[int],
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> Self:
        """Put `shape` seeds on a regular grid over a box. Default: the domain's box."""
        with together(domain.channel):
            pattern = patterns.Lattice(
                *corners(domain, low, high, 1.0), lattice_shape(shape, domain)
            )
        return cls._generate(domain, pattern)

    def imbalance(self, domain: Domain) -> float | None:
        """Return the fullest rank's seeds over the mean, for a `Workload`. Collective."""
        return imbalance_of(domain.channel.allgather(len(self.positions)))

    @classmethod
    def _generate(cls, domain: Domain, pattern: Pattern) -> Self:
        arguments = b"".join(np.asarray(value).tobytes() for value in vars(pattern).values())
        check_agreed(domain.channel, "a seed generator's arguments", crc32(arguments))
        particles.check_particles_fit(domain.comm, int(pattern.sizes.sum()))
        with together(domain.channel):
            ids, positions = _own_part(pattern, domain)
        return cls(positions, ids)


AnySeeds = ArrayLike | Seeds | Particles | None  # as `advect` takes them


def imbalance_of(counts: Sequence[int]) -> float | None:
    return max(counts) * len(counts) / sum(counts) if any(counts) else None


def local_seeds(seeds: AnySeeds, domain: Domain) -> LocalSeeds:
    """Check the seeds of all ranks against each other, and return this rank's. Collective."""
    comm = domain.channel
    own = isinstance(seeds, Seeds | Particles)
    with together(comm):
        if isinstance(seeds, Seeds | Particles):
            positions = checked_positions(seeds.positions, domain)
            ids = None if seeds.ids is None else checked_ids(seeds.ids, len(positions))
        else:
            positions, ids = checked_positions([] if seeds is None else seeds, domain), None
    array = not own and seeds is not None
    any_own, any_array, other_arrays, root_array, with_ids, contents, held = extremes(
        comm,
        1 if own else None,
        1 if array else None,
        array if comm.rank else None,
        array if comm.rank == 0 else None,
        ids is not None if len(positions) else None,
        crc32(positions.data, len(positions)) if array and comm.size > 1 else None,
        len(positions),
    )
    if held and held[1] > PAGE:  # fewer are not worth a reduction
        count = total(comm, len(positions)) if any_own else held[1]
        particles.check_particles_fit(domain.comm, count, particles.BYTES_A_PARTICLE)
    if any_own:
        if any_array:
            raise InputError("some ranks passed their own Seeds and others an array of all seeds")
        if differ(with_ids):
            raise InputError("some ranks gave their seeds ids and others did not")
        return LocalSeeds(positions, ids, first_id=total_before(comm, len(positions)))
    if root_array == (0, 0):
        raise InputError("rank 0 passed no seeds")
    if differ(other_arrays) or differ(contents):
        raise InputError(
            "the seed arrays differ between ranks: pass the same array on all, "
            "None on all but rank 0, or each rank's own as Seeds.local(...)"
        )
    return LocalSeeds(positions, replicated=other_arrays == (1, 1))


def checked_positions(values: Any, domain: Domain) -> Points:
    try:
        positions = np.ascontiguousarray(as_floats(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"seeds must be an (n, 3) array of numbers: {error}") from error
    if len(positions) == 0:
        return np.empty((0, 3))
    plane = domain.axes[2].plane
    if positions.shape[1:] == (2,) and plane is not None:
        positions = np.column_stack([positions, np.full(len(positions), plane)])
    elif positions.shape[1:] == (2,) and domain.chart.is_axisymmetric:  # as R and Z
        positions = np.insert(
            positions, domain.chart.angle, domain.bounds[0][domain.chart.angle], 1
        )
    if domain.coordinates == "geographic" and plane is None and positions.shape[1:] in ((2,), (3,)):
        positions = _below_surface(positions, domain)
    if positions.shape[1:] != (3,):
        hint = ": this field needs x, y and z. In a seed file, choose all three with --columns"
        raise InputError(
            f"seeds must be an (n, 3) array, not of shape {positions.shape}"
            + hint * (positions.shape[1:] == (2,))
        )
    return domain.chart.in_range(positions, domain.axes)


def _below_surface(positions: Points, domain: Domain) -> Points:
    """An ocean's top level is a little below z = 0. Seeds above it, or with no z, start on it."""
    low, high = (axis := domain.axes[2]).bounds
    widths = np.diff(axis.coords)
    top, thickness = (low, widths[0]) if low >= 0 else (high, widths[-1])
    if low < 0 < high or abs(top) > thickness:
        return positions
    z = positions[:, 2] if positions.shape[1] == 3 else np.zeros(len(positions))
    is_above = (z * top >= 0) & (np.abs(z) < abs(top))
    if (is_above.any() or positions.shape[1] == 2) and domain.channel.rank == 0:
        note_once(f"seeds at the surface, or with no z, start on the nearest level, z = {top:g}")
    return np.column_stack([positions[:, :2], np.where(is_above, top, z)])


def checked_ids(values: Any, count: int) -> Indices:
    if np.ma.is_masked(values):
        raise InputError("ids must be integers, one a seed, but some are masked")
    ids = np.asarray(values)
    if ids.shape != (count,) or (count and ids.dtype.kind not in "iu"):
        raise InputError(f"ids must be {count} integers, one a seed; got {ids.dtype} {ids.shape}")
    return np.ascontiguousarray(ids, dtype=np.int64)


def _point(values: ArrayLike, domain: Domain) -> Points:
    with suppress(InputError):
        points = checked_positions([values], domain)
        if len(points) == 1 and np.isfinite(points).all() and not np.ma.is_masked(values):
            return points.ravel()
    raise InputError(
        f"a corner or an end of the seeds must be a finite point (x, y, z), not {values!r}"
    )


def corners(
    domain: Domain, low: ArrayLike | None, high: ArrayLike | None, width: float
) -> tuple[Points, Points]:
    """Return the box from `low` to `high`, by default the middle `width` of the domain's."""
    start, end = domain.bounds
    margin = (end - start) * (1 - width) / 2
    first = start + margin if low is None else _point(low, domain)
    last = end - margin if high is None else _point(high, domain)
    if domain.chart.system != CARTESIAN:  # the box runs eastward, as from 170 to -170
        angle, turn = domain.chart.angle, domain.chart.turn
        if domain.axes[angle].period and last[angle] < first[angle]:
            last = last + (np.arange(3) == angle) * turn
    return np.minimum(first, last), np.maximum(first, last)


def lattice_counts(shape: Any) -> list[int]:
    """Check a lattice's shape as far as can be done without a domain."""
    if np.asarray(shape, object).shape not in ((2,), (3,)):
        raise InputError(f"a lattice's shape must have a count for each axis, not {shape!r}")
    counts = [as_count(n, "a lattice's size", 1) for n in shape]
    as_count(math.prod(counts), "the lattice")
    return counts


def lattice_shape(shape: Sequence[int], domain: Domain) -> Indices:
    """Return three counts. If two are given, they leave out the field's flat axis, or else z."""
    if len(counts := lattice_counts(shape)) == 2:
        counts.insert(max((a for a in range(3) if domain.axes[a].flat), default=2), 1)
    return np.array(counts, np.int64)


def _own_part(pattern: Pattern, domain: Domain) -> tuple[Indices, Points]:
    """Make the groups near this rank's blocks, and keep the seeds that are its own."""
    rank, mesh = domain.channel.rank, domain.mesh
    # Seeds outside the domain must come back too, so each group has one rank that keeps them.
    middles, _ = mesh.place((pattern.low + pattern.high) / 2)
    keeper = owners(mesh, middles).clip(min=0) == rank
    groups = np.flatnonzero(keeper | mesh.may_hold(pattern.low, pattern.high))
    sizes = pattern.sizes[groups]
    ends = sizes.cumsum()
    count = int(sizes.sum())
    check_fits(count * particles.BYTES_A_SEED, f"{count:,} seeds")
    ids, positions, kept = np.empty(count, np.int64), np.empty((count, 3)), 0
    for first in range(0, count, PAGE):
        serial = np.arange(first, min(first + PAGE, count))
        place = np.searchsorted(ends, serial, side="right")
        new_ids, points = pattern.make(groups[place], serial - (ends[place] - sizes[place]))
        owner = owners(mesh, mesh.place(points)[0])
        keep = np.flatnonzero((owner == rank) | ((owner == NOWHERE) & keeper[groups[place]]))
        ids[kept : kept + len(keep)] = new_ids[keep]
        positions[kept : kept + len(keep)] = points[keep]
        kept += len(keep)
    return ids[:kept], positions[:kept]
