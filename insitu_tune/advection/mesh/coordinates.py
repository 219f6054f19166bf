"""Cartesian, cylindrical and geographic coordinates: how a velocity changes a position.

The mesh is always searched in its own coordinates. The two curved systems have an angle, and a
radial coordinate that ends at a pole: R at the axis, or the latitude. There the angle's rate is
singular. So a step that starts in a polar cap is taken in the plane of the azimuthal equidistant
projection, where it is regular.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import called, inlined
from insitu_tune.advection.backend.scalars import floor, fma
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.interface import Point
from insitu_tune.core.errors import InputError

NAMES = "cartesian", "cylindrical", "geographic"
CARTESIAN, CYLINDRICAL, GEOGRAPHIC = range(3)
EARTH_RADIUS = 6.371e6  # metres
_RADIAN = 180 / math.pi  # in degrees
_DEGREES_A_METRE = _RADIAN / EARTH_RADIUS
_CAP_LATITUDE, _CAP_RADIUS = 80.0, 0.1  # the latter is of the domain's largest R
# Taylor's series, which unlike libm's cosine gives a number and a `simd` vector the same bits.
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(10, -1, -1))
_Floats = NDArray[np.float64]


class Chart(NamedTuple):
    """A domain's coordinates, for compiled code too.

    Attributes:
        cap: The polar cap is where R is below this, or where the size of the latitude is not.
        low, high: A grid whose last ring is beside a pole is sampled there for all points beyond.
            These are the radial coordinates of such rings, or else infinite.
        is_axisymmetric: The mesh has no cells along the angle.
    """

    system: int = CARTESIAN
    cap: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    is_axisymmetric: bool = False

    @classmethod
    def of(cls, coordinates: str, axes: Sequence[Axis], is_grid: bool) -> Self:
        """Return the chart of these axes. Raise if they cannot be in such coordinates."""
        chart = cls(NAMES.index(coordinates))
        if chart.system == CARTESIAN:
            return chart
        angle, radial = axes[chart.angle], axes[1 - chart.angle]
        (low, high), widths = radial.bounds, np.diff(radial.coords)
        is_round = is_grid and not radial.flat and (angle.flat or angle.period > 0)
        if np.ptp(angle.bounds) > 1.5 * chart.turn:
            order = "R, φ in radians, and Z" if chart.angle else "longitude and latitude in degrees"
            raise InputError(
                f"{coordinates} axes are {order}, but the angle spans {np.ptp(angle.bounds):g}"
            )
        if chart.system == CYLINDRICAL:
            if low < -radial.slack or high <= 0:
                raise InputError(f"cylindrical axes are R, φ and Z, but R starts at {low:g}")
            closes = is_round and low <= 0.51 * widths[0]
            cap = _CAP_RADIUS * high * (closes or low < _CAP_RADIUS * high / 2)
            return cls(CYLINDRICAL, cap, low if closes else -math.inf, math.inf, angle.flat)
        if max(-low, high) > 90.001:
            raise InputError(
                "geographic axes are longitude and latitude in degrees, "
                f"but the second runs from {low:g} to {high:g}"
            )
        low = low if is_round and low + 90 <= 1.01 * widths[0] else -math.inf
        high = high if is_round and 90 - high <= 1.01 * widths[-1] else math.inf
        return cls(GEOGRAPHIC, _CAP_LATITUDE, low, high, angle.flat)

    @property
    def angle(self) -> int:
        """The axis of φ or of the longitude."""
        return int(self.system == CYLINDRICAL)

    @property
    def turn(self) -> float:
        return 2 * math.pi if self.system == CYLINDRICAL else 360.0

    def closing_period(self, axes: Sequence[Axis], is_grid: bool) -> float | None:
        """Return a turn if the angle's axis goes all round, with or without its last cell."""
        axis = axes[self.angle]
        if self.system == CARTESIAN or axis.flat or axis.period:
            return None
        gap, widths = self.turn - np.ptp(axis.bounds), np.diff(axis.coords)
        if not is_grid:
            return self.turn if abs(gap) < 1e-6 * self.turn else None
        if abs(gap) <= 0.01 * widths[-1] or abs(gap - axis.spacing) <= 0.01 * axis.spacing:
            return self.turn
        return self.turn if not axis.spacing and 0 < gap < 1.5 * widths.max() else None

    def in_range(self, positions: _Floats, axes: Sequence[Axis]) -> _Floats:
        """Move positions by whole turns, to the angle's axis if that does not go all round."""
        axis = axes[self.angle]
        if self.system == CARTESIAN or axis.flat or axis.period:
            return positions
        moved = positions.copy()
        turns = (positions[:, self.angle] - np.mean(axis.bounds)) / self.turn
        moved[:, self.angle] -= self.turn * np.nan_to_num(turns, posinf=0, neginf=0).round()
        return moved

    def on_mesh(self, positions: _Floats) -> _Floats:
        """As `sampled_point`, for rows of positions."""
        if self.low == -math.inf and self.high == math.inf:
            return positions
        moved, radial = positions.copy(), positions[:, 1 - self.angle]
        exists = radial >= 0 if self.system == CYLINDRICAL else np.abs(radial) <= 90
        moved[exists, 1 - self.angle] = radial[exists].clip(self.low, self.high)
        return moved

    def embedded(self, positions: _Floats) -> _Floats:
        """Return Cartesian coordinates. Geographic ones are a point on the sphere, and then z."""
        a, b, z = np.moveaxis(positions, -1, 0)
        if self.system == CYLINDRICAL:
            return np.stack([a * np.cos(b), a * np.sin(b), z], axis=-1)
        a, b = np.radians(a), np.radians(b)
        ring = EARTH_RADIUS * np.cos(b)
        return np.stack([ring * np.cos(a), ring * np.sin(a), EARTH_RADIUS * np.sin(b), z], axis=-1)


