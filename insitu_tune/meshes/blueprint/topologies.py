"""The topologies of a domain, and the points of their coordinate sets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.blueprint.cells import element_dimensions
from insitu_tune.meshes.blueprint.fields import (
    components_of,
    is_on_cells,
    is_particles,
    nodes_field,
    shaped,
)
from insitu_tune.meshes.conduit_tree import Tree, fetch, on_host
from insitu_tune.meshes.geometry import GRIDS, Lines

RECTILINEAR = ("uniform", "rectilinear")


def blueprint_dimensions(domain: Tree) -> int:
    """Return the most dimensions that the cells of any topology have."""
    return max((_dimensions(domain, name) for name in fetch(domain, "topologies")), default=2)


def _dimensions(domain: Tree, topology: str) -> int:
    path = f"topologies/{topology}"
    if is_particles(domain, topology):
        return 0
    if (kind := fetch(domain, f"{path}/type")) == "unstructured":
        return element_dimensions(fetch(domain, f"{path}/elements"))
    if kind == "structured":
        return 2 + (min(_structured_shape(domain, topology)[0]) > 1)
    coordset = fetch(domain, f"coordsets/{fetch(domain, f'{path}/coordset')}")
    has_depth = fetch(coordset, "dims/k", 1) != 1 or np.size(fetch(coordset, "values/z", 0)) > 1
    return 2 + bool(has_depth)


def blueprint_kind(domain: Tree) -> str:
    """Say what a domain is that has no volume, by its topology with the most dimensions."""
    name = max(domain["topologies"], key=lambda name: _dimensions(domain, name))
    kinds = "particles (point elements)" if is_particles(domain, name) else "empty"
    return f"the topology {name!r} is {(kinds, 'lines', 'a surface')[_dimensions(domain, name)]}"


def grid_lines(domain: Tree, topology: str, value_count: int) -> tuple[Lines, list[float] | None]:
    """Return the points along x, y and z, and their spacing if the grid is uniform."""
    coordset, path = _coordset(domain, topology)
    if fetch(domain, f"{path}/type") == "uniform":
        fetch(domain, f"{path}/dims/j")
        counts = [as_count(fetch(coordset, f"dims/{n}", 1), f"dims/{n}", 1) for n in "ijk"]
        if max(counts) > value_count + 1:  # before so many points fill the memory
            raise InputError(f"{path}/dims are {counts}, but the field has {value_count} values")
        origin = _by_axis(coordset, "origin", ("x", "y", "z"), 0.0)
        spacing = _by_axis(coordset, "spacing", ("dx", "dy", "dz"), 1.0)
        lines = [o + d * np.arange(n) for o, d, n in zip(origin, spacing, counts, strict=True)]
        return lines, spacing
    given = _values(domain, topology)
    return [np.array(line, np.float64, ndmin=1) for line in [*given, 0][:3]], None


def structured_points(domain: Tree, topology: str) -> list[NDArray[Any]]:
    """Return x, y and z, each indexed `[i, j, k]`."""
    shape, dims = _structured_shape(domain, topology)
    points = [shaped(part, shape, dims, "its coordset") for part in _values(domain, topology)]
    return [*points, np.broadcast_to(points[0].dtype.type(0), shape)][:3]


def unstructured_points(domain: Tree, topology: str) -> list[NDArray[Any]]:
    """Return x, y and any z. MFEM's nodes count, since it leaves the vertices as they move."""
    coordset, path = _coordset(domain, topology)
    if (kind := coordset.get("type")) != "explicit":
        raise InputError(f"{path} must be explicit for an unstructured topology, not {kind}")
    given = _values(domain, topology)
    shape = (np.size(given[0]),)
    if not (name := nodes_field(domain, topology)):
        return [shaped(part, shape, {}, path) for part in given]
    nodes = on_host(fetch(domain, f"fields/{name}"), f"fields/{name}")
    if is_on_cells(nodes, name):
        raise InputError(f"the nodes {name} are not on the vertices")
    return [shaped(part, shape, nodes, name) for part in components_of(nodes)]


def _structured_shape(domain: Tree, topology: str) -> tuple[tuple[int, ...], Tree]:
    """Return the number of points along i, j and k, and the node that may give their strides."""
    path = f"topologies/{topology}/elements/dims"
    dims = on_host(fetch(domain, path), path)
    return tuple(as_count(dims.get(n, 0), f"elements/dims/{n}") + 1 for n in "ijk"), dims


def _coordset(domain: Tree, topology: str) -> tuple[Tree, str]:
    path = f"coordsets/{fetch(domain, f'topologies/{topology}/coordset')}"
    coordset = on_host(fetch(domain, path), path)
    parts = (coordset.get(key) for key in ("values", "origin", "spacing"))
    axes = {name for part in parts if isinstance(part, Mapping) for name in part}
    if axes & {"r", "dr", "theta", "phi"}:
        raise InputError(f"the mesh is in cylindrical or spherical axes; {GRIDS}")
    return coordset, path


def _values(domain: Tree, topology: str) -> list[Any]:
    coordset, path = _coordset(domain, topology)
    for axis in "xy":
        fetch(domain, f"{path}/values/{axis}")
    kind = fetch(domain, f"topologies/{topology}/type")
    lacks_z = kind not in RECTILINEAR and "z" not in coordset["values"]
    if lacks_z and _dimensions(domain, topology) == 3:
        raise InputError(f"the topology {topology!r} has 3-D cells, but {path} has no z")
    return [coordset["values"][axis] for axis in "xyz" if axis in coordset["values"]]


def _by_axis(coordset: Tree, key: str, names: Sequence[str], default: float) -> list[float]:
    given = coordset.get(key, {})
    if not isinstance(given, Mapping) or not given.keys() <= set(names):
        raise InputError(f"a coordset's {key} must have the children {', '.join(names)}")
    numbers = [float(given.get(name, default)) for name in names]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"a coordset's {key} must be finite, not {numbers}")
    return numbers
