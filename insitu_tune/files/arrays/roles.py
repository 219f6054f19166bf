"""What names and attributes say of an axis: x, y, z, t for time, or c for the components."""

import re
from collections.abc import Sequence

from insitu_tune.files.arrays.variables import Variable

_NAMES = {
    "x": r"x|r?lon(gitude)?|west_east|easting",
    "y": r"y|r?lat(itude)?|south_north|northing",
    "z": r"z|[pmi]?lev(el)?s?|depth|height|alt(itude)?|pres(sure)?(_level)?|bottom_top|isobaric",
    "t": r"t|times?(_?steps?|_counter)?|(valid|ocean)_time",
    "c": r"comp(onent)?s?|vec(tor)?|xyz",
}
_BEFORE = r"(n|nav_|dim_?|grid_?|coords?_?)?"
_AFTER = r"(_?(coord(inate)?s?|cent(er|re)s?|edges?|faces?|nodes?|stag|dim|grid|[cfghmstuvw]))?"
_UNITS = {
    "x": r"degrees?_?e(ast)?",
    "y": r"degrees?_?n(orth)?",
    "z": r"[hk]?pa|mb(ar)?|millibars?|dbar",
    "t": r"\w+ since .*",
}
_STANDARD_NAMES = {
    "x": r"(grid_)?longitude|projection_x_coordinate",
    "y": r"(grid_)?latitude|projection_y_coordinate",
    "z": r"air_pressure|depth|height|altitude",
    "t": r"time",
}
_SECONDS_IN = {
    r"nanoseconds?|ns": 1e-9,
    r"microseconds?|us": 1e-6,
    r"milliseconds?|msecs?|ms": 1e-3,
    r"seconds?|secs?|s": 1.0,
    r"minutes?|mins?": 60.0,
    r"hours?|hrs?|h": 3_600.0,
    r"days?|d": 86_400.0,
    r"weeks?": 604_800.0,
}
_SPELLINGS = {"m": r"met(er|re)s?", "km": r"kilomet(er|re)s?", "cm": r"centimet(er|re)s?"}


def role_of_name(name: str) -> str:
    """Return a letter, or "" if the name says nothing."""
    return _match({k: f"{_BEFORE}({v}){_AFTER}" for k, v in _NAMES.items()}, name)


def role_of(line: Variable) -> str:
    """The same for a variable of coordinates, whose CF attributes count for more."""
    return (
        _match({letter: letter for letter in "xyzt"}, line.text("axis"))
        or _match(_STANDARD_NAMES, line.text("standard_name"))
        or _match(_UNITS, line.text("units"))
        or _match({"z": "up|down"}, line.text("positive"))
        or role_of_name(line.leaf)
    )


def coordinate_letter(variable: Variable) -> str:
    """Judge a variable that is tied to no axis. Here a pressure is most likely a quantity."""
    name, letter = variable.leaf.lower(), role_of(variable)
    if not variable.shape or 0 in variable.shape or name in ("nx", "ny", "nz", "nt"):
        return ""
    if letter == "z" and not (variable.text("axis") or name.startswith("z")):
        return letter if variable.rank <= 1 and role_of_name(name) and "pres" not in name else ""
    return "" if letter == "c" or (letter == "t" and variable.rank > 1) else letter


def seconds_in(units: str) -> float | None:
    """Months and years have no fixed length, and so give None."""
    unit = re.split(r"\s+since\b", units, flags=re.IGNORECASE)[0]
    return _SECONDS_IN.get(_match({pattern: pattern for pattern in _SECONDS_IN}, unit))


def units_caveats(
    lines: Sequence[Variable | None], components: Sequence[Variable | None]
) -> list[str]:
    """Say where a coordinate and the velocity along it are stated in units that differ."""
    clashes = []
    for letter, line, component in zip("xyz", lines, components, strict=False):
        if line is None or component is None:
            continue
        length, speed = line.text("units"), component.text("units")
        if "degree" in length.lower() and not speed:
            clashes.append(f"{letter} is in {length}, and {component.leaf} states no units")
        elif length and speed and _first_unit(length) != _first_unit(speed):
            clashes.append(f"{letter} is in {length} but {component.leaf} in {speed}")
        elif line.text("positive").lower() == "down" and _first_unit(length) in _SPELLINGS:
            clashes.append(f"{letter} grows downward, so a positive {component.leaf} sinks")
    return [f"no units are converted: {'; '.join(clashes)}"] if clashes else []


def _first_unit(units: str) -> str:
    first = re.split(r"[\s/.*_]|(?<=m)s\W*1", units.lower())[0]
    return _match(_SPELLINGS, first) or first


def _match(patterns: dict[str, str], text: str) -> str:
    return next((key for key, p in patterns.items() if re.fullmatch(p, text, re.IGNORECASE)), "")
