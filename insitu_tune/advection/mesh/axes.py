"""Snap the blocks of a job to one global grid, an axis at a time.

A point's cell and weights come from that grid alone, so they cannot depend on the cut.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError

AXES = "xyz"
_TOLERANCE = 0.01  # of a cell; it lets coordinates that were stored as float32 fit
_WIDEST_WRAP = 4  # times the widest cell; a wider one is a mistaken period
_FLAT_REACH = 1e300
_MOST_CELLS = 100_000_000


class Span(NamedTuple):
    """A block's points along one axis: evenly spaced, or listed as float64 bytes."""

    points: int
    start: float
    spacing: float
    listing: bytes = b""

    @classmethod
    def even(cls, start: float, spacing: float, points: int) -> Self:
        return cls(points, start, spacing) if spacing else cls.listed(np.array([start]))

    @classmethod
    def listed(cls, coords: NDArray[np.float64]) -> Self:
        return cls(len(coords), float(coords[0]), 0.0, coords.tobytes())

    def coords(self) -> NDArray[np.float64]:
        if self.listing:
            return np.frombuffer(self.listing)
        return self.start + np.arange(self.points) * self.spacing

    def part(self, first: int, stop: int) -> Self:
        if self.listing:
            return self.listed(self.coords()[first:stop])
        return self.even(self.start + first * self.spacing, self.spacing, stop - first)

    def descends(self) -> bool:
        return bool(self.coords()[-1] < self.start) if self.listing else self.spacing < 0

    def reversed(self) -> Self:
        if self.listing:
            return self.listed(self.coords()[::-1])
        return self.even(self.start + (self.points - 1) * self.spacing, -self.spacing, self.points)


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of the global grid. Cell `i` is `coords[i] <= x < coords[i + 1]`.

    Attributes:
        coords: On a periodic axis the last one is the first one's image.
        spacing: If not 0, `coords[i]` is exactly `coords[0] + i * spacing`.
        period: 0 if the axis does not wrap.
        plane: Where a 2-D field lies on the axis that it lacks. That axis is given a
            single boundless cell, so that kernels need no 2-D case.
    """

    coords: NDArray[np.float64]
    spacing: float = 0.0
    period: float = 0.0
    plane: float | None = None

    @property
    def cells(self) -> int:
        return len(self.coords) - 1

    @property
    def flat(self) -> bool:
        return self.plane is not None

    @property
    def bounds(self) -> tuple[float, float]:
        if self.plane is not None:
            return self.plane, self.plane
        return float(self.coords[0]), float(self.coords[-1])

    def matches(self, other: "Axis") -> bool:
        """Whether the points are the same, but for the rounding of different cuts."""
        if (self.cells, self.plane, self.period) != (other.cells, other.plane, other.period):
            return False
        return bool(np.abs(self.coords - other.coords).max() <= 1e-3 * np.diff(self.coords).min())

    @property
    def slack(self) -> float:
        """How far past a face a point still counts as on it: 3 * 0.7 is just under 2.1."""
        low, high = self.bounds
        return 1e-12 * (high - low) + 4 * math.ulp(max(abs(low), abs(high)))


def shown_point(point: Iterable[float]) -> str:
    return f"({', '.join(f'{x:g}' for x in point)})"


def flat_axis(plane: float) -> Axis:
    return Axis(np.array([-_FLAT_REACH, _FLAT_REACH]), 2 * _FLAT_REACH, plane=plane)


def fit_axis(name: str, spans: Sequence[Span], period: float | None) -> tuple[Axis, list[int]]:
    """Return the axis that all `spans` lie on, and the index of each one's first point."""
    distinct = sorted(set(spans), key=lambda span: (span.start, span))
    if all(span.points == 1 and span.start == distinct[0].start for span in distinct):
        return flat_axis(distinct[0].start), [0] * len(spans)
    fit = _fit_listed if any(span.listing for span in distinct) else _fit_even
    axis, offsets = fit(name, distinct)
    if not (np.diff(axis.coords) > 0).all():
        raise InputError(f"along {name} the spacing is too fine for coordinates of that size")
    if period is not None:
        axis = _wrapped(name, axis, period)
    offset_of = dict(zip(distinct, offsets, strict=True))
    return axis, [offset_of[span] for span in spans]


