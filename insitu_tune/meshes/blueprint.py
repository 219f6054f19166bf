"""A domain of a Conduit Blueprint mesh."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block_table import Signature, frozen
from insitu_tune.core.checks import as_count, as_floats
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable, not_on_host
from insitu_tune.meshes.conduit_tree import fetch
from insitu_tune.meshes.geometry import GRIDS, Frame, Lines, straight_lines, value_shape
from insitu_tune.meshes.ghosts import GhostField
from insitu_tune.meshes.structured import RectilinearMesh, as_grid
from insitu_tune.meshes.velocity_arrays import choose_arrays

_Tree = Mapping[str, Any]
_STRUCTURED = ("uniform", "rectilinear", "structured")
_PADDING = ("offsets", "strides")


def particles_only(domain: _Tree) -> str | None:
    """If every topology of the domain is a set of points, name the first."""
    topologies = fetch(domain, "topologies")
    if topologies and all(_is_particles(domain, name) for name in topologies):
        return f"the topology {next(iter(topologies))!r} is particles (point elements)"
    return None


def blueprint_level(domain: _Tree) -> int:
    """Return the domain's AMR level. A nest set tells only whether the domain has a parent."""
    for level in (fetch(domain, f"state/{name}", None) for name in ("level", "level_id")):
        if isinstance(level, Integral):
            return int(level)
    nestsets = fetch(domain, "nestsets", {}).values()
    windows = (window for each in nestsets for window in fetch(each, "windows", {}).values())
    return int(any(fetch(window, "domain_type", None) == "parent" for window in windows))


def blueprint_mesh(
    domain: _Tree, wanted: str | None, ghost_fields: Sequence[str]
) -> RectilinearMesh:
    meshes = [name for name in fetch(domain, "topologies") if not _is_particles(domain, name)]
    if meshes and not any(
        fetch(domain, f"topologies/{name}/type") in _STRUCTURED for name in meshes
    ):
        _check_type(domain, meshes[0])  # a mesh that we cannot take is named before its fields
    fields, names = _fields(domain, wanted)
    homes = {(fetch(fields[n], "topology"), _on_cells(fields[n], n)) for n in names}
    if len(homes) > 1:
        raise InputError(f"{', '.join(names)} are not all on one topology's vertices or elements")
    ((topology, on_cells),) = homes
    _check_type(domain, topology)
    ghosts = [n for n in ghost_fields if fetch(fields.get(n), "topology", None) == topology]
    fields = {name: _on_host(fields[name], f"fields/{name}") for name in [*names, *ghosts]}
    lines, frame, spacing = _grid(domain, topology, np.size(_components(fields[names[0]])[0]))

    def values(name: str) -> list[NDArray[Any]]:
        shape = value_shape(list(map(len, lines)), _on_cells(fields[name], name))
        return [_shaped(part, shape, fields[name], name) for part in _components(fields[name])]

    flags = [GhostField(name, values(name)[0], _on_cells(fields[name], name)) for name in ghosts]
    components = [part for name in names for part in values(name)]
    return RectilinearMesh(lines, frame, spacing, components, on_cells, flags)


def blueprint_signature(
    domain: _Tree, wanted: str | None, ghost_fields: Sequence[str]
) -> Signature | None:
    """Return all that `blueprint_mesh` reads of a domain. A malformed one may raise anything."""
    fields, names = _fields(domain, wanted)
    home = fields[names[0]]["topology"]
    topology = domain["topologies"][home]
    if topology["type"] not in ("uniform", "rectilinear"):  # each point must be checked
        return None
    coordset = domain["coordsets"][topology["coordset"]]
    if coordset["type"] == "uniform":
        places = coordset.get("origin", {})
        grid = tuple(coordset["dims"].items()), tuple(coordset.get("spacing", {}).items())
        x, y, z = places.get("x"), places.get("y"), places.get("z")
    else:
        places = coordset["values"]
        grid = tuple(map(len, places.values())), ()
        x, y, z = frozen(places.get("x")), frozen(places.get("y")), frozen(places.get("z"))
    form = [coordset["type"], grid, tuple(coordset), tuple(places), home, names]
    sources: list[Any] = []
    for name in names:
        values = fields[name]["values"]
        sources += values.values() if type(values) is dict else _whole_or_parts(values)
        form += type(values) is np.ndarray, _arrangement(fields[name])
    for name in ghost_fields:
        if name in fields:
            form += name, _arrangement(fields[name]), frozen(fields[name]["values"])
    return Signature(tuple(form), (x, y, z), sources)


def _whole_or_parts(values: Any) -> Sequence[Any]:
    return values if type(values) is tuple else (values,)


def _arrangement(field: _Tree) -> tuple[Any, ...]:
    padding = frozen([field.get(key, "") for key in _PADDING]) if len(field) > 3 else ()
    return field["topology"], field["association"], padding


def _fields(domain: _Tree, wanted: str | None) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the fields that may be used, and the names of the velocity's."""
    fields = {
        name: field
        for name, field in domain.get("fields", {}).items()
        if isinstance(field, dict)
        and field.get("values") is not None
        and (wanted or not _is_particles(domain, field.get("topology")))
    }
    return fields, _chosen(tuple([(n, _width(f["values"])) for n, f in fields.items()]), wanted)


@lru_cache(64)
def _chosen(widths: tuple[tuple[str, int], ...], wanted: str | None) -> tuple[str, ...]:
    return tuple(choose_arrays(dict(widths), wanted, 2, "field"))


