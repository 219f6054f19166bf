"""Which of a file's arrays hold the velocity."""

import re
from collections.abc import Mapping

from insitu_tune.core.errors import InputError

_AXIS_LETTERS = ("xyz", "uvw", "012", "123")
VELOCITY_NAME = re.compile(r"u|v|vel.*|vec(tors?)?", re.IGNORECASE)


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
            raise InputError(f"there is no array {missing[0]!r}; {arrays}")
        found = [widths[name] for name in names]
        if not dimensions <= sum(found) <= 3 or (len(found) > 1 and set(found) != {1}):
            raise InputError(f"{wanted!r} is not a vector of {dimensions} components; {arrays}")
        return names
    choices = [[name] for name, width in widths.items() if dimensions <= width <= 3]
    # Beside u, v and w, a vector called "vorticity" is not obviously the one.
    if not any(VELOCITY_NAME.fullmatch(name) for (name,) in choices):
        choices += component_sets([n for n, w in widths.items() if w == 1], dimensions)
    if not choices:
        raise InputError(f"it has no vectors (name scalar components as {option} u,v,w); {arrays}")
    if len(choices) > 1:
        offer = " or ".join(repr(",".join(names)) for names in choices)
        raise InputError(f"it has several vectors; choose with {option}: {offer}")
    return choices[0]


def component_sets(scalars: list[str], dimensions: int) -> list[list[str]]:
    """Find names that differ only in an axis letter: u, v, w or vel_x, vel_y, vel_z."""
    by_lower = {name.lower(): name for name in scalars}
    sets = []
    for letters in _AXIS_LETTERS:
        for name in by_lower:
            for match in re.finditer(letters[0], name):
                family = [name[: match.start()] + c + name[match.end() :] for c in letters]
                numbered = letters.isdigit()  # species1, species2 are no velocity
                if (
                    name != "x"
                    and all(member in by_lower for member in family[:dimensions])
                    and (not numbered or name.startswith(("u", "v")))
                ):
                    sets.append([by_lower[m] for m in family if m in by_lower])
    return sets
