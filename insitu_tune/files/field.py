"""A vector field on one grid, from which ranks take their blocks."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from operator import xor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Corner = tuple[float, float, float]
Window = tuple[slice, ...]


class Digest(NamedTuple):
    """How to get a checksum from a field that no rank holds whole.

    Attributes:
        share: Of a window and its velocities. The checksum is the exclusive or of the shares
            of any windows that hold each point once.
        windows: Such windows, without those that have no share.
    """

    share: Callable[[Window, NDArray[Any]], int]
    windows: Sequence[Window]


class TimeUnits(NamedTuple):
    """What a field's times mean. Each is "" where the file does not say.

    Attributes:
        unit: Of the times, the velocity and so the step size, such as "second".
        since: The date at time 0, in `calendar`.
        converted_from: The units of the times in the file, if those are others.
        doubt: Why the times may be inexact.
    """

    unit: str = ""
    since: str = ""
    calendar: str = ""
    converted_from: str = ""
    doubt: str = ""


_NO_TIME_UNITS = TimeUnits()


class _Checksum:
    """Text that, unless it was given, is worked out from the digest when first asked for."""

    def __get__(self, field: "Field | None", owner: type | None = None) -> str:
        if field is None:
            return ""
        if not vars(field)["checksum"] and field.digest:
            shares = (field.digest.share(w, field.read(w)) for w in field.digest.windows)
            self.__set__(field, f"{reduce(xor, shares):08x}")
        return str(vars(field)["checksum"])

    def __set__(self, field: "Field", checksum: str) -> None:
        vars(field)["checksum"] = checksum


@dataclass(frozen=True, eq=False)
class Field:
    """A named field that is read, or computed, a window at a time.

    Attributes:
        coords: The points along x, y and z.
        read: Returns the velocities in a window of points, indexed `[i, j, k, component]`.
        region: The corners of the box for region seeding, if the field has one of its own.
        checksum: Of a file's velocities; it tells apart fields of one name.
        levels: How many time steps the file has. `read` gives the chosen one.
        times: Their times, if the file states them.
        point_bytes: The size of one point's velocity.
        speed_units: Of the velocity along the first axis, if the file states them.
        caveats: What was assumed for want of a statement in the file, or was left unconverted.
    """

    name: str
    coords: Sequence[NDArray[np.float64]]
    read: Callable[[Window], NDArray[Any]]
    region: tuple[Corner, Corner] | None = None
    checksum: _Checksum = _Checksum()
    levels: int = 1
    times: tuple[float, ...] | None = None
    _: KW_ONLY
    point_bytes: int = 12
    time_units: TimeUnits = _NO_TIME_UNITS
    speed_units: str = ""
    caveats: Sequence[str] = ()
    digest: Digest | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(line) for line in self.coords)


def bounded(window: Window, shape: Sequence[int]) -> Window:
    """Give each slice a start and a stop inside the grid."""
    return tuple(slice(*part.indices(n)[:2]) for part, n in zip(window, shape, strict=True))


def lengths(window: Window) -> tuple[int, ...]:
    return tuple(max(part.stop - part.start, 0) for part in window)


def common(first: Window, second: Window) -> Window:
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def within(outer: Window, inner: Window) -> Window:
    """Return where `inner` lies in an array that holds `outer`."""
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(b.start - a.start, b.stop - a.start) for a, b in pairs)
