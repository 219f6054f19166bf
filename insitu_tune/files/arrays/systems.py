"""The coordinate system of stored arrays, and the units and names of its axes."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.coordinate_systems import AXIS_NAMES, radians_per_unit, unwrapped

GEOGRAPHIC_NOTE = (
    "it is in degrees and its velocity is a speed, so it is taken as geographic, on a sphere; "
    "--coordinates cartesian takes it as flat"
)
_ANGLES = {"cylindrical": "y", "geographic": "xy"}  # the axes that are angles
_Lines = Mapping[str, Variable]  # the coordinates, by axis, where the file has any


def _units(lines: _Lines, letter: str) -> str:
    return lines[letter].text("units") if letter in lines else ""


def _factor(units: str, wanted: str) -> float | None:
    return cf.ratio(cf.quantity(units), cf.quantity(wanted)) if units else None


def choose_system(given: str | None, lines: _Lines, first: Variable) -> str:
    """Return the user's choice if it fits the units, or the file's. `first` is a component."""
    speed = first.text("units")
    if given is None:
        in_degrees = all(_factor(_units(lines, letter), "degree") == 1 for letter in "xy")
        return "geographic" if in_degrees and cf.is_kind(speed, "[velocity]") else "cartesian"
    for letter in _ANGLES.get(given, ""):
        if cf.is_kind(units := _units(lines, letter), "[length]"):
            raise InputError(f"its {lines[letter].name} is in {units}, so it is not {given}")
    if given == "cylindrical" and cf.is_angle(units := _units(lines, "x")):
        raise InputError(f"its {lines['x'].name} is in {units}, so it is not cylindrical")
    if given == "geographic" and cf.quantity(speed) and not cf.is_kind(speed, "[velocity]"):
        raise InputError(f"{first.name} is in {speed}, which is no speed, so it is not geographic")
    return given


def lengths_in(system: str, lines: _Lines) -> dict[str, str]:
    """Return the units of length, or "", in which the velocity along each axis must be."""
    lengths = {letter: _units(lines, letter) for letter in "xyz"}
    if system == "cylindrical":
        return lengths | {"y": lengths["x"]}
    if system == "geographic":
        is_length = not lengths["z"] or cf.is_kind(lengths["z"], "[length]")
        return {"x": "m", "y": "m", "z": "m" if is_length else lengths["z"]}
    return lengths


def in_units_of(
    system: str, letter: str, values: NDArray[Any], lines: _Lines, caveats: list[str]
) -> NDArray[np.float64]:
    """Convert the coordinates along an axis to the engine's units, and unwrap an angle."""
    units = _units(lines, letter)
    if system == "geographic":
        values = values * (_factor(units, "m" if letter == "z" else "degree") or 1.0)
        return unwrapped(values, 360) if letter == "x" else values
    if system == "cylindrical" and letter == "y":
        factor = _factor(units, "radian") or radians_per_unit(values, caveats)
        return unwrapped(values * factor, 2 * math.pi)
    return values


def axis_names(system: str, lines: _Lines) -> list[str]:
    names = list(AXIS_NAMES[system])
    for axis, letter in enumerate("xyz"):
        if letter in lines and letter not in _ANGLES.get(system, ""):
            line, name = lines[letter], names[axis]
            if system != "cylindrical":
                stated = line.text("standard_name").replace("_", " ") or line.leaf
                name = stated if re.fullmatch(r"[\w ]{1,40}", stated) else letter
            units = _units(lines, letter) and lengths_in(system, lines)[letter][:20]
            names[axis] = f"{name} ({units})" if units not in ("", "1") else name
    return names
