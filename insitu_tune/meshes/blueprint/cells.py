"""The elements of an unstructured topology, as VTK would list them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import CellList
from insitu_tune.advection.mesh.cells.types import type_numbered
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of
from insitu_tune.meshes.conduit_tree import Tree, fetch, on_host
from insitu_tune.meshes.unstructured import (
    VTK_POLYGON,
    VTK_POLYHEDRON,
    Ragged,
    polygon_types,
    with_polyhedra,
)

# Blueprint orders the points of each shape as VTK does.
_VTK_TYPES = {"point": 1, "line": 3, "tri": 5, "quad": 9, "tet": 10, "hex": 12, "wedge": 13}
_VTK_TYPES |= {"pyramid": 14, "polygonal": VTK_POLYGON, "polyhedral": VTK_POLYHEDRON}


def element_dimensions(elements: Tree) -> int:
    """Return the most dimensions that an element has, or 0 if there are none."""
    connectivity = elements.get("connectivity")
    is_empty = isinstance(connectivity, list | tuple) and not connectivity
    # A Conduit leaf that was never set is an empty dict.
    if is_empty or isinstance(connectivity, dict) or getattr(connectivity, "size", None) == 0:
        return 0
    if (shape := elements.get("shape")) == "mixed":
        shapes = np.unique(on_host(elements["shapes"], "elements/shapes"))
        types = _mixed_types(shapes, elements["shape_map"], "elements").tolist()
    else:
        types = [_vtk_type(shape)]
    return max(0 if each == 1 else type_numbered(each).dimensions for each in types or [1])


def blueprint_cells(domain: Tree, topology: str) -> CellList:
    """Return a view of the connectivity, unless it has polyhedra or gaps."""
    path = f"topologies/{topology}"
    types, cells = _elements(domain, f"{path}/elements")
    if not (polyhedra := types == VTK_POLYHEDRON).any():
        return CellList(types, *cells.packed())
    faces = _elements(domain, f"{path}/subelements")[1]
    return with_polyhedra(types, cells, cells.rows(polyhedra), faces)


def _elements(domain: Tree, path: str) -> tuple[NDArray[Any], Ragged]:
    given = fetch(domain, path)

    def integers(name: str) -> NDArray[Any]:
        values = np.reshape(on_host(fetch(domain, f"{path}/{name}"), f"{path}/{name}"), -1)
        if values.dtype.kind not in "iu":
            raise InputError(f"{path}/{name} must be integers, not {values.dtype}")
        return values

    connectivity, shape = integers("connectivity"), fetch(domain, f"{path}/shape")
    if "indices" in given:  # the optional indirection of Blueprint's one-to-many relations
        connectivity = connectivity[integers("indices")]
    if shape != "mixed" and (corners := type_numbered(_vtk_type(shape)).corners):
        if "offsets" not in given and len(connectivity) % corners:
            raise InputError(
                f"{path}/connectivity has {len(connectivity)} entries, but a {shape} has {corners}"
            )
        count = len(integers("offsets")) if "offsets" in given else len(connectivity) // corners
        sizes = np.broadcast_to(corners, count)
    else:
        sizes = integers("sizes")
    if shape == "mixed":
        types = _mixed_types(integers("shapes"), fetch(domain, f"{path}/shape_map"), path)
    else:
        types = np.full(len(sizes), _vtk_type(shape), np.uint8)
    starts = integers("offsets") if "offsets" in given else offsets_of(sizes)[:-1]
    if not len(types) == len(sizes) == len(starts):
        raise InputError(f"the shapes, sizes and offsets of {path} differ in length")
    polygons = types == VTK_POLYGON
    types[polygons] = polygon_types(sizes[polygons])
    return types, Ragged(connectivity, starts, sizes)


def _mixed_types(shapes: NDArray[Any], shape_map: Tree, path: str) -> NDArray[np.uint8]:
    types = np.zeros(len(shapes), np.uint8)
    for name, number in on_host(shape_map, f"{path}/shape_map").items():
        if (used := shapes == number).any():
            types[used] = _vtk_type(name)
    if not types.all():
        raise InputError(f"{path}/shapes has {shapes[types.argmin()]}, which its shape_map lacks")
    return types


def _vtk_type(shape: object) -> int:
    if not isinstance(shape, str) or shape not in _VTK_TYPES:
        known = ", ".join([*_VTK_TYPES, "mixed"])
        raise InputError(f"it has an unknown cell type, {shape!r}; Blueprint's shapes are {known}")
    return _VTK_TYPES[shape]
