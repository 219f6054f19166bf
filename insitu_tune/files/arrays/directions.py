"""Which way each stored component of the velocity points."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.coordinate_systems import IF_CYLINDRICAL
from insitu_tune.meshes.velocity_arrays import component_axes, component_sets, refuse_curved_axes

# Only whole phrases count: a long name may also say "negative downward", or "down-sampled".
_STATED_WAY = re.compile(
    r"^(?:.*_)?(up|down)(?:ward\b|ward_|$)|positive[ :=]+(up|down)|(up|down)(?:wards?)? positive"
    r"|\((up|down)wards?\)"
)


def find_directions(
    parts: Sequence[Variable],
    labels: Sequence[str],
    sizes: Mapping[str, int],
    z_line: Variable | None,
) -> tuple[str, float, list[str]]:
    """Return each stored component's axis, as in "zyx", the sign of the vertical one, and caveats.

    `parts` are one vector, whose components may have `labels`, or one scalar a component. The sign
    is -1 if the vertical component is stated to point against its axis.
    """
    stored = [parts[0]] * sizes["c"] if "c" in sizes else list(parts)
    refuse_curved_axes(labels, "components", IF_CYLINDRICAL)
    long = [letter for letter in "xyz" if sizes.get(letter, 1) > 1]
    caveats = []
    if not (axes := component_axes(labels)):
        named_x_and_y = component_sets([part.leaf for part in parts], 2)
        in_plane = len(stored) == len(long) == 2 and not named_x_and_y
        axes = "".join(long) if in_plane else "xyz"[: len(stored)]
        if labels:
            caveats.append(f"its components {', '.join(labels)} are taken as {', '.join(axes)}")
    for letter in sorted(set(long) - set(axes)):
        caveats.append(f"two components are read, so the velocity along {letter} is taken as 0")

    if "z" not in axes or "z" not in long:
        return axes, 1.0, caveats
    w = stored[axes.index("z")]
    if cf.is_kind(w.text("units"), "[pressure] / [time]"):  # it points along its own axis
        return axes, 1.0, caveats
    axis_way = "down" if z_line and _grows_downward(z_line) else "up"
    texts = [w.text("positive"), w.text("standard_name"), w.text("long_name"), w.leaf]
    way = _stated_way([labels[axes.index("z")], *texts] if labels else texts)
    if not way and axis_way == "down":
        caveats.append(
            f"z grows downward and {w.leaf} states no direction, so a positive {w.leaf} sinks"
        )
    return axes, 1.0 if way in ("", axis_way) else -1.0, caveats


def component_labels(vector: Variable, axis: int, others: Mapping[str, Variable]) -> list[str]:
    """Find the components' labels: texts or numbers along their axis, or an attribute."""
    count = vector.shape[axis]
    found = [list(vector.labels[axis])] if vector.labels else []
    for key in ("components", "component_names", "component_labels"):
        found.append(re.findall(r"[^\s,;\[\]()'\"]+", " ".join(vector.texts(key))))
    if vector.scales and (scale := others.get(vector.scales[axis])) and scale.shape == (count,):
        found.append([f"{number:g}" for number in scale.read((slice(0, count),))])
    return next((labels for labels in found if len(labels) == count), [])


def _stated_way(texts: Sequence[str]) -> str:
    """Return "up", "down" or "", by the first text that says."""
    matches = (_STATED_WAY.search(text.lower()) for text in texts)
    return next((next(filter(None, match.groups())) for match in matches if match), "")


def _grows_downward(line: Variable) -> bool:
    if positive := line.text("positive").lower():
        return positive == "down"
    if cf.is_kind(line.text("units"), "[pressure]"):
        return True
    names = line.text("standard_name"), line.text("long_name"), line.leaf
    if not any(re.match(r"(?i)(\w*|\w+ )depth", name) for name in names):
        return False
    first_two = line.read(tuple(slice(0, 2) for _ in line.shape))
    return bool(np.nansum(first_two) >= 0)  # some write depths as negative heights
