"""What names and attributes say of an axis: x, y, z, t for time, or c for the components."""

import re

from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.variables import Variable

_ROMS = "(rho|u|v|psi)"
_NAMES = {
    "x": rf"x|r?lon(gitude)?|west_east|easting|xi_{_ROMS}",
    "y": rf"y|r?lat(itude)?|south_north|northing|eta_{_ROMS}",
    "z": r"z|[pmi]?lev(el)?s?|depth|height|alt(itude)?|pres(sure)?(_level)?|bottom_top|isobaric",
    "t": r"t|times?(_?steps?|_counter)?|(valid|ocean)_time",
    "c": r"comp(onent)?s?|vec(tor)?|xyz",
}
_BEFORE = r"(n|nav_|dim_?|grid_?|coords?_?)?"
_AFTER = r"(_?(coord(inate)?s?|cent(er|re)s?|edges?|faces?|nodes?|stag|dim|grid|[cfghmstuvw]))?"
# For a variable that the file lists as a coordinate, part of a name is enough.
_PARTS = {
    "x": r".*(lon|glam|east).*|x.*|.*_x",
    "y": r".*(lat|gphi|north).*|y.*|.*_y",
    "z": r".*(depth|gdep|height|alt).*|z.*|.*_z",
}
_CF_KEYS = "axis", "cartesian_axis", "_CoordinateAxisType", "standard_name", "units", "positive"


def role_of_name(name: str) -> str:
    """Return a letter, or "" if the name says nothing."""
    return _match({k: f"{_BEFORE}({v}){_AFTER}" for k, v in _NAMES.items()}, name)


def role_of(line: Variable) -> str:
    """Return the letter of a variable of coordinates, by its CF attributes or else its name."""
    if stated := {key: value for key in _CF_KEYS if (value := line.text(key))}:
        if letter := next(filter(None, map(cf.axis_letter, stated, stated.values())), ""):
            return letter
        if line.since or line.text("standard_name") == "forecast_period":
            return "t"
        if line.rank <= 1 and cf.is_kind(line.text("units"), "[pressure]"):
            return "z"
    return role_of_name(line.leaf)


def listed_letter(variable: Variable) -> str:
    """Return the letter of a variable that the attribute `coordinates` lists."""
    return role_of(variable) or _match(_PARTS, variable.leaf)


def coordinate_letter(variable: Variable) -> str:
    """Return the letter of a variable that is tied to no axis, where pressure is a quantity."""
    name, letter = variable.leaf.lower(), role_of(variable)
    if not variable.shape or 0 in variable.shape or name in ("nx", "ny", "nz", "nt"):
        return ""
    if letter == "z" and not (variable.text("axis") or name.startswith("z")):
        placed = variable.rank <= 1 or any(variable.dims)
        return letter if placed and role_of_name(name) and "pres" not in name else ""
    return "" if letter == "c" or (letter == "t" and variable.rank > 1) else letter


def _match(patterns: dict[str, str], text: str) -> str:
    return next((key for key, p in patterns.items() if re.fullmatch(p, text, re.IGNORECASE)), "")