def _is_particles(domain: _Tree, topology: object) -> bool:
    found = fetch(domain.get("topologies"), str(topology), None)
    kind = found.get("type") if isinstance(found, dict) else None
    if kind == "unstructured":
        return bool(fetch(found, "elements/shape", None) == "point")
    return bool(kind == "points")


def _on_host(tree: Any, path: str) -> Any:
    """Return `tree` with every array readable. A GPU array that can copy itself is copied."""
    if isinstance(tree, dict):
        return {name: _on_host(child, f"{path}/{name}") for name, child in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_on_host(part, path) for part in tree)
    if hasattr(tree, "__cuda_array_interface__"):
        try:
            tree = tree.__array__()
        except Exception as error:
            raise not_on_host(f"{path} is on a GPU") from error
    check_readable(tree, path)
    return tree


def _width(values: Any) -> int:
    """Return the number of components, without reading any value."""
    if isinstance(values, dict):
        return len(values)
    if interface := getattr(values, "__cuda_array_interface__", None):
        shape = interface["shape"]
        return int(shape[1]) if len(shape) == 2 and shape[1] in (2, 3) else 1
    return len(_components({"values": values}))


def _components(field: _Tree) -> list[Any]:
    """Return the components in the order of the children, whatever their names, as Ascent does."""
    values = field["values"]
    if isinstance(values, Mapping):
        return list(values.values())
    if isinstance(values, tuple) and not any(map(np.isscalar, values)):
        return list(values)
    interleaved = isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] in (2, 3)
    return list(values.T) if interleaved else [values]


def _on_cells(field: _Tree, name: str) -> bool:
    if (association := field.get("association")) not in ("vertex", "element"):
        raise InputError(f"{name} must have the association vertex or element, not {association}")
    return bool(association == "element")


def _shaped(part: Any, shape: tuple[int, ...], layout: _Tree, name: str) -> NDArray[Any]:
    """View flat values as `[i, j, k]`. `layout` may have offsets and strides, to skip padding."""
    values = as_floats(part) if np.ma.is_masked(part) else np.asarray(part)
    if "offsets" not in layout and "strides" not in layout:
        return as_grid(values, shape, name)
    offsets = np.append(np.asarray(layout.get("offsets", 0), np.int64), [0, 0])[:3]
    packed = np.cumprod([1, *(offsets + shape)[:2]])
    strides = np.append(np.asarray(layout.get("strides", packed), np.int64), [0, 0])[:3]
    first, last = offsets @ strides, (offsets + shape - 1) @ strides
    if values.ndim != 1 or min(*offsets, *strides) < 0 or last >= len(values):
        raise InputError(f"the offsets and strides of {name} reach outside its values")
    return np.lib.stride_tricks.as_strided(values[first:], shape, strides * values.strides[0])


def _check_type(domain: _Tree, topology: str) -> None:
    kind = str(fetch(domain, f"topologies/{topology}/type"))
    if kind not in _STRUCTURED:
        shape = fetch(domain, f"topologies/{topology}/elements/shape", None)
        what = f"{kind} ({shape} elements)" if shape else kind
        raise InputError(f"the topology {topology!r} is {what}; {GRIDS}")


def _by_axis(coordset: _Tree, key: str, names: Sequence[str], default: float) -> list[float]:
    given = coordset.get(key, {})
    if not isinstance(given, Mapping) or not given.keys() <= set(names):
        raise InputError(f"a coordset's {key} must have the children {', '.join(names)}")
    numbers = [float(given.get(name, default)) for name in names]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"a coordset's {key} must be finite, not {numbers}")
    return numbers


def _grid(
    domain: _Tree, topology: str, value_count: int
) -> tuple[Lines, Frame, list[float] | None]:
    """Return the points along i, j and k, their frame, and their spacing if it is even."""
    kind = fetch(domain, f"topologies/{topology}/type")
    path = f"coordsets/{fetch(domain, f'topologies/{topology}/coordset')}"
    coordset = _on_host(fetch(domain, path), path)
    parts = (coordset.get(key) for key in ("values", "origin", "spacing"))
    axes = {name for part in parts if isinstance(part, Mapping) for name in part}
    if axes & {"r", "dr", "theta", "phi"}:
        raise InputError(f"the mesh is curvilinear, in cylindrical or spherical axes; {GRIDS}")
    if fetch(domain, f"{path}/type") == "uniform":
        fetch(domain, f"{path}/dims/j")
        counts = [as_count(fetch(coordset, f"dims/{n}", 1), f"dims/{n}", 1) for n in "ijk"]
        if max(counts) > value_count + 1:  # before so many points fill the memory
            raise InputError(f"{path}/dims are {counts}, but the field has {value_count} values")
        origin = _by_axis(coordset, "origin", ("x", "y", "z"), 0.0)
        spacing = _by_axis(coordset, "spacing", ("dx", "dy", "dz"), 1.0)
        lines = [o + d * np.arange(n) for o, d, n in zip(origin, spacing, counts, strict=True)]
        return lines, (0, 1, 2), spacing
    for axis in "xy":
        fetch(domain, f"{path}/values/{axis}")
    given = [coordset["values"][axis] for axis in "xyz" if axis in coordset["values"]]
    if kind != "structured":
        return [np.array(line, np.float64, ndmin=1) for line in [*given, 0][:3]], (0, 1, 2), None
    dims_path = f"topologies/{topology}/elements/dims"
    dims = _on_host(fetch(domain, dims_path), dims_path)
    shape = tuple(as_count(dims.get(n, 0), f"elements/dims/{n}") + 1 for n in "ijk")
    points = [_shaped(part, shape, dims, path) for part in given]
    lines, frame = straight_lines([*points, np.zeros_like(points[0])][:3])
    return lines, frame, None
