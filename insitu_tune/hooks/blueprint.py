"""A domain of a Conduit Blueprint mesh."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.values import as_count
from insitu_tune.files.geometry import GRIDS, straight_lines
from insitu_tune.files.vectors import choose_arrays
from insitu_tune.hooks.patch import Marks, Patch, as_grid, value_shape
from insitu_tune.hooks.tree import fetch

_Tree = Mapping[str, Any]
_Lines = list[NDArray[np.float64]]


def blueprint_patch(domain: _Tree, wanted: str | None, ghost_fields: Sequence[str]) -> Patch:
    fields = {
        n: f for n, f in fetch(domain, "fields", {}).items() if fetch(f, "values", None) is not None
    }
    widths = {name: len(_components(field)) for name, field in fields.items()}
    topologies = fetch(domain, "topologies")
    if len(topologies) == 1:  # so that a mesh that we cannot take is named before its fields
        _checked_type(domain, next(iter(topologies)))
    names = choose_arrays(widths, wanted, 2, "field")
    homes = {(fetch(fields[n], "topology"), _on_cells(fields[n], n)) for n in names}
    if len(homes) > 1:
        raise InputError(f"{', '.join(names)} are not all on one topology's vertices or elements")
    ((topology, on_cells),) = homes
    lines, spacing, frame = _grid(domain, topology)

    def values(name: str) -> list[NDArray[Any]]:
        shape = value_shape(lines, _on_cells(fields[name], name))
        return [_shaped(part, shape, fields[name], name) for part in _components(fields[name])]

    marks = [
        Marks(name, values(name)[0], _on_cells(fields[name], name))
        for name in ghost_fields
        if fetch(fields.get(name), "topology", None) == topology
    ]
    components = [part for name in names for part in values(name)]
    return Patch(lines, components, on_cells, marks, spacing, frame)


def _components(field: _Tree) -> list[Any]:
    """In the order of the children, whatever their names, as Ascent takes them."""
    values = field["values"]
    if isinstance(values, Mapping):
        return list(values.values())
    if isinstance(values, tuple) and all(np.ndim(part) for part in values):
        return list(values)
    interleaved = isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] in (2, 3)
    return list(values.T) if interleaved else [values]


def _on_cells(field: _Tree, name: str) -> bool:
    if (association := field.get("association")) not in ("vertex", "element"):
        raise InputError(f"{name} must have the association vertex or element, not {association}")
    return bool(association == "element")


def _shaped(part: Any, shape: tuple[int, ...], layout: _Tree, name: str) -> NDArray[Any]:
    """`layout` may have offsets and strides, which skip padding."""
    values = np.asarray(part)
    if "offsets" not in layout and "strides" not in layout:
        return as_grid(values, shape, name)
    offsets = np.append(np.asarray(layout.get("offsets", 0), np.int64), [0, 0])[:3]
    packed = np.cumprod([1, *(offsets + shape)[:2]])
    strides = np.append(np.asarray(layout.get("strides", packed), np.int64), [0, 0])[:3]
    first, last = offsets @ strides, (offsets + shape - 1) @ strides
    if values.ndim != 1 or min(*offsets, *strides) < 0 or last >= len(values):
        raise InputError(f"the offsets and strides of {name} reach outside its values")
    return np.lib.stride_tricks.as_strided(values[first:], shape, strides * values.strides[0])


def _checked_type(domain: _Tree, topology: str) -> str:
    kind = str(fetch(domain, f"topologies/{topology}/type"))
    if kind not in ("uniform", "rectilinear", "structured"):
        shape = fetch(domain, f"topologies/{topology}/elements/shape", None)
        what = f"{kind} ({shape} elements)" if shape else kind
        raise InputError(f"the topology {topology!r} is {what}; {GRIDS}")
    return kind


def _by_axis(coordset: _Tree, key: str, names: Sequence[str], default: float) -> list[float]:
    given = coordset.get(key, {})
    if not isinstance(given, Mapping) or not given.keys() <= set(names):
        raise InputError(f"a coordset's {key} must have the children {', '.join(names)}")
    return [float(given.get(name, default)) for name in names]


def _grid(domain: _Tree, topology: str) -> tuple[_Lines, list[float] | None, Sequence[int]]:
    """Return the points along i, j and k, their spacing if it is even, and their frame."""
    kind = _checked_type(domain, topology)
    path = f"coordsets/{fetch(domain, f'topologies/{topology}/coordset')}"
    coordset = fetch(domain, path)
    parts = (coordset.get(key) for key in ("values", "origin", "spacing"))
    axes = {name for part in parts if isinstance(part, Mapping) for name in part}
    if axes & {"r", "dr", "theta", "phi"}:
        raise InputError(f"the mesh is curvilinear, in cylindrical or spherical axes; {GRIDS}")
    if fetch(domain, f"{path}/type") == "uniform":
        fetch(domain, f"{path}/dims/j")
        counts = [as_count(fetch(coordset, f"dims/{n}", 1), f"dims/{n}", 1) for n in "ijk"]
        origin = _by_axis(coordset, "origin", ("x", "y", "z"), 0.0)
        spacing = _by_axis(coordset, "spacing", ("dx", "dy", "dz"), 1.0)
        lines = [o + d * np.arange(n) for o, d, n in zip(origin, spacing, counts, strict=True)]
        return lines, spacing, (0, 1, 2)
    given = [fetch(domain, f"{path}/values/{axis}") for axis in "xy"]
    given += [coordset["values"]["z"]] if "z" in coordset["values"] else []
    if kind != "structured":
        return [np.array(line, np.float64, ndmin=1) for line in [*given, 0][:3]], None, (0, 1, 2)
    dims = fetch(domain, f"topologies/{topology}/elements/dims")
    shape = tuple(as_count(dims.get(n, 0), f"elements/dims/{n}") + 1 for n in "ijk")
    points = [_shaped(part, shape, dims, path) for part in given]
    lines, frame = straight_lines(np.stack([*points, np.zeros_like(points[0])][:3], axis=-1))
    return lines, None, frame
