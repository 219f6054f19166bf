"""Make a file's lengths, speeds and times agree.

Time is counted in the unit that the velocity names: days, if it is in m day-1. The velocity
and the file's times are converted to those.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.coordinates import CoordinateLine
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.field import TimeUnits
from insitu_tune.meshes.geometry import GRIDS

_MAGNETIC = re.compile(r"[mn]?T|G|(?i:tesla|gauss)")  # its lines are the same in any units


def convert_velocity(
    lines: Mapping[str, Variable], lengths: Mapping[str, str], components: Mapping[str, Variable]
) -> tuple[dict[str, float], str, list[str]]:
    """Return the factor for the velocity along each axis, its units after that or "", and caveats.

    All are by axis. `lines` has the coordinates, where the file has any, and `lengths` the units in
    which a particle moves along them.
    """
    speeds = {letter: part.text("units") for letter, part in components.items()}
    lengths = {letter: lengths[letter] for letter in speeds}
    speed_units = first_speed = next(iter(speeds.values()))
    # An axis without units is taken to be in those of the first such axis's velocity.
    unplaced = next((speeds[letter] for letter in speeds if not lengths[letter]), "")
    factors, clashes = {}, []
    for letter, part in components.items():
        length, speed = lengths[letter], speeds[letter]
        wanted = cf.quantity(length) if length else _length_in(unplaced)
        if wanted is not None:
            wanted = wanted / cf.quantity(cf.per_time(first_speed))
        if (factor := cf.ratio(cf.quantity(speed), wanted)) is not None:
            factors[letter] = factor
            if letter == next(iter(speeds)):
                speed_units = f"{wanted:g}".removeprefix("1 ")
        elif length and speed:
            if letter == "z" and length != lengths.get("x"):
                _check_vertical(lines[letter], part)
            is_alike = re.fullmatch(rf"{re.escape(length)}([ /].*)?", speed)  # as px and px/frame
            is_magnetic = _MAGNETIC.fullmatch(speed) and len(set(lengths.values())) == 1
            if not (is_alike or is_magnetic):
                clashes.append(f"{letter} is in {length} but {part.leaf} in {speed}")
        elif cf.is_angle(length) or cf.is_kind(length, "[pressure]"):
            clashes.append(f"{letter} is in {length}, and {part.leaf} states no units")
    if clashes and cf.is_angle(lengths.get("x", "")):
        clashes.append(
            "geographic coordinates are taken as flat, so paths are no trajectories, "
            "unless you give --coordinates geographic"
        )
    caveat = f"no units are converted where they differ in kind: {'; '.join(clashes)}"
    return factors, speed_units, [caveat] if clashes else []


def _length_in(speed: str) -> Any:
    """Return a kilometre for "km/h"."""
    unit = cf.quantity(speed)
    return None if unit is None else unit * cf.quantity(cf.per_time(speed))


def _check_vertical(line: Variable, part: Variable) -> None:
    length, speed = line.text("units"), part.text("units")
    is_known = cf.quantity(length) is not None
    if is_known and not cf.is_kind(length, "[length]") and cf.is_kind(speed, "[velocity]"):
        raise InputError(
            f"its vertical axis, {line.name}, is in {length}, which is no length, "
            f"but {part.name} is in {speed}; {GRIDS}"
        )


def convert_times(
    line: CoordinateLine | None, levels: int, speed_units: str
) -> tuple[tuple[float, ...] | None, TimeUnits]:
    """Return the file's times, if it has any that can be used, in the velocity's unit of time."""
    has_speed = cf.quantity(speed_units) is not None
    unit = cf.per_time(speed_units)
    if line is None or len(values := line.read()) != levels or not np.isfinite(values).all():
        return None, TimeUnits(unit * has_speed)
    if not (stated := (source := line.source).text("units")):
        return tuple(values.tolist()), TimeUnits(unit * has_speed)
    calendar = (source.text("calendar") or source.text("calendar_type")).lower()
    factor = cf.ratio(cf.duration(stated, calendar), cf.duration(unit, calendar))
    if factor is None:
        unknown = f"its times are in {stated}, which has no known length"
        if has_speed and cf.quantity(speed_units).dimensionality:
            return None, TimeUnits(unit, caveat=f"{unknown}, so they are not used")
        caveat = f"{unknown}; they are taken as they are"
        return tuple(values.tolist()), TimeUnits("", source.since, calendar, caveat=caveat)
    caveat = ""
    if speed_units and not has_speed and factor != 1:
        caveat = (
            f"its velocity is in {speed_units}, which is not understood; it is taken as per second"
        )
    elif cf.is_calendar_unit(stated) and not cf.is_calendar_unit(unit) and calendar != "360_day":
        caveat = f"its times are in {stated}; each is taken as {factor:.6g} {unit}s, their mean"
    units = TimeUnits(unit, source.since, calendar, "" if factor == 1 else stated, caveat)
    return tuple((values * factor).tolist()), units