def checked_coordinates(coordinates: object) -> str:
    if not isinstance(coordinates, str) or coordinates not in NAMES:
        raise InputError(f"coordinates must be {' or '.join(NAMES)}, not {coordinates!r:.40}")
    return coordinates


@inlined
def pole_of(chart: Chart, start: Point) -> float:
    """Return 0 outside the polar caps; or else 1, and -1 for the south pole."""
    if chart.system == GEOGRAPHIC:
        return math.copysign(1.0, start[1]) if abs(start[1]) >= chart.cap else 0.0
    return 1.0 if chart.system == CYLINDRICAL and start[0] < chart.cap else 0.0


@inlined
def sampled_point(chart: Chart, point: Point) -> Point:
    """Return where the mesh is sampled for a point, which differs only beside a pole."""
    x, y, z = point
    if chart.system == CYLINDRICAL and 0 <= x < chart.low:
        x = chart.low
    elif chart.system == GEOGRAPHIC and abs(y) <= 90:
        y = min(max(y, chart.low), chart.high)
    return x, y, z


@inlined
def angle_scale(chart: Chart, radial: Any) -> Any:
    """Return the angle's change along a unit of length, at a number or a `simd` vector."""
    if chart.system == CYLINDRICAL:
        return 1.0 / radial
    square = radial * radial * (1 / _RADIAN**2)
    cosine = 0.0 * square
    for coefficient in _COSINE:
        cosine = fma(cosine, square, coefficient)
    return _DEGREES_A_METRE / cosine


@inlined
def radial_scale(chart: Chart) -> float:
    return 1.0 if chart.system == CYLINDRICAL else _DEGREES_A_METRE


@inlined
def scales_at(chart: Chart, point: Point) -> Point:
    """Return the change of each coordinate along a unit of length. Outside the caps."""
    if chart.system == CYLINDRICAL:
        return radial_scale(chart), angle_scale(chart, point[0]), 1.0
    if chart.system == GEOGRAPHIC:
        return angle_scale(chart, point[1]), radial_scale(chart), 1.0
    return 1.0, 1.0, 1.0


@inlined
def counted_scales(chart: Chart, point: Point) -> Point:
    """As `scales_at`, for counting cells. Those along the angle do not count in a cap."""
    x, y, z = scales_at(chart, point)
    if chart.is_axisymmetric or pole_of(chart, point):
        x, y = (x, 0.0) if chart.system == CYLINDRICAL else (0.0, y)
    return x, y, z


@inlined
def counted_end(chart: Chart, start: Point, end: Point) -> Point:
    """Return the end of a move, without any change of angle that `counted_scales` leaves out."""
    x, y, z = end
    if chart.is_axisymmetric or pole_of(chart, start):
        x, y = (x, start[1]) if chart.system == CYLINDRICAL else (start[0], y)
    return x, y, z


@inlined
def _polar(chart: Chart, pole: float, point: Point) -> tuple[float, float]:
    """Return the distance from the pole, and the angle in radians."""
    if chart.system == CYLINDRICAL:
        return point[0], point[1]
    return 90.0 - pole * point[1], point[0] / _RADIAN


@called
def to_cap(chart: Chart, pole: float, point: Point) -> Point:
    radius, angle = _polar(chart, pole, point)
    return radius * math.cos(angle), radius * math.sin(angle), point[2]


@called
def from_cap(chart: Chart, pole: float, projected: Point, near: Point) -> Point:
    """The angle is the one within half a turn of `near`'s."""
    x, y, z = projected
    radius, angle = math.hypot(x, y), _polar(chart, pole, near)[1]
    if radius:
        change = math.atan2(y, x) - angle
        angle += change - 2 * math.pi * floor(change / (2 * math.pi) + 0.5)
    if chart.system == CYLINDRICAL:
        return radius, angle, z
    return angle * _RADIAN, pole * (90.0 - radius), z


@called
def slope_in_cap(chart: Chart, pole: float, point: Point, velocity: Any) -> Point:
    (radius, angle), (outward, around, z) = _polar(chart, pole, point), velocity
    if chart.system == GEOGRAPHIC:
        stretch = radius / _RADIAN / math.sin(radius / _RADIAN) if radius else 1.0
        outward = -pole * velocity[1] * _DEGREES_A_METRE
        around = stretch * velocity[0] * _DEGREES_A_METRE
    cosine, sine = math.cos(angle), math.sin(angle)
    return outward * cosine - around * sine, outward * sine + around * cosine, z
