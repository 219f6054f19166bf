"""Check an array's grid against the coordinates that its file gives for every point."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.coordinate_line import CoordinateLine, curvilinear
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.meshes.geometry import GRIDS, lie_on, narrowest_cell

# In degrees: how far from north a grid in metres may point, with no warning and with one.
_HARMLESS_TURN, _GREATEST_TURN = 1.0, 5.0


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
            elif caveat := _judge_bent(array, mesh, axis, line, letters, lines):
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


def _judge_bent(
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
