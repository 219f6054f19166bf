"""The coordinates of a stored array, and the checks that they make a rectilinear grid."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.variables import Variable, plain_key
from insitu_tune.meshes.geometry import GRIDS, STRAIGHTNESS, lie_on, narrowest_cell

# In degrees: how far from north a grid in metres may point, with no warning and with one.
_HARMLESS_TURN, _GREATEST_TURN = 1.0, 5.0


class CoordinateLine(NamedTuple):
    """The coordinates along one axis, from a variable that is a line or a meshgrid.

    Attributes:
        along: The axis of `source` on which they change.
        spans: If `source` lists them for every point: the array's axis for each of its own.
    """

    source: Variable
    along: int
    spans: tuple[int, ...] = ()

    def read(self) -> NDArray[np.float64]:
        return self._edges(self.along).astype(np.float64).ravel()

    def only_counts(self) -> bool:
        """Whether these are indices, from 0 or 1, and no positions."""
        values = self.read()
        plain = self.source.text("units") in ("", "1") and values[:1].tolist() in ([0], [1])
        return plain and bool((np.diff(values) == 1).all())

    def check_straight(
        self, values: NDArray[np.float64], window: Window, letters: Sequence[str]
    ) -> None:
        """Compare the points in a window of the array with `values`, which `read` gave."""
        own = tuple(window[axis] for axis in self.spans)
        points = np.moveaxis(self._points(own), self.along, -1)
        if not lie_on(points, values[own[self.along]], narrowest_cell(values)):
            raise curvilinear(self.source, letters[self.spans[self.along]] == "z")

    def check_still(self, time_axis: int) -> None:
        """Refuse coordinates that differ between time steps. `time_axis` is the array's."""
        if time_axis in self.spans and (own := self.spans.index(time_axis)) != self.along:
            steps = np.moveaxis(self._edges(own, self.along), self.along, -1)
            line = self.read()
            if np.isfinite(steps).all() and not lie_on(steps, line, narrowest_cell(line)):
                raise InputError(f"its grid moves: {self.source.label} changes with time; {GRIDS}")

    def _edges(self, *axes: int) -> NDArray[Any]:
        shape = [n if axis in axes else 1 for axis, n in enumerate(self.source.shape)]
        check_fits(16 * math.prod(shape), f"the coordinates {self.source.name}")
        return self._points(tuple(slice(0, n) for n in shape))

    def _points(self, window: Window) -> NDArray[Any]:
        """Ignore a valid range: it is often stale, as after a move from 0..360 to -180..180."""
        attrs = {k: v for k, v in self.source.attrs.items() if not plain_key(k).startswith("valid")}
        return replace(self.source, attrs=attrs).read(window)


def changing_axes(mesh: Variable) -> list[int]:
    """Return the axes along which a meshgrid changes, judged by the edges from one corner."""
    edges = [CoordinateLine(mesh, axis).read() for axis in range(len(mesh.shape))]
    runs = [abs(edge[-1] - edge[0]) for edge in edges]
    widest = max(range(len(runs)), key=runs.__getitem__)
    least = STRAIGHTNESS * runs[widest] / len(edges[widest])
    return [axis for axis, run in enumerate(runs) if mesh.shape[axis] > 1 and not run <= least]


def curvilinear(mesh: Variable, vertical: bool = False) -> InputError:
    kind = "curvilinear (terrain-following)" if vertical else "curvilinear"
    return InputError(f"{mesh.name} makes its grid {kind}, and {GRIDS}")


class Meshgrid(NamedTuple):
    """A variable that may give one coordinate, `letter`, for every point of the array.

    Attributes:
        spans: The array's axis for each of its own; empty if it does not fit the array.
        changing: The array's axes along which it changes, judged by the edges from one corner.
        listed: Whether the array's attribute `coordinates` names it.
    """

    letter: str
    source: Variable
    spans: tuple[int, ...]
    changing: list[int]
    listed: bool

    def along(self, axis: int) -> CoordinateLine:
        return CoordinateLine(self.source, self.spans.index(axis), self.spans)


class CheckedGrid(NamedTuple):
    """An array's coordinates, as far as they can be checked without reading the whole grid.

    Attributes:
        lines: The coordinates of the axes that have any, by letter.
        to_check: Meshgrids that look straight by their edges. Their insides are checked when read.
    """

    lines: dict[str, CoordinateLine]
    to_check: list[CoordinateLine]
    caveats: list[str]


class _NotStraight(InputError):
    """A fault of the horizontal grid, which the user's own --spacing sets aside."""


