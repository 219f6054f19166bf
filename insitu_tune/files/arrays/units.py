"""Make a file's lengths, speeds and times agree.

Coordinates stay as they are. Time is counted in the unit that the velocity names: days, if it is
in m day-1. The velocity and the file's times are converted to those.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.field import TimeUnits
from insitu_tune.files.geometry import GRIDS


class Conversion(NamedTuple):
    """How to bring the stored velocity to the coordinates' units and directions.

    Attributes:
        factors: For each axis, what to multiply the velocity along it by.
        speed_units: Of the first component, after that; "" if it states none.
    """

    factors: dict[str, float]
    speed_units: str
    caveats: list[str]


def convert_velocity(
    lines: Mapping[str, Variable], components: Mapping[str, Variable]
) -> Conversion:
    """Both arguments are by axis. `lines` has the coordinates, where the file has any."""
    factors = dict.fromkeys(components, 1.0)
    caveats: list[str] = []
    speeds = {letter: part.text("units") for letter, part in components.items()}
    lengths = {letter: lines[letter].text("units") if letter in lines else "" for letter in speeds}
    if "z" in lines and "z" in components:
        factors["z"], caveats = _vertical_sign(lines["z"], components["z"])
    if not any([*speeds.values(), *lengths.values()]):
        return Conversion(factors, "", caveats)
    from insitu_tune.files.arrays import cf

    first = next(iter(speeds.values()))
    time = cf.quantity(cf.per_time(first))
    bare = next((speeds[letter] for letter in speeds if not lengths[letter]), "")
    targets, clashes = [], []
    for letter, part in components.items():
        length, speed = lengths[letter], speeds[letter]
        # An axis without units is taken to be in those of the first such axis's velocity.
        unit = cf.quantity(length or bare)
        if unit is not None:
            unit = (unit if length else unit * cf.quantity(cf.per_time(bare))) / time
        if (factor := cf.ratio(cf.quantity(speed), unit)) is not None:
            factors[letter] *= factor
            targets.append(f"{unit:g}".removeprefix("1 "))
        elif length and speed:
            in_space = letter == "z" and cf.is_kind(speed, "[velocity]")
            if in_space and not cf.is_kind(length, "[length]") and length != lengths.get("x"):
                raise InputError(
                    f"its vertical axis, {lines[letter].name}, is in {length}, which is no length, "
                    f"but {part.name} is in {speed}; {GRIDS}"
                )
            if not re.fullmatch(rf"{re.escape(length)}([ /].*)?", speed):  # as code_length/s is
                clashes.append(f"{letter} is in {length} but {part.leaf} in {speed}")
        elif length and not cf.is_kind(length, "[length]") and length != "1":
            clashes.append(f"{letter} is in {length}, and {part.leaf} states no units")
    if any("deg" in clash.lower() for clash in clashes):
        clashes.append("geographic coordinates are taken as flat, so paths are no trajectories")
    if clashes:
        caveats.append(f"no units are converted where they differ in kind: {'; '.join(clashes)}")
    return Conversion(factors, targets[0] if first and targets else first, caveats)


def _vertical_sign(line: Variable, part: Variable) -> tuple[float, list[str]]:
    """Return -1 if the axis and the velocity are stated to point opposite ways."""
    if "pa" in part.text("units").lower():  # a change of pressure needs no direction
        return 1.0, []
    axis = line.text("positive").lower()
    if not axis and "depth" in f"{line.text('standard_name')} {line.leaf}".lower():
        is_depth = np.nansum(line.read(tuple(slice(0, 2) for _ in line.shape))) >= 0
        axis = "down" if is_depth else "up"  # some write depths as negative heights
    words = f"{part.text('positive')} {part.text('standard_name')} {part.text('long_name')}"
    way = re.search(r"(?<![a-z])(up|down)(wards?)?(?![a-z])", f"{words} {part.leaf}".lower())
    if way:
        return (1.0 if way[1] == (axis or "up") else -1.0), []
    sinks = f"z grows downward and {part.leaf} states no direction, so a positive {part.leaf} sinks"
    return 1.0, [sinks] if axis == "down" else []


def convert_times(
    source: Variable | None, values: NDArray[np.float64] | None, speed_units: str
) -> tuple[tuple[float, ...] | None, TimeUnits]:
    """Return the file's times, if it has any, in the velocity's unit of time."""
    stated = source.text("units") if source else ""
    times = None if values is None else tuple(values.tolist())
    if not (stated or speed_units):
        return times, TimeUnits()
    from insitu_tune.files.arrays import cf

    unit = cf.per_time(speed_units)
    if source is None or values is None or not stated:
        return times, TimeUnits(unit)
    calendar = source.text("calendar").lower()
    factor = cf.ratio(cf.duration(stated, calendar), cf.duration(unit, calendar))
    if factor is None:
        doubt = f"its times are in {stated}, which has no known length; they are taken as they are"
        return times, TimeUnits("", source.since, calendar, doubt=doubt)
    units = TimeUnits(unit, source.since, calendar, "" if factor == 1 else stated)
    if cf.is_calendar_unit(stated) and not cf.is_calendar_unit(unit) and calendar != "360_day":
        doubt = f"its times are in {stated}; each is taken as {factor:.6g} {unit}s, their mean"
        units = units._replace(doubt=doubt)
    return tuple((values * factor).tolist()), units
