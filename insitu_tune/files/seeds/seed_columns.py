"""Which of some named columns or arrays are x, y and z."""

import re
from collections.abc import Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.roles import role_of_name
from insitu_tune.files.request import listing

REMEDY = "choose x, y and z with --columns, by name or by position from 1"
_CARTESIAN = re.compile(  # "x", "seed_x", "x0", "x-coord" and ParaView's "Points:0"
    r"(?:(?:seed|pos|position|coords?|coordinates?|start|points?)[ _:.-]?)?([xyz])"
    r"(?:_?0|[ _-]?(?:pos|position|coord|coordinate|seed|start|[cmk]?m))?|points[:_ .]([012])"
)
_MADE_UP = re.compile(r"(?:V|(?i:var|x|col|column|seeds?|points?|pos|positions?|coords?))?_?(\d)")
_RADIUS = re.compile(r"(r|rho|radius|psi|\u03c1)(\d|_\w+)?")
_ANGLE = re.compile(r"(phi|theta|zeta|azimuth|angle|[\u03b8\u03c6\u03d5])(\d|_\w+)?")


def choose(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return the columns of x, y and perhaps z. A column with no name is called ""."""
    if wanted:
        columns = [_find(name, names, by_name="0" in wanted) for name in wanted]
        if len(set(columns)) < len(columns):
            raise InputError("--columns gives a column twice")
        return columns
    axes = axes_of(names)
    if "".join(sorted(axes)) not in ("xy", "xyz"):
        raise InputError(f"it has {listing(names)}, not one each of x, y and z; {remedy(names)}")
    return [axes.index(axis) for axis in "xyz" if axis in axes]


def remedy(names: Sequence[str]) -> str:
    if is_curvilinear(names):
        return "cylindrical or spherical seeds are not taken, and --columns converts nothing"
    return f"if it holds positions, {REMEDY}"


def axes_of(names: Sequence[str]) -> list[str]:
    """Return x, y, z or "" for each name; all are "" unless both x and y are there."""
    # Beside a plain x, x/L is a ratio and X is what R calls row numbers. nx is a normal.
    plain = [bare(n) * (not re.fullmatch("X|[xyz]/.*", n) or bare(n) not in names) for n in names]
    cartesian = [(m[1] or "xyz"[int(m[2])]) if m else "" for m in map(_CARTESIAN.fullmatch, plain)]
    roles = [role_of_name(re.sub("^elev(ation)?$", "z", n)) * (n[:-1] != "n") for n in plain]
    # V1, V2, V3 say nothing, so they are the axes only with no more than an index beside them.
    digits = [match[1] if match else "" for match in map(_MADE_UP.fullmatch, names)]
    run = "".join(sorted(digits))
    if run not in ("01", "012", "12", "123") or len(names) > len(run) + 1:
        digits = []
    for axes in (cartesian, roles, [digit and "xyz"[run.index(digit)] for digit in digits]):
        if "x" in axes and "y" in axes:
            return [axis if axis in "xyz" else "" for axis in axes]
    return [""] * len(names)


def has_names(names: Sequence[str], wanted: Sequence[str] = ()) -> bool:
    """Whether these are the names sought: the wanted ones, or else x and y."""
    sought = {bare(name) for name in wanted if not name.lstrip("@").isdecimal()}
    return sought <= set(map(bare, names)) if sought else any(axes_of(names))


def is_curvilinear(names: Sequence[str]) -> bool:
    plain = re.findall(r"\w+", " ".join(names).lower())
    radius, angle = (any(map(pattern.fullmatch, plain)) for pattern in (_RADIUS, _ANGLE))
    return (radius and angle) or {"r", "z"} <= set(plain)


def bare(name: str) -> str:
    """Return the name in lower case, without a unit as in "X [m]" or "x/L"."""
    return re.sub(r"(?<=\w)\s*[(\[/].*", "", name).lower()


def _find(name: str, names: Sequence[str], by_name: bool) -> int:
    """Positions count from 1, so numbers among which is 0 can only be names."""
    found = [n for n, other in enumerate(names) if other == name]
    found = found or [n for n, other in enumerate(names) if bare(other) == name.lower()]
    if not by_name:
        found += [n for n in range(len(names)) if name.removeprefix("@") == str(n + 1)]
    if len(set(found)) != 1:
        there = listing([f"@{n} {other}".strip() for n, other in enumerate(names, start=1)])
        raise InputError(
            f"{name!r} in --columns could be {len(found) or 'none'} of its columns, {there}. "
            "Positions count from 1, and with @ before it a number is always a position"
        )
    return found[0]
