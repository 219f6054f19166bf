"""Which of some named columns or arrays are x, y and z."""

import re
from typing import NamedTuple

from insitu_tune.core.errors import InputError
from insitu_tune.files.messages import listing
from insitu_tune.files.text_table import is_number

REMEDY = "choose x, y and z with --columns"
POSITION = "seeds?|pos|positions?|coords?|coordinates?|points?"
UNIT = r"(?<=\w)\s*[(\[][^,]*?[)\]]| in \S+$"
_TAIL = rf"(s|_?0|[ _-]?({POSITION}|start|[cmk]?m))?"
_NAMINGS = (  # of x, y and z. ParaView writes Points:0
    [rf"({POSITION}|start)?[ _:.-]?{axis}{_TAIL}|points[:_]{n}" for n, axis in enumerate("xyz")],
    [f"(lon|longitude|easting){_TAIL}", f"(lat|latitude|northing){_TAIL}", "pressure|lev(el)?"],
)
_HEIGHT = r"(z|depth|height|elevation|alt|altitude)s?([ _].*)?"
_RELEASE_TIME = r"((release|start|launch|deploy)\w*?[ _]?)?(date|time|date[ _]?time)"
_DEFAULT_NAMES = r"(V|Var|X)1 \1[2]( \1[3])?|0 1( 2)?"  # of R, MATLAB and pandas
_RADIUS = rf"(r|rho|radius|psi|\u03c1)(_\w+|{_TAIL})"
_ANGLE = rf"(phi|theta|zeta|angle|[\u03b8\u03c6\u03d5])(_\w+|{_TAIL})"
_SYMBOL = r"|\w[\dxyz]?|\w+[_:.]\w+|var\d|id|index|time|step|name|label|particle"  # u, px, B_x


class Choice(NamedTuple):
    """The choice of columns: what the user asked for, and what the readers took and warn of.

    Attributes:
        wanted: The user's names or positions, or none.
        taken: The names of the chosen columns, in the order of the axes.
    """

    wanted: list[str]
    is_cylindrical: bool
    caveats: list[str]
    taken: list[str]


def choose(names: list[str], first: list[str], choice: Choice) -> list[int]:
    """Return the columns of x, y and perhaps z. `first` is the first row; a name may be ""."""
    columns = _columns(names, first, choice)
    choice.taken[:] = [names[column] for column in columns]
    return columns


def _columns(names: list[str], first: list[str], choice: Choice) -> list[int]:
    wanted, caveats = choice.wanted, choice.caveats
    cells = list(zip(names, first + [""] * len(names), strict=False))
    shown = listing([f"@{n}={name or cell}" for n, (name, cell) in enumerate(cells, 1)], " ")
    if wanted:
        columns = [_find(name, names, shown) for name in wanted]
        if len(set(columns)) < len(columns):
            raise InputError("--columns gives a column twice")
        return columns
    if re.fullmatch(_DEFAULT_NAMES, " ".join(names).strip()):
        return [n for n, name in enumerate(names) if name]
    axes = axes_of(names)
    if choice.is_cylindrical and is_curvilinear(names):
        found = [[n for n, c in enumerate(cylindrical_axes(names)) if c == axis] for axis in "xyz"]
        if len(found[0]) != 1 or max(map(len, found)) > 1 or any(axes):
            raise InputError(f"its columns are {shown}; choose R, phi and Z with --columns")
        return [column for each in found for column in each]
    if not any(axes) and is_curvilinear(names):
        raise InputError(
            "cylindrical or spherical seeds are not taken; convert them to x, y, z, unless the "
            "field has --coordinates cylindrical"
        )
    if "".join(sorted(axes)) not in ("xy", "xyz"):
        raise InputError(f"its columns are {shown}; if a row holds one position, {REMEDY}")
    others = {bare(name) for name, cell in cells if is_number(cell)} - {"", "id"}
    if "z" not in axes and len(others) > 2:
        caveats.append(f"the seeds are taken as 2-D, as no z is in {shown}; to end this, {REMEDY}")
    if is_geographic(names) and (times := _matching(_RELEASE_TIME, names)):
        caveats.append(
            f"its column {times[0]} is not used: all seeds start together; to end this, {REMEDY}"
        )
    return [axes.index(axis) for axis in "xyz" if axis in axes]


def axes_of(names: list[str]) -> list[str]:
    """Return x, y, z or "" for each name; all are "" unless both x and y are there."""
    for naming in _NAMINGS:
        x, y, z = (_matching(pattern, names) for pattern in naming)
        if x and y:
            x = [name for name in x if name != "X"] or x  # X is also R's name for row numbers
            z = z or _matching(_HEIGHT, names)
            return ["x" if n in x else "y" if n in y else "z" if n in z else "" for n in names]
    return [""] * len(names)


def cylindrical_axes(names: list[str]) -> list[str]:
    """Return x for R, y for phi, z for Z or "" for each name."""
    patterns = {"x": rf"(r|radius)(_\w+|{_TAIL})", "y": _ANGLE, "z": f"z{_TAIL}|{_HEIGHT}"}
    return [next((c for c, p in patterns.items() if _matching(p, [name])), "") for name in names]


def is_geographic(names: list[str]) -> bool:
    return bool(_matching(_NAMINGS[1][0], names))


def has_names(names: list[str], wanted: list[str]) -> bool:
    """Whether these are the names sought: the wanted ones, or else x and y."""
    sought = {bare(name) for name in wanted if not name.lstrip("@").isdecimal()}
    return sought <= set(map(bare, names)) if sought else any(axes_of(names))


def are_symbols(names: list[str]) -> bool:
    """Whether all of these look like the names of columns, and not like the words of a title."""
    known = "|".join([_SYMBOL, _HEIGHT, _RADIUS, _ANGLE, *_NAMINGS[0], *_NAMINGS[1]])
    return _matching(known, names) == names


def is_curvilinear(names: list[str]) -> bool:
    return bool(_matching(_RADIUS, names) and _matching(f"{_ANGLE}|z", names))


def bare(name: str) -> str:
    """Return the name in lower case, without curly quotes or a unit as in "X [m]" or "x/m"."""
    return re.sub(rf"{UNIT}|/.*|[\u2018-\u201e]", "", name).lower()


def _find(name: str, names: list[str], shown: str) -> int:
    found = [n for n, other in enumerate(names) if name in (other, f"{n + 1}", f"@{n + 1}")]
    found = found or [n for n, other in enumerate(names) if bare(other) == name.lower()]
    if len(found) != 1:
        raise InputError(f"{name!r} in --columns is not just one of its columns, {shown}")
    return found[0]


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, bare(name))]
