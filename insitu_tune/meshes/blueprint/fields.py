"""The fields of a domain: which hold the velocity, and their values."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.checks import as_floats
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.conduit_tree import Tree, fetch
from insitu_tune.meshes.structured import as_grid
from insitu_tune.meshes.velocity_arrays import choose_arrays, missing_scalar

_OLD_BASES = {"Linear": 1, "Quadratic": 2, "QuadraticPos": 2, "Cubic": 3}  # MFEM's, by order


def is_particles(domain: Tree, topology: object) -> bool:
    found = fetch(domain.get("topologies"), str(topology), None)
    kind = found.get("type") if isinstance(found, dict) else None
    if kind == "unstructured":
        return bool(fetch(found, "elements/shape", None) == "point")
    return bool(kind == "points")


def usable_fields(domain: Tree, wanted: str | None) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the fields that may be used, and the names of the velocity's."""
    fields = {
        name: field
        for name, field in domain.get("fields", {}).items()
        if isinstance(field, dict)
        and field.get("values") is not None
        and (wanted or not is_particles(domain, field.get("topology")))
        and not ("basis" in field and name == nodes_field(domain, field.get("topology")))
    }
    return fields, _chosen(tuple([(n, _width(f["values"])) for n, f in fields.items()]), wanted)


def check_scalar(fields: Mapping[str, Any], name: str, topology: str) -> None:
    """Raise unless one of the `usable_fields` is a scalar of this name on this topology."""
    own = {each: field for each, field in fields.items() if field.get("topology") == topology}
    if name not in (scalars := [each for each in own if _width(own[each]["values"]) == 1]):
        raise missing_scalar(name, scalars)


def nodes_field(domain: Tree, topology: object) -> Any:
    """Return the name of the field that holds the points of an MFEM mesh, or None."""
    return fetch(domain, f"topologies/{topology}/grid_function", None)


@lru_cache(64)
def _chosen(widths: tuple[tuple[str, int], ...], wanted: str | None) -> tuple[str, ...]:
    return tuple(choose_arrays(dict(widths), wanted, 2, "field"))


def _width(values: Any) -> int:
    """Return the number of components, without reading any value."""
    if isinstance(values, dict):
        return len(values)
    if interface := getattr(values, "__cuda_array_interface__", None):
        shape = interface["shape"]
        return int(shape[1]) if len(shape) == 2 and shape[1] in (2, 3) else 1
    return len(components_of({"values": values}))


def components_of(field: Tree) -> list[Any]:
    """Return the components in the order of the children, whatever their names, as Ascent does."""
    values = field["values"]
    if isinstance(values, Mapping):
        return list(values.values())
    if isinstance(values, tuple) and not any(map(np.isscalar, values)):
        return list(values)
    interleaved = isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] in (2, 3)
    return list(values.T) if interleaved else [values]


def is_on_cells(field: Tree, name: str) -> bool:
    if "basis" in field:
        return basis_order(field["basis"], name) == 0
    if (association := field.get("association")) not in ("vertex", "element"):
        raise InputError(f"{name} must have the association vertex or element, not {association}")
    return bool(association == "element")


def basis_order(basis: str, name: str) -> int:
    """Return the order of a continuous basis, or 0 for one value an element. Refuse the rest.

    MFEM's fields name a finite element `basis` in place of an association. MFEM numbers the degrees
    of freedom of a continuous (H1) space with the vertices first, and each of those is the field's
    value at its vertex. So any order is exact at the vertices.
    """
    if continuous := re.fullmatch(r"H1(?:Pos|Ser|@\w)?_[23]D_P([1-9]\d*)", basis):
        return int(continuous[1])
    if basis in _OLD_BASES:
        return _OLD_BASES[basis]
    if re.fullmatch(r"L2(_T\d)?_[23]D_P0", basis):
        return 0
    raise InputError(
        f"{name} has MFEM's basis {basis}, whose values are not those at the vertices; project it "
        "onto an H1 space"
    )


def shaped(part: Any, shape: tuple[int, ...], layout: Tree, name: str) -> NDArray[Any]:
    """View flat values as `[i, j, k]`. `layout` may have offsets and strides, to skip padding."""
    values = as_floats(part) if np.ma.is_masked(part) else np.asarray(part)
    if "basis" in layout and basis_order(layout["basis"], name) > 1 and len(shape) == 1:
        values = values[: shape[0]]
    if "offsets" not in layout and "strides" not in layout:
        return as_grid(values, shape, name)
    if len(shape) == 1:
        raise InputError(f"{name} has offsets or strides, which are for structured topologies")
    offsets = np.append(np.asarray(layout.get("offsets", 0), np.int64), [0, 0])[:3]
    packed = np.cumprod([1, *(offsets + shape)[:2]])
    strides = np.append(np.asarray(layout.get("strides", packed), np.int64), [0, 0])[:3]
    first, last = offsets @ strides, (offsets + shape - 1) @ strides
    if values.ndim != 1 or min(*offsets, *strides) < 0 or last >= len(values):
        raise InputError(f"the offsets and strides of {name} reach outside its values")
    return np.lib.stride_tricks.as_strided(values[first:], shape, strides * values.strides[0])
