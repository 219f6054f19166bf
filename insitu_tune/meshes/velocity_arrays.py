"""Which arrays of a mesh or a file hold the velocity, and in what order, by their names."""

import re
from collections.abc import Mapping, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import GRIDS

_COMPASS = ("east", "north", "up"), ("zonal", "meridional", "vertical")
_AXIS_LETTERS = ("xyz", "uvw", "012", "123", *_COMPASS)
_LABELS = (
    [rf"(.*[\W_]|vel(ocity)?|[a-w])?{letter}([\W_].*)?" for letter in "xyz"],
    [rf"{letter}(vel.*|[\W_].*)?" for letter in "uvw"],
    ["i|e|(east|zonal|lon).*", "j|n|(north|meridional|lat).*", "k|u|(up|down|vertical).*"],
    [rf"\D*{digit}" for digit in "123"],
    [rf"\D*{digit}" for digit in "012"],
)
VELOCITY_NAME = re.compile(r"u|v|vel.*|vec(tors?)?", re.IGNORECASE)


class MissingArrayError(InputError):
    """A data set lacks what is sought, which another region of the mesh may have."""


def choose_arrays(
    widths: Mapping[str, int], wanted: str | None, dimensions: int, option: str = "--array"
) -> list[str]:
    """Return one vector array's name, or the names of the components.

    Args:
        widths: Each array's number of components.
        wanted: The user's choice: a name, or one a component, separated by commas.
        dimensions: How many components the grid needs.
        option: What the user calls `wanted`.
    """
    listing = ", ".join(f"{name} ({width})" for name, width in widths.items()) or "none"
    arrays = f"its arrays, with their components: {listing}"
    if wanted is not None:
        names = [wanted] if wanted in widths else [name.strip() for name in wanted.split(",")]
        if missing := [name for name in names if name not in widths]:
            raise MissingArrayError(f"there is no array {missing[0]!r}; {arrays}")
        found = [widths[name] for name in names]
        if not dimensions <= sum(found) <= 3 or (len(found) > 1 and set(found) != {1}):
            raise InputError(f"{wanted!r} is not a vector of {dimensions} components; {arrays}")
        refuse_curved_axes(names, "components")
        return names
    choices = [[name] for name, width in widths.items() if dimensions <= width <= 3]
    # Beside u, v and w, a vector called "vorticity" is not obviously the one.
    if not any(VELOCITY_NAME.fullmatch(name) for (name,) in choices):
        choices += component_sets([n for n, w in widths.items() if w == 1], dimensions)
    if not choices:
        refuse_curved_axes(list(widths), "arrays")
        raise MissingArrayError(
            f"it has no vectors (name scalar components as {option} u,v,w); {arrays}"
        )
    if len(choices) > 1:
        offer = " or ".join(repr(",".join(names)) for names in choices)
        raise InputError(f"it has several vectors; choose with {option}: {offer}")
    return choices[0]


def component_sets(scalars: list[str], dimensions: int) -> list[list[str]]:
    """Find names that differ only in their axis: u, v, w; vel_x, vel_y; or east, north."""
    by_lower = {name.lower(): name for name in scalars}
    sets = []
    for letters in _AXIS_LETTERS:
        for name in by_lower:
            for match in re.finditer(letters[0], name):
                family = [name[: match.start()] + c + name[match.end() :] for c in letters]
                numbered = letters[0].isdigit()  # species1, species2 are no velocity
                if (
                    name != "x"
                    and all(member in by_lower for member in family[:dimensions])
                    and (not numbered or name.startswith(("u", "v")))
                ):
                    sets.append([by_lower[m] for m in family if m in by_lower])
    return sets


def component_axes(labels: Sequence[str]) -> str:
    """Return "zyx" for components that are labelled so, or "" if the labels name no axes."""
    refuse_curved_axes(labels, "components")
    for patterns in _LABELS if labels else ():
        found = [
            next((c for c, p in zip("xyz", patterns, strict=True) if re.fullmatch(p, label)), "")
            for label in map(str.lower, labels)
        ]
        if all(found) and len(set(found)) == len(found):
            return "".join(found)
    return ""


def refuse_curved_axes(names: Sequence[str], what: str) -> None:
    """Raise if some of the names are like r and phi, or v_r and v_theta."""
    for name in names:
        if radial := re.fullmatch(r"(?i)(.*?)(radial|radius|rad|r)(_.*|[cfv]?)", name):
            before, after = re.escape(radial[1]), re.escape(radial[3])
            angle = f"(?i){before}(phi|ph|theta|th|azimuth(al)?|tangential|toroidal){after}"
            if angles := [other for other in names if re.fullmatch(angle, other)]:
                raise InputError(
                    f"its {what} {name} and {angles[0]} are those of cylindrical or spherical "
                    f"coordinates; {GRIDS}"
                )


def component_order(labels: Sequence[str]) -> list[int]:
    """Return the order that brings labelled components to x, y, z; empty if they are in it."""
    axes = component_axes(labels) if all(labels) and len(labels) > 1 else ""
    return [] if list(axes) == sorted(axes) else [axes.index(letter) for letter in sorted(axes)]
