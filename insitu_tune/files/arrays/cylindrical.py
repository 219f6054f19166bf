"""Arrays on the axes R, phi and Z. The axes are renamed x, y and z, and then found as usual."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.axes import AFTER_AXIS, BEFORE_AXIS, role_of_name
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.coordinate_systems import (
    ANGLE,
    RADIUS,
    cylindrical_directions,
    unknown_directions,
)

_AXIS = re.compile(
    rf"(?i)(?P<before>(.*/)?{BEFORE_AXIS})((?P<x>{RADIUS})|(?P<y>{ANGLE}))(?P<after>{AFTER_AXIS})"
)


def with_axes_renamed(found: Sequence[Variable]) -> tuple[list[Variable], bool]:
    """Return the variables with R and phi renamed x and y, and whether the file has such names."""
    names = {dim for variable in found for dim in variable.dims}
    names |= {variable.name for variable in found if variable.rank == 1}
    if "x" not in map(_letter, names):  # a meshgrid. Beside lines, phi would be a potential
        names |= {variable.name for variable in found if variable.rank > 1}
    axes = {name: match for name in names if (match := _AXIS.fullmatch(name))}
    if "x" not in map(_letter, axes):
        return list(found), False
    if len(angles := {match["y"].lower() for match in axes.values() if match["y"]}) > 1:
        raise InputError(f"its axes {' and '.join(sorted(angles))} are spherical, not cylindrical")

    def renamed(name: str) -> str:
        match = axes.get(name)
        return f"{match['before']}{_letter(name)}{match['after']}" if match else name

    variables = []
    for each in found:
        if role_of_name(each.leaf) not in ("x", "y"):  # Cartesian positions beside the axes
            listed = " ".join(map(renamed, each.text("coordinates").split()))
            dims, scales = list(map(renamed, each.dims)), list(map(renamed, each.scales))
            attrs = {**each.attrs, "coordinates": listed}
            name = renamed(each.name)
            variables.append(replace(each, name=name, dims=dims, scales=scales, attrs=attrs))
    return variables, True


def _letter(name: str) -> str:
    match = _AXIS.fullmatch(name)
    return "" if not match else "x" if match["x"] else "y"


def directions(
    parts: Sequence[Variable],
    labels: Sequence[str],
    letters: Sequence[str],
    sizes: Mapping[str, int],
    is_chosen: bool,
    is_named: bool,
) -> tuple[str, list[str]]:
    """Return each stored component's axis, as in "xzy", and caveats.

    Args:
        labels: Of the components of a single array.
        is_chosen: The user has listed the components.
        is_named: The file names its axes.
    """
    names, count = labels or [part.leaf for part in parts], sizes.get("c", len(parts))
    long = "".join(letter for letter in letters if letter in ("x", "y", "z") and sizes[letter] > 1)
    default = ""
    if count == 3 and (not is_named or long in ("xyz", "zyx") or (is_chosen and len(parts) > 1)):
        default = "xyz"
    elif count == len(long) == 2:
        default = "".join(sorted(long))
    is_cartesian = is_named and any(re.fullmatch(r"(?i)(.*[\W_]|\w|vel)?x", name) for name in names)
    if is_cartesian or not (
        axes := cylindrical_directions(names if len(names) > 1 else (), default)
    ):
        raise unknown_directions(names)
    lacking = sorted({*long, "y"} - set(axes))
    along = {"x": "R", "y": "phi", "z": "Z"}
    return axes, [f"it has no component along {along[c]}, which is taken as 0" for c in lacking]
