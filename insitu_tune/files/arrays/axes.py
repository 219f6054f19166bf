"""Which axis of a stored array is x, y, z, time or the components: by names, sizes or --axes."""

import itertools
import re
from collections.abc import Callable, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.messages import offer

_ROMS = "(rho|u|v|psi)"
_NAMES = {
    "x": rf"x|r?lon(gitude)?|west_east|easting|xi_{_ROMS}",
    "y": rf"y|r?lat(itude)?|south_north|northing|eta_{_ROMS}",
    "z": r"z|[pmi]?lev(el)?s?|depth|height|alt(itude)?|pres(sure)?(_level)?|bottom_top|isobaric",
    "t": r"t|times?(_?steps?|_counter)?|(valid|ocean)_time",
    "c": r"comp(onent)?s?|vec(tor)?|xyz",
}
BEFORE_AXIS = r"(n|nav_|dim_?|grid_?|coords?_?)?"
AFTER_AXIS = r"(_?(coord(inate)?s?|cent(er|re)s?|edges?|faces?|nodes?|stag|dim|grid|[cfghmstuvw]))?"
# For a variable that the file lists as a coordinate, part of a name is enough.
_PARTS = {
    "x": r".*(lon|glam|east).*|x.*|.*_x",
    "y": r".*(lat|gphi|north).*|y.*|.*_y",
    "z": r".*(depth|gdep|height|alt).*|z.*|.*_z",
}
_CF_KEYS = "axis", "cartesian_axis", "_CoordinateAxisType", "standard_name", "units", "positive"
_USUAL = re.compile(r"(t?c?|ct)(z?yx|xyz?)|t?(z?yx|xyz?)c")
_LEGEND = "x, y, z, t for time, and c for the components of one array"


def role_of_name(name: str) -> str:
    """Return a letter, or "" if the name says nothing."""
    return _match({k: f"{BEFORE_AXIS}({v}){AFTER_AXIS}" for k, v in _NAMES.items()}, name)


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


def axis_order(
    label: str,
    shape: Sequence[int],
    hints: Sequence[str],
    vector: bool,
    given: str | None,
    coordinates_fit: Callable[[str, int], bool | None],
) -> list[str]:
    """Return a letter for each axis, or "" for one of length 1 that has no meaning.

    Args:
        label: The array, for messages.
        hints: The letters that the file states, "" where it states none.
        vector: Whether the array holds all the components.
        given: The user's order, with or without the axes of length 1.
        coordinates_fit: Whether the coordinates for a letter fit a length; None if there are none.
    """
    long = [axis for axis, size in enumerate(shape) if size != 1]
    sizes, stated = [shape[axis] for axis in long], [hints[axis] for axis in long]
    possible = [
        "".join(letters)
        for letters in itertools.permutations("tczyx", len(long))
        if _is_possible(letters, sizes, vector)
    ]
    hinted = [o for o in possible if all(h in ("", c) for h, c in zip(stated, o, strict=True))]
    fits = {order: list(map(coordinates_fit, order, sizes)) for order in hinted}
    matches = {order: each.count(True) for order, each in fits.items() if False not in each}
    fitting = [order for order, count in matches.items() if count == max(matches.values())]
    choices = fitting or hinted or possible
    if not choices:
        raise InputError(f"{label} is not a field: its axes cannot be {_LEGEND}")
    usual = sorted(filter(_USUAL.fullmatch, choices), key=lambda o: ("t" in o, "yx" not in o))
    others = [order for order in choices if order not in usual]
    flags = offer("--axes", usual + others if len(choices) < 4 or not usual else usual)

    if given is not None:
        order = re.sub(r"[\s,]", "", given.lower())
        if len(order) == len(shape) == len(set(order) & set("tcxyz")):
            hints, order = list(order), "".join(order[axis] for axis in long)
        if order not in possible:
            raise InputError(
                f"--axes {given} does not fit {label}: give each axis a letter of its own "
                f"({_LEGEND}), as in {flags}"
            )
    else:
        order = choices[0]
        known = (
            h or c == "c" or coordinates_fit(c, n)
            for h, c, n in zip(stated, order, sizes, strict=True)
        )
        if len(choices) > 1 or not fitting or not all(known):
            raise InputError(
                f"it does not state the order of the axes of {label}; "
                f"choose with {flags} ({_LEGEND})"
            )
    letters = dict(zip(long, order, strict=True))
    for axis, hint in enumerate(hints):
        letters.setdefault(axis, "" if hint in ("c", *letters.values()) else hint)
    return [letters[axis] for axis in range(len(shape))]


def _is_possible(letters: Sequence[str], sizes: Sequence[int], vector: bool) -> bool:
    size = dict(zip(letters, sizes, strict=True))
    components_fit = size.get("c") in (2, 3) if vector else "c" not in size
    return components_fit and len(size.keys() & set("xyz")) >= 2
