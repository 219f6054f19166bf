"""The readers' interface: each takes `ReadOptions`, and returns a `Field` or a `MeshField`."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.velocity_arrays import missing_scalar

Corner = tuple[float, float, float]
# A box's share in a checksum, given its velocities. The checksum is the exclusive or of the shares
# of any boxes that hold each point once, so no rank needs the whole field.
Digest = Callable[[Box, NDArray[Any]], int]


class ReadOptions(NamedTuple):
    """The arguments of `load_field` that say how to read a file.

    Attributes:
        sharers: How many ranks on this node open the file, and so need memory for it.
        in_series: The file is listed in a series, so it may not be a series itself.
        solution: For PLOT3D and Fluent, the file of values that goes with the grid's.
        coordinates: The coordinate system. None leaves it to the file.
        scalars: The scalars to read, for a format whose arrays must be chosen in advance.
    """

    array: str | None = None
    time: int | None = None
    axes: str | None = None
    origin: Sequence[float] | None = None
    spacing: Sequence[float] | None = None
    sharers: int = 1
    in_series: bool = False
    solution: str | os.PathLike[str] | None = None
    coordinates: str | None = None
    scalars: Sequence[str] = ()

    def solution_file(self) -> Path | None:
        if self.solution is not None and not Path(self.solution).is_file():
            raise InputError(f"its solution, {self.solution}, is no file")
        return None if self.solution is None else Path(self.solution)

    @property
    def places_grid(self) -> bool:
        return self.origin is not None or self.spacing is not None

    def refuse_grid_flags(self) -> None:
        if self.axes is not None or self.places_grid:
            raise InputError("it states its own grid; leave out --axes, --origin and --spacing")

    def scalars_among(self, held: Sequence[str]) -> list[str]:
        """Return the wanted scalars that the file holds. Only the built-in speed may be absent."""
        if absent := [name for name in self.scalars if name not in (*held, SPEED)]:
            raise missing_scalar(absent[0], held)
        return [name for name in self.scalars if name in held]

    def time_step(self, levels: int = 1, times: Sequence[float] | None = None) -> int:
        """Return the index of the chosen time step."""
        if not levels:
            raise InputError("it has no time steps yet")
        if self.time is None and levels == 1:
            return 0
        if isinstance(self.time, Integral) and -levels <= self.time < levels:
            return int(self.time) % levels
        if levels == 1:
            raise InputError(f"it has one time step, so --time must be 0, not {self.time!r}")
        span = f", at times {times[0]:.10g} to {times[-1]:.10g}" if times else ""
        wrong = "" if self.time is None else f", not {self.time!r}"
        raise InputError(
            f"it has {levels} time steps{span}; for a frozen field, choose one by its index, "
            f"from --time 0 to --time {levels - 1}{wrong}"
            + " (or, in advect and ftle, --time all to travel through them)"
            * (self.time is None)
        )


class TimeUnits(NamedTuple):
    """What a field's times mean. Each is "" where the file does not say.

    Attributes:
        unit: Of the times, the velocity and so the step size, such as "second".
        since: The date at time 0, in `calendar`.
        converted_from: The units of the times in the file, if those are others.
        caveat: Why the times may be inexact.
    """

    unit: str = ""
    since: str = ""
    calendar: str = ""
    converted_from: str = ""
    caveat: str = ""


_NO_TIME_UNITS = TimeUnits()


class GridScalar(NamedTuple):
    """A scalar on the grid of `coords`. `read` gives a window of it, indexed `[i, j, k]`."""

    coords: Sequence[NDArray[np.float64]]
    read: Callable[[Window], NDArray[Any]]


class Landmarks(NamedTuple):
    """What a file tells of its geometry, in the field's coordinates.

    Attributes:
        outlines: Lines of `(n, 3)` points, such as a wall, for pictures.
        seeds: Default seeds, for a user who gives none.
    """

    outlines: Sequence[NDArray[np.float64]] = ()
    seeds: NDArray[np.float64] | None = None
    magnetic_axis: NDArray[np.float64] | None = None


_NO_LANDMARKS = Landmarks()


def _no_scalar(name: str) -> GridScalar:
    raise missing_scalar(name, ())


@dataclass(frozen=True, eq=False)
class Field:
    """A named field that is read, or computed, a window at a time.

    Attributes:
        coords: The points along x, y and z.
        read: Returns the velocities in a window of points, indexed `[i, j, k, component]`.
        region: The corners of the box for region seeding, if the field has one of its own.
        levels: How many time steps the file has. `read` gives the chosen one.
        times: Their times, if the file states them.
        point_bytes: The size of one point's velocity.
        speed_units: Of the velocity along the first axis, if the file states them.
        caveats: Warnings of what was assumed because the file does not say, or was not converted.
        digest: For a file, its checksum, which tells apart fields of one name.
        scalar: Returns the scalar of this name, or raises a `MissingArrayError` that lists them.
        coordinates: As for `Domain`. None if the reader takes the axes as they come.
        axis_names: With their units, for pictures; or empty for the usual ones.
        notes: Remarks for the user that are not warnings.
    """

    name: str
    coords: Sequence[NDArray[np.float64]]
    read: Callable[[Window], NDArray[Any]]
    region: tuple[Corner, Corner] | None = None
    _: KW_ONLY
    levels: int = 1
    times: tuple[float, ...] | None = None
    point_bytes: int = 12
    time_units: TimeUnits = _NO_TIME_UNITS
    speed_units: str = ""
    caveats: Sequence[str] = ()
    digest: Digest | None = None
    scalar: Callable[[str], GridScalar] = _no_scalar
    coordinates: str | None = None
    axis_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    landmarks: Landmarks = _NO_LANDMARKS

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(line) for line in self.coords)


class Interface(NamedTuple):
    """The points on a piece's processor boundaries, and its terms in the mean values there.

    Attributes:
        sums: For each point, the sum of (u, v, w, the scalars, 1) over the piece's cells there,
            and then the same sum over its boundary faces.
        scalars: The scalars' names.
    """

    points: NDArray[Any]
    sums: NDArray[np.float64]
    scalars: Sequence[str] = ()


class Piece(NamedTuple):
    """A part of a mesh file that is read whole, such as one processor's output or an AMR patch.

    Attributes:
        data: A VTK data set or composite, or None.
        level: The refinement level, for a patch of overlapping AMR.
        is_leaf: The piece is a patch of non-overlapping AMR.
        label: The prefix of the piece's error messages.
    """

    data: Any
    level: int | None = None
    is_leaf: bool = False
    label: str = ""
    interface: Interface | None = None


@dataclass(frozen=True, eq=False)
class MeshField:
    """A field on a curvilinear, unstructured or refined mesh, which is read a piece at a time.

    The attributes that are not listed are those of a `Field`.

    Attributes:
        sizes: Of each piece, in any unit.
        read: Returns the pieces of these numbers, which ascend. It is called in a child process.
        array: The velocity, as for `load_field`.
        usual_arrays: The format's own names for the velocity, to try in turn if `array` is None.
        has_regions: A part that lacks the velocity is a solid, and not a sign of damage.
        has_interfaces: Each piece comes with its `Interface`.
    """

    name: str
    sizes: Sequence[float]
    read: Callable[[Sequence[int]], Iterable[Piece]]
    array: str | None
    _: KW_ONLY
    usual_arrays: Sequence[str] = ()
    has_regions: bool = False
    has_interfaces: bool = False
    levels: int = 1
    times: tuple[float, ...] | None = None
    time_units: TimeUnits = _NO_TIME_UNITS
    speed_units: str = ""
    caveats: Sequence[str] = ()


AnyField = Field | MeshField
