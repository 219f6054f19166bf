"""The finite-time Lyapunov exponent, on a lattice of seeds."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection.analysis.tiling import Tiling
from insitu_tune.advection.mesh.axes import AXES
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.coordinates import CARTESIAN
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.parallel.delivery import Parcel, deliver, gather_columns
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.records import (
    DONE,
    OUTSIDE,
    ROUND_RECORDS,
    STALLED,
    Records,
    status_names,
)
from insitu_tune.advection.results import Result
from insitu_tune.advection.seeds import Seeds, corners, lattice_shape
from insitu_tune.core.boxes import Box
from insitu_tune.core.collective import together, total
from insitu_tune.core.errors import InputError

_Floats = NDArray[np.float64]
_POINTS_AT_ONCE = 1 << 16  # bounds the temporary arrays
_END = np.dtype([("place", "i4", 3), ("status", "u1"), ("position", "f8", 3)], align=True)


@dataclass(frozen=True, eq=False)
class FtleGrid:
    """The exponent on a lattice, or on a tile of one. Arrays are indexed `[i, j, k]`.

    Attributes:
        exponent: NaN where the particle did not last the whole time, or along some axis
            neither of its neighbours did.
        flow_map: Where each particle ended.
        status_codes: Why it ended, as for `Particles`.
        origin: Of the whole lattice. Point `[i, j, k]` is at `origin + (first + ijk) * spacing`.
        start_time: When the particles set out from the lattice, if that was through time levels.
        duration: The time that the particles travelled; negative if backward.
        frozen: True if they travelled in one frozen field, and False if through time levels.
    """

    exponent: _Floats
    flow_map: _Floats
    status_codes: NDArray[np.uint8]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    first: tuple[int, ...]
    start_time: float
    duration: float
    frozen: bool

    @property
    def status(self) -> NDArray[np.str_]:
        return status_names(self.status_codes)

    @property
    def points(self) -> Box:
        return Box(self.first, tuple(np.add(self.first, self.exponent.shape).tolist()))

    @property
    def description(self) -> str:
        way = "forward" if self.duration > 0 else "backward"
        if self.frozen:
            return f"{way} FTLE of a frozen field, over a time of {abs(self.duration):.6g}"
        start, end = self.start_time, self.start_time + self.duration
        end = 0.0 if abs(end) < 1e-12 * abs(start) else end
        return f"{way} FTLE accumulated from time {start:.9g} to {end:.9g}"


class Ftle:
    """The exponent, shared out among the ranks.

    Attributes:
        local: This rank's tile, which shares its faces with its neighbours; None if it has none.
        shape: The whole lattice's.
        advection: The result that it was computed from.
    """

    def __init__(self, local: FtleGrid | None, tiling: Tiling, advection: Result) -> None:
        self.local, self.shape, self.advection = local, tiling.shape, advection
        self.channel, self._tiling = advection.channel, tiling

    def gather(self) -> FtleGrid | None:
        """Return the whole grid on rank 0, and None elsewhere. Collective."""
        comm, local = self.channel, self.local
        own: list[Any] = [np.empty(0), np.empty((0, 3)), np.empty(0, np.uint8)]
        with together(comm):
            if local is not None:
                arrays: Any = local.exponent, local.flow_map, local.status_codes
                own = [array.reshape(-1, *array.shape[3:]) for array in arrays]
        columns, wholes = gather_columns(comm, own, "points of the lattice"), []
        with together(comm):
            while columns and comm.rank == 0:
                wholes.append(self._assembled(columns.pop(0)))
        if comm.rank or local is None:
            return None
        return replace(local, exponent=wholes[0], flow_map=wholes[1], status_codes=wholes[2])

    def _assembled(self, column: NDArray[Any]) -> NDArray[Any]:
        whole = np.empty((*self.shape, *column.shape[1:]), column.dtype)
        for points in filter(None, map(self._tiling.points, range(self.channel.size))):
            tile, size = whole[points.within(Box((0, 0, 0), self.shape))], math.prod(points.shape)
            tile[...], column = column[:size].reshape(tile.shape), column[size:]
        return whole


class FtleLattice:
    """Seeds on a regular grid, and the exponent from their flow map. Its methods are collective.

    Args:
        shape: The points along each axis; for a 2-D field, along its two. Default: the field's.
        low, high: The corners. Default: the domain's.

    Attributes:
        seeds: To give to `advect` or `Tracers`.
        shape: With three numbers.
    """

    def __init__(
        self,
        domain: Domain | Iterable[AnyBlock],
        shape: Sequence[int] | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        domain = as_domain(domain)
        with together(domain.channel):
            start, end = corners(domain, low, high, 1.0)
            if shape is None:
                sides = zip(domain.axes, end - start, strict=True)
                shape = [axis.cells + 1 if width and not axis.flat else 1 for axis, width in sides]
            counts = lattice_shape(shape, domain)
            _check_lattice(counts, end - start, domain)
        self.seeds = Seeds.lattice(domain, counts.tolist(), start, end)
        self.shape: tuple[int, ...] = tuple(counts.tolist())
        several = counts > 1
        self._origin = tuple(np.where(several, start, (start + end) / 2).tolist())
        self._spacing = tuple(np.where(several, (end - start) / (counts - several), 1).tolist())
        self._chart = domain.chart
        self._periods = np.array([axis.period for axis in domain.axes])
        wraps = several & (np.abs(end - start - self._periods) < 1e-3 * np.array(self._spacing))
        self._tiling = Tiling(self.shape, wraps.tolist(), domain.channel.size)

    def ftle(self, result: Result) -> Ftle:
        """Compute the exponent from what `advect` or `Tracers` made of the seeds."""
        comm, halo = result.channel, self._tiling.halo
        points = self._tiling.points(comm.rank)
        count, ids = total(comm, len(result.local)), result.local.ids
        with together(comm):
            if count != math.prod(self.shape) or ((ids < 0) | (ids >= count)).any():
                raise InputError("the result is not that of this lattice's seeds")
            if not result.duration:
                raise InputError("FTLE needs at least one step")
            padded = np.add(points.shape, 2 * np.array(halo)) if points else (0, 0, 0)
            ends, status = np.full((*padded, 3), np.nan), np.full(padded, OUTSIDE, np.uint8)

        def place(records: Records) -> None:
            where = tuple(records["place"].T)
            ends[where], status[where] = records["position"], records["status"]

        deliver(comm, _END, self._parcels(result.local), place)
        local = None
        with together(comm):
            if points:
                inside = tuple(slice(width, -width or None) for width in halo)
                flow_map, codes = ends[inside].copy(), status[inside].copy()
                ends[(status != DONE) & (status != STALLED)] = np.nan
                exponent = _log_stretch(ends, self._gradient(points), halo) / abs(result.duration)
                frame = self._origin, self._spacing, points.low
                span = result.start_time, result.duration, result.frozen
                local = FtleGrid(exponent, flow_map, codes, *frame, *span)
        return Ftle(local, self._tiling, result)

    def _gradient(self, points: Box) -> Callable[[_Floats, int, int], _Floats]:
        """Return the derivative along an axis, by length, of a slab that starts at some layer."""
        chart, halo, spacing = self._chart, self._tiling.halo, np.array(self._spacing)

        def in_space(slab: _Floats, axis: int, layer: int) -> _Floats:
            indices = np.moveaxis(np.indices(slab.shape[:3]), 0, -1) + np.add(
                points.low, (layer, 0, 0)
            )
            starts = np.where(np.isnan(slab), np.nan, self._origin + (indices - halo) * spacing)
            before, after = (_derivative(chart.embedded(s), axis, halo) for s in (starts, slab))
            lengths = np.linalg.norm(before, axis=-1, keepdims=True)
            if axis == chart.angle:  # at a pole all the neighbours are one point
                lengths[lengths < 1e-7 * spacing[axis]] = np.nan
            return np.asarray(after / lengths)

        if chart.system == CARTESIAN:
            return lambda slab, axis, _: _derivative(slab, axis, halo) / spacing[axis]
        return in_space

    def _parcels(self, particles: Particles) -> Iterator[Parcel]:
        for first in range(0, len(particles), ROUND_RECORDS):
            rows, ranks, places, periods = self._tiling.uses(
                particles.ids[first : first + ROUND_RECORDS]
            )
            records = np.empty(len(rows), _END)
            records["place"], records["status"] = places, particles.status_codes[first + rows]
            records["position"] = particles.positions[first + rows] + periods * self._periods
            yield ranks, records


def check_ftle(steps: int | None, direction: str | None) -> None:
    if direction == "both" or steps == 0:
        raise InputError("FTLE needs at least one step, either forward or backward")


def _check_lattice(counts: NDArray[np.int64], widths: _Floats, domain: Domain) -> None:
    if counts.max() == 1:
        raise InputError("FTLE needs a lattice of two points or more along some axis")
    for name, count, width, axis in zip(AXES, counts, widths, domain.axes, strict=True):
        if count > 1 and (axis.flat or not width):
            raise InputError(f"the lattice has {count} points along {name}, but no width there")


def _log_stretch(
    flow_map: _Floats, derivative: Callable[[_Floats, int, int], _Floats], halo: Sequence[int]
) -> _Floats:
    """Return the logarithm of the gradient's largest singular value, inside the halo.

    The gradient comes from finite differences, and its singular value from the Cauchy-Green tensor.

    Args:
        flow_map: End points, indexed `[i, j, k, axis]`; NaN where there is none.
        halo: 1 along the axes to differentiate, and 0 along those that have one point.
    """
    shape = [points - 2 * width for points, width in zip(flow_map.shape, halo, strict=False)]
    found = np.empty(shape)
    layers = max(_POINTS_AT_ONCE // (shape[1] * shape[2]), 1)
    for first in range(0, shape[0], layers):
        slab = flow_map[first : first + layers + 2 * halo[0]]
        columns = [derivative(slab, axis, first) for axis in range(3) if halo[axis]]
        gradient = np.stack(columns, axis=-1)
        known = np.isfinite(gradient).all(axis=(-2, -1))
        gradient[~known] = 0.0
        cauchy_green = np.einsum("...ai,...aj->...ij", gradient, gradient)
        with np.errstate(divide="ignore"):  # neighbours that met: minus infinity
            logarithm = np.log(np.linalg.eigvalsh(cauchy_green)[..., -1]) / 2
        found[first : first + layers] = np.where(known, logarithm, np.nan)
    return found


def _derivative(slab: _Floats, axis: int, halo: Sequence[int]) -> _Floats:
    """Return central differences, or one-sided ones where a neighbour has no end point."""

    def shifted(by: int) -> _Floats:
        starts = [width + by * (n == axis) for n, width in enumerate(halo)]
        sides = zip(starts, slab.shape, halo, strict=False)
        return slab[tuple(slice(start, start + n - 2 * width) for start, n, width in sides)]

    ahead, behind = shifted(1) - shifted(0), shifted(0) - shifted(-1)
    return np.where(
        np.isnan(ahead), behind, np.where(np.isnan(behind), ahead, (ahead + behind) / 2)
    )
