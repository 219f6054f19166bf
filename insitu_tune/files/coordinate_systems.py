"""Cylindrical and geographic coordinates: the names that show them, and their angles."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError

AXIS_NAMES = {
    "cartesian": ("x", "y", "z"),
    "cylindrical": ("R", "\u03c6 (rad)", "Z"),
    "geographic": ("longitude (\u00b0)", "latitude (\u00b0)", "z (m)"),
}
IF_CYLINDRICAL = "if they are cylindrical, give --coordinates cylindrical"
RADIUS = "radius|radial|rad|r"
ANGLE = "phi|theta|azimuthal|azimuth|toroidal|tangential|tor|ph|th|[\u03b8\u03c6\u03d5]"
_DIRECTIONS = {"x": RADIUS, "y": f"{ANGLE}|t", "z": "z|axial|vertical"}
_TURN = 2 * math.pi


def unwrapped(angles: NDArray[np.float64], turn: float) -> NDArray[np.float64]:
    """Undo a jump by a whole turn, as from 359 to 0."""
    steps = np.diff(angles)
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    return (
        angles if is_monotonic or not np.isfinite(steps).all() else np.unwrap(angles, period=turn)
    )


def radians_per_unit(angles: NDArray[Any], caveats: list[str]) -> float:
    """Return the factor to radians for a phi with no units: degrees if it spans over a turn."""
    if not np.ptp(angles) > 1.001 * _TURN:
        return 1.0
    caveats.append("its phi has no units and spans more than 2 pi, so it is taken as in degrees")
    return math.pi / 180


def refuse_unnamed_plane(second: NDArray[np.float64], third_is_flat: bool) -> None:
    """The second axis of a plane may be phi or Z. Only one that goes all round is surely phi."""
    if (
        third_is_flat
        and not -1e-3 <= _TURN - np.ptp(second) <= 1.01 * np.abs(np.diff(second)).max()
    ):
        raise InputError(
            "it is a plane whose second axis may be phi or Z; name its axes R and Z, or R and "
            "phi, or give --axes; in a VTK file, put a plane of R and Z along x and z"
        )


def cylindrical_vectors(names: Sequence[str]) -> list[list[str]]:
    """Find names that differ only in their direction, as B_R, B_phi and B_Z, or vr and vz."""
    found = []
    for name in names:
        if radial := re.fullmatch(rf"(?i)(.*?)({RADIUS})([\W_].*|vel.*|)", name):
            before, after = re.escape(radial[1]), re.escape(radial[3])
            others = rf"(?i){before}({_DIRECTIONS['y']}|{_DIRECTIONS['z']}|p){after}"
            family = [name, *(other for other in names if re.fullmatch(others, other))]
            found += [family] if len(family) > 1 and (before or after) else []
    return found


def cylindrical_directions(names: Sequence[str], default: str) -> str:
    """Return x for R, y for phi and z for Z, for each component; "" if the names do not say.

    Args:
        default: The directions by their order, taken unless the names state others.
    """
    letters = [_direction(name) for name in names]
    named = [letter for letter in letters if letter]
    if len(named) > len(set(named)):
        raise InputError(f"its components {', '.join(names)} are not along R, phi and Z")
    if "x" in named and all(letters):
        return "".join(letters)
    return default if all(a in ("", b) for a, b in zip(letters, default, strict=False)) else ""


def _direction(name: str) -> str:
    patterns = (r"(.*[\W_]|\w|vel(ocity)?|flow)?({})", r"(.*[\W_]|\w)?({})([\W_].*|vel.*)")
    for pattern in patterns:
        for letter, words in _DIRECTIONS.items():
            if re.fullmatch(pattern.format(words), name, re.IGNORECASE):
                return letter
    return ""


def unknown_directions(names: Sequence[str]) -> InputError:
    return InputError(
        f"it does not state which components of {', '.join(names)} are along R, phi and Z; list "
        "three arrays in that order with --array, or label a vector's components"
    )
