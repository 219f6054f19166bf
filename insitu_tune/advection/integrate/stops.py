"""Stop conditions, planes and thresholds: as a caller gives them, and as compiled code tests them.

No test keeps any state in a particle. `parts.py` finds a crossing by halving the step.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.backend.scalars import floor
from insitu_tune.advection.integrate.velocities import Velocity, blend_if_unsteady, velocity_at
from insitu_tune.advection.mesh.axes import AXES
from insitu_tune.advection.mesh.coordinates import CARTESIAN, CYLINDRICAL
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import Location, Mesh, Point, interpolate
from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.checks import as_floats, as_time, check_types
from insitu_tune.core.errors import InputError

# Columns of `Stops.planes`, after the unit normal's three, and of `Stops.thresholds`
_OFFSET, _PERIOD, _SLACK, _ONE_WAY = range(3, 7)
_BELOW, _ABOVE, _FIRST_FIELD, _NEXT_FIELD, _COMPONENT = range(5)
_NO_PERIOD = 2.0**300  # a height over it does not underflow, so it keeps its sign
_ROUNDING = 1e-15  # of a coordinate


@dataclass(frozen=True)
class Plane:
    """Stops a particle that reaches it. A seed on the plane is not stopped until it returns.

    The point and the normal are in the domain's coordinates. A plane across a periodic axis, or
    across an angle, repeats.

    Attributes:
        one_way: Stop only particles that move along the normal.
    """

    point: ArrayLike
    normal: ArrayLike
    _: KW_ONLY
    one_way: bool = False

    def checked(self) -> Self:
        """Return the plane with tuples of floats."""
        point, normal = _numbers(self.point, "point"), _numbers(self.normal, "normal")
        if not any(normal):
            raise InputError("a plane needs a normal, but this one's is zero")
        check_types(bool, "true or false", one_way=self.one_way)
        return type(self)(point, normal, one_way=self.one_way)

    def on(self, domain: Domain) -> Self:
        """Return a checked plane in three dimensions. Two numbers are read as a seed's are."""
        chart = domain.chart
        lacking = chart.angle if chart.is_axisymmetric and not domain.axes[2].flat else 2
        point, normal = (
            tuple(np.insert(values, lacking, 0).tolist()) if np.size(values) == 2 else values
            for values in (self.point, self.normal)
        )
        if chart.system == CYLINDRICAL and abs(np.asarray(point)[1]) > 1.001 * chart.turn:
            raise InputError(
                f"φ is in radians, but a plane is at {point!r}; as text, write phi=90deg"
            )
        return type(self)(point, normal, one_way=self.one_way)

    def row_on(self, domain: Domain) -> list[float]:
        """Return the row of `Stops.planes` of a plane that is `on` the domain."""
        normal, chart = np.divide(self.normal, math.hypot(*np.ravel(self.normal))), domain.chart
        periods = [axis.period for axis in domain.axes]
        if chart.system != CARTESIAN:
            periods[chart.angle] = periods[chart.angle] or chart.turn
        repeats = np.flatnonzero(normal * periods)
        if len(repeats) and np.count_nonzero(normal) > 1:
            raise InputError(
                f"the {AXES[repeats[0]]} axis wraps, so a plane's normal must lie along it or be "
                f"at right angles to it; this one is {self.normal!r}"
            )
        point, period = np.asarray(self.point), float(np.abs(normal) @ periods)
        size = np.abs([*domain.bounds, point]).max(axis=0)
        slack = 1e-13 * (np.abs(normal) @ size + period)
        return [*normal, float(normal @ point), period, slack, self.one_way]


@dataclass(frozen=True)
class Threshold:
    """Stops a particle where a scalar, or "speed", is above or below a value; a seed at once."""

    name: str
    _: KW_ONLY
    above: float | None = None
    below: float | None = None

    def checked(self) -> Self:
        check_types(str, "text", **{"a threshold's name": self.name})
        above, below = (
            None if value is None else as_time(value, f"the threshold of {self.name!r}")
            for value in (self.above, self.below)
        )
        if above is None and below is None:
            raise InputError(f"the threshold of {self.name!r} needs above=, or below=")
        if above is not None and below is not None and below > above:
            raise InputError(f"every {self.name!r} is above {above:g} or below {below:g}")
        return type(self)(self.name, above=above, below=below)


Stop = Plane | Threshold
NEVER_MET = (Threshold(SPEED, below=-1e300),)  # to compile the kernel that stops


def watched_names(stops: Sequence[Stop]) -> list[str]:
    return list(dict.fromkeys(stop.name for stop in stops if isinstance(stop, Threshold)))


def _numbers(values: Any, name: str) -> tuple[float, ...]:
    try:
        numbers = as_floats(values)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.shape not in ((2,), (3,)) or not np.isfinite(numbers).all():
        raise InputError(
            f"a plane's {name} must be two or three finite numbers, not {values!r:.60}"
        )
    return tuple(numbers.tolist())


