"""Bring the chosen columns of a seed file to R, phi in radians, and Z."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.files.coordinate_systems import ANGLE
from insitu_tune.files.seeds.columns import Choice, bare, cylindrical_axes, is_geographic

_DEGREES = r"(?<![a-z])deg(rees?|s)?\b|\u00b0"


def cylindrical_seeds(seeds: NDArray[np.float64], choice: Choice, text: str) -> NDArray[np.float64]:
    """Return `(n, 3)` seeds. `text` is that of the file, whose header may give phi's unit."""
    names, axes = choice.taken, "".join(cylindrical_axes(choice.taken))
    if is_geographic(names) and not choice.wanted:
        raise InputError("its seeds are longitudes and latitudes, but the field is cylindrical")
    if seeds.shape[1] == 2:
        if axes not in ("xy", "xz"):
            raise InputError("its second column may be phi or Z; name them R and Z, or R and phi")
        seeds = np.insert(seeds, 1 if axes == "xz" else 2, 0.0, axis=1)
    if seeds[:, 1].any() and _is_in_degrees(names[1] if names else "", text):
        return seeds * [1, math.pi / 180, 1]
    if np.abs(seeds[:, 1]).max(initial=0) > 2.001 * math.pi:
        choice.caveats.append("phi is taken as in radians; if it is not, call it 'phi [deg]'")
    return seeds


def _is_in_degrees(name: str, text: str) -> bool:
    after = rf"(?i)(?<![a-z])({re.escape(bare(name)) or ANGLE}|{ANGLE})(\s*[(\[/_]\s*|\s+(in\s+)?)"
    lines = f"{name}\n{text}"
    if re.search(f"{after}({_DEGREES})", lines):
        return True
    if re.search(f"(?i){_DEGREES}", lines) and not re.search(f"{after}rad", lines):
        raise InputError("it mentions degrees; name the column 'phi [deg]' or 'phi [rad]'")
    return False