def check_grid(
    array: Variable,
    letters: Sequence[str],
    lines: Mapping[str, CoordinateLine],
    meshes: Sequence[Meshgrid],
    placed_by_user: bool,
) -> CheckedGrid:
    """Refuse a grid that moves, is turned or curved, or follows the ground."""
    grid = CheckedGrid(dict(lines), [], [])
    for mesh in meshes:
        axis, line = letters.index(mesh.letter), lines.get(mesh.letter)
        if line and line.source is not mesh.source and not (mesh.listed or line.only_counts()):
            continue  # a quantity, such as a mass fraction called Y
        if mesh.letter == "z" and axis not in mesh.changing:
            continue  # such as the height of the ground
        if axis in mesh.spans and "t" in letters:
            mesh.along(axis).check_still(letters.index("t"))
        if mesh.letter == "z" and len(mesh.changing) > 1:
            raise curvilinear(mesh.source, vertical=True)
        try:
            if mesh.changing == [axis] and line and _agree(line, mesh.along(axis)):
                grid.to_check.append(mesh.along(axis))
            elif caveat := _check_bent(array, mesh, axis, line, letters, lines):
                grid.caveats[:] = [caveat]
        except _NotStraight as error:
            if not placed_by_user:
                raise InputError(str(error)) from None
            kept = {letter: line for letter, line in lines.items() if letter in "zt"}
            return CheckedGrid(
                kept, [], [f"--origin and --spacing place its grid, although {error}"]
            )
    return grid


def _agree(line: CoordinateLine, other: CoordinateLine) -> bool:
    """Whether two straight lines differ only in their origin, their units or their projection."""
    if line.source is other.source:
        return True
    first, second = line.read(), other.read()
    units = [each.source.text("units") for each in (line, other)]
    if len(first) != len(second) or (first[-1] - first[0]) * (second[-1] - second[0]) <= 0:
        return line.source.text("positive") != other.source.text("positive")
    if cf.is_angle(units[0]) != cf.is_angle(units[1]):
        return True
    scale = cf.ratio(cf.quantity(units[1]), cf.quantity(units[0])) or 1.0
    return lie_on(first[0] + scale * (second - second[0]), first, narrowest_cell(first))


def _check_bent(
    array: Variable,
    mesh: Meshgrid,
    axis: int,
    line: CoordinateLine | None,
    letters: Sequence[str],
    lines: Mapping[str, CoordinateLine],
) -> str:
    """Refuse a meshgrid that is not straight, unless on a map projection. Return any caveat."""
    if not mesh.spans and line is None:
        raise _NotStraight(
            f"{mesh.source.label} does not give one position for each point along "
            f"{mesh.letter}, as in a grid that moves or is curvilinear; {GRIDS}"
        )
    if not mesh.changing:
        return ""
    if line is None:
        raise _NotStraight(str(curvilinear(mesh.source)))
    if not line.only_counts() and mesh.letter != "z":
        turn = _rotation(mesh, axis, letters, lines)
        names = f"{array.text('standard_name')} {array.text('long_name')} {array.leaf}"
        is_map = bool(array.text("grid_mapping")) or line.source.text("standard_name").startswith(
            ("projection_", "grid_l")
        )
        if turn <= _HARMLESS_TURN or (is_map and re.search(r"(\b|_)(x|grid_eastward)_", names)):
            return ""
        if turn <= _GREATEST_TURN or (is_map and not re.search("(?i)eastward|zonal", names)):
            return f"on its map projection, {array.leaf} is taken to point along x, not east"
    raise _NotStraight(
        f"{mesh.source.name}, and not {line.source.name}, says where its points are, "
        f"so its grid is rotated, stretched or curvilinear; {GRIDS}"
    )


def _rotation(
    mesh: Meshgrid, axis: int, letters: Sequence[str], lines: Mapping[str, CoordinateLine]
) -> float:
    """Return the angle between an axis in metres and that of its longitudes or latitudes."""
    across = "y" if mesh.letter == "x" else "x"
    is_globe = cf.is_angle(mesh.source.text("units")) or re.search("(?i)lon|lat", mesh.source.leaf)
    in_metres = all(
        c in lines and cf.is_kind(lines[c].source.text("units"), "[length]") for c in "xy"
    )
    if not (is_globe and in_metres and {axis, letters.index(across)} <= set(mesh.spans)):
        return math.inf
    slopes = []
    for letter in (across, mesh.letter):
        ends = [each.read()[[0, -1]] for each in (mesh.along(letters.index(letter)), lines[letter])]
        with np.errstate(all="ignore"):
            slopes.append(float(np.diff(ends[0])[0] / np.diff(ends[1])[0]))
    return abs(math.degrees(math.atan2(*slopes)))