class Stops(NamedTuple):
    """A call's stop conditions, for compiled code.

    Attributes:
        thresholds: A row names its scalar's two time levels in `storages`; -1 is the speed.
        first_step: The step count of the seeds.
    """

    planes: Annotated[NDArray[np.float64], array_of(np.float64, 2)]
    thresholds: Annotated[NDArray[np.float64], array_of(np.float64, 2)]
    storages: Annotated[NDArray[np.int64], array_of(np.int64, 4)]
    first_step: int

    @classmethod
    def of(cls, stops: Sequence[Stop], domain: Domain, first_step: int) -> Self:
        """`domain.watched` has each threshold's scalar in turn, for one time level and the next."""
        names = [name for name in watched_names(stops) if name != SPEED or name in domain.scalars]
        planes, thresholds = [], []
        for stop in stops:
            if isinstance(stop, Plane):
                planes.append(stop.on(domain).row_on(domain))
                continue
            first = names.index(stop.name) if stop.name in names else -1
            below = -math.inf if stop.below is None else stop.below
            above = math.inf if stop.above is None else stop.above
            later = first + len(domain.watched) - len(names)
            thresholds.append([below, above, first, later, domain.long_axis])
        storages = np.array([fields.storage for fields in domain.watched], np.int64)
        return cls(
            np.array(planes, float).reshape(-1, _ONE_WAY + 1),
            np.array(thresholds, float).reshape(-1, _COMPONENT + 1),
            storages.reshape(len(storages), *domain.storage.shape),
            first_step,
        )


def lie_on(row: Sequence[float], positions: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Say which positions are on the plane of a row of `Stops.planes`, or on an image of it."""
    along = positions @ row[:_OFFSET]
    heights = along - row[_OFFSET]
    if row[_PERIOD]:
        heights -= row[_PERIOD] * (heights / row[_PERIOD]).round()
    return np.asarray(np.abs(heights) <= 2 * (row[_SLACK] + _ROUNDING * np.abs(along)))


def repeats(row: Sequence[float]) -> float:
    """Return the distance between the images of that plane, or 0."""
    return row[_PERIOD]


@inlined
def _height(planes: Any, n: int, point: Point) -> tuple[float, float]:
    """Return a point's height over plane `n`, and the least that counts as any."""
    along = planes[n, 0] * point[0] + planes[n, 1] * point[1] + planes[n, 2] * point[2]
    return along - planes[n, _OFFSET], planes[n, _SLACK] + _ROUNDING * abs(along)


@inlined
def fraction_to_plane(planes: Any, start: Point, end: Point) -> float:
    """Return how much of a line lies before the first plane that it reaches; or infinity."""
    least = math.inf
    for n in range(len(planes)):
        (first, slack), (last, last_slack) = _height(planes, n, start), _height(planes, n, end)
        if last < first:  # mirrored, so that the line rises
            if planes[n, _ONE_WAY]:
                continue
            first, last = -first, -last
        ahead, period = 0.0, planes[n, _PERIOD]
        if period:
            ahead = period * (floor((first + slack) / period) + 1.0)
        if first + slack < ahead <= last + last_slack:
            least = min(least, (ahead - first) / (last - first), 1.0)
    return least


@inlined
def may_meet_plane(planes: Any, start: Any, end: Any) -> int:
    """Return a bit for each line of a `simd` vector that does not end well short of every plane."""
    bits = 0
    for n in range(len(planes)):
        period, margin = planes[n, _PERIOD] or _NO_PERIOD, 1e6 * planes[n, _SLACK]
        a, b, c, offset = planes[n, 0], planes[n, 1], planes[n, 2], planes[n, _OFFSET]
        below = floor((a * start[0] + b * start[1] + c * start[2] - offset) / period)
        height = a * end[0] + b * end[1] + c * end[2] - offset
        bits |= simd.outside(below * period + margin, height, (below + 1.0) * period - margin)
    return bits


@inlined  # as a call, it halves the speed of `courant` on listed cells, even when it is not made
def passes_threshold(
    stops: Stops, mesh: Mesh, velocity: Velocity, location: Location, clock: float
) -> bool:
    table = stops.thresholds
    for n in range(len(table)):
        if table[n, _FIRST_FIELD] < 0:
            x, y, z = velocity_at(velocity, mesh, location, clock)
            value = math.sqrt(x * x + y * y + z * z)
        else:
            first, later = int(table[n, _FIRST_FIELD]), int(table[n, _NEXT_FIELD])
            component = int(table[n, _COMPONENT])
            value = interpolate(mesh, stops.storages[first], location)[component]
            if later != first:
                second = interpolate(mesh, stops.storages[later], location)[component]
                value = blend_if_unsteady(velocity, clock, value, second)
        if value < table[n, _BELOW] or value > table[n, _ABOVE]:
            return True
    return False