def _fit_even(name: str, spans: list[Span]) -> tuple[Axis, list[int]]:
    start, spacing = _canonical(spans[0].start, spans[0].spacing)
    offsets = []
    for span in spans:
        if abs(span.spacing - spacing) * max(span.points - 1, 1) > _TOLERANCE * spacing:
            raise InputError(
                f"the blocks do not fit together: mixed resolutions along {name} "
                f"(spacing {spacing:g} and {span.spacing:g}); for AMR, give each its level"
            )
        offset = (span.start - start) / spacing
        if offset > _MOST_CELLS or abs(offset - round(offset)) > _TOLERANCE:
            raise InputError(
                f"the blocks do not fit together: one starts at {name}={span.start:g}, "
                f"{offset:g} cells from the first, which is not on the same grid"
            )
        offsets.append(round(offset))
    cells = max(offset + span.points for offset, span in zip(offsets, spans, strict=True)) - 1
    if cells == 0:
        raise InputError(f"the blocks do not fit together: 2-D blocks differ in {name}")
    return _even_axis(start, spacing, cells), offsets


def _fit_listed(name: str, spans: list[Span]) -> tuple[Axis, list[int]]:
    lines = [span.coords() for span in spans]
    values = np.concatenate(lines)
    reach = np.concatenate([_TOLERANCE * _narrowest_cells(line) for line in lines])
    order = np.argsort(values, kind="stable")
    values, reach = values[order], reach[order]
    tolerance = np.minimum(reach[1:], reach[:-1])
    tolerance[np.isinf(tolerance)] = 0.0
    coords = values[np.concatenate([[True], np.diff(values) > tolerance])]
    offsets = []
    for line in lines:
        indices = np.searchsorted(coords, line, side="right") - 1
        skips = np.flatnonzero(np.diff(indices) != 1)
        if len(skips):
            raise InputError(
                f"the blocks do not fit together: mixed resolutions or shifted points along "
                f"{name} (one has a point inside another's cell from {line[skips[0]]:g} "
                f"to {line[skips[0] + 1]:g})"
            )
        offsets.append(int(indices[0]))
    cells = len(coords) - 1
    even = _even_axis(*_canonical(coords[0], (coords[-1] - coords[0]) / cells), cells)
    is_even = np.abs(even.coords - coords).max() <= even.slack
    return (even if is_even else Axis(coords)), offsets


def _narrowest_cells(line: NDArray[np.float64]) -> NDArray[np.float64]:
    """The width of the narrower cell beside each point."""
    widths: NDArray[np.float64] = np.concatenate([[np.inf], np.diff(line), [np.inf]])
    return np.where(widths[1:] < widths[:-1], widths[1:], widths[:-1])


def _canonical(start: float, spacing: float) -> tuple[float, float]:
    """Drop the last digits, which depend on how a ghost layer or a cut was computed."""
    spacing = float(f"{spacing:.13e}")
    return round(float(start), 12 - math.floor(math.log10(spacing))) + 0.0, spacing


def _even_axis(start: float, spacing: float, cells: int, period: float = 0.0) -> Axis:
    return Axis(start + np.arange(cells + 1) * spacing, spacing, period)


def _wrapped(name: str, axis: Axis, period: float) -> Axis:
    low, high = axis.bounds
    widths = np.diff(axis.coords)
    gap = low + period - high
    if abs(gap) <= _TOLERANCE * widths[-1]:  # the last point repeats the first
        return Axis(axis.coords, axis.spacing, period)
    if axis.spacing and abs(gap - axis.spacing) <= _TOLERANCE * axis.spacing:
        return _even_axis(low, axis.spacing, axis.cells + 1, period)
    if not axis.spacing and 0 < gap <= _WIDEST_WRAP * widths.max():
        return Axis(np.append(axis.coords, low + period), 0.0, period)
    raise InputError(
        f"the period {period:g} does not fit the {name} axis, whose points span {high - low:g}: "
        "it must be that span or one cell more (mark layers past the wrap as ghosts)"
    )
