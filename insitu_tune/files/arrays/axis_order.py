"""Which axis of a stored array is x, y, z, time or the components."""

import itertools
import re
from collections.abc import Callable, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.messages import offer

_USUAL = re.compile(r"(t?c?|ct)(z?yx|xyz?)|t?(z?yx|xyz?)c")
_LEGEND = "x, y, z, t for time, and c for the components of one array"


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
