"""A Blueprint domain as a `HostDomain`, and its signature."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block_table import Signature, frozen
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.blueprint.cells import blueprint_cells
from insitu_tune.meshes.blueprint.fields import (
    basis_order,
    check_scalar,
    components_of,
    is_on_cells,
    is_particles,
    nodes_field,
    shaped,
    usable_fields,
)
from insitu_tune.meshes.blueprint.nesting import blueprint_level, child_windows, covered_cells
from insitu_tune.meshes.blueprint.topologies import (
    RECTILINEAR,
    grid_lines,
    structured_points,
    unstructured_points,
)
from insitu_tune.meshes.conduit_tree import Tree, fetch, on_host
from insitu_tune.meshes.geometry import value_shape
from insitu_tune.meshes.ghosts import GhostField
from insitu_tune.meshes.host_domain import HostDomain
from insitu_tune.meshes.structured import CurvilinearMesh, RectilinearMesh
from insitu_tune.meshes.unstructured import UnstructuredMesh

_PADDING = ("offsets", "strides")


def blueprint_mesh(
    domain: Tree, wanted: str | None, ghost_fields: Sequence[str], scalar: str | None = None
) -> HostDomain:
    """Describe a domain. With `scalar`, that field stands for each component of the velocity."""
    fields, names = usable_fields(domain, wanted)
    homes = {(fetch(fields[n], "topology"), is_on_cells(fields[n], n)) for n in names}
    if len(homes) > 1:
        raise InputError(f"{', '.join(names)} are not all on one topology's vertices or elements")
    ((topology, on_cells),) = homes
    if scalar is not None:
        check_scalar(fields, scalar, topology)
        names, on_cells = (scalar,) * 3, is_on_cells(fields[scalar], scalar)
    ghosts = [n for n in ghost_fields if fetch(fields.get(n), "topology", None) == topology]
    fields = {name: on_host(fields[name], f"fields/{name}") for name in [*names, *ghosts]}
    make, shapes = _geometry(domain, topology, np.size(components_of(fields[names[0]])[0]))

    def values(name: str) -> list[NDArray[Any]]:
        field = fields[name]
        shape = shapes[is_on_cells(field, name)]
        return [shaped(part, shape, field, name) for part in components_of(field)]

    flags = [GhostField(name, values(name)[0], is_on_cells(fields[name], name)) for name in ghosts]
    mesh = make([part for name in names for part in values(name)], on_cells, flags)
    if isinstance(mesh, UnstructuredMesh):
        if child_windows(domain):
            raise InputError("it has a nest set, which is for structured topologies")
        return HostDomain(
            mesh, warning=_higher_order(domain, [*names, nodes_field(domain, topology)])
        )
    covered = covered_cells(domain, shapes[1]) if "nestsets" in domain else None
    return HostDomain(mesh, blueprint_level(domain), covered)


def _geometry(domain: Tree, topology: str, value_count: int) -> tuple[Any, list[tuple[int, ...]]]:
    """Return the mesh's class with its geometry bound, and the shapes of its points and cells."""
    kind = fetch(domain, f"topologies/{topology}/type")
    make: Any
    if kind in RECTILINEAR:
        lines, spacing = grid_lines(domain, topology, value_count)
        make, shape = partial(RectilinearMesh, lines, (0, 1, 2), spacing), tuple(map(len, lines))
    elif kind == "structured":
        points = structured_points(domain, topology)
        make, shape = partial(CurvilinearMesh, points), points[0].shape
    elif kind == "unstructured" and not is_particles(domain, topology):
        points, cells = unstructured_points(domain, topology), blueprint_cells(domain, topology)
        return partial(UnstructuredMesh, points, cells), [points[0].shape, np.shape(cells.types)]
    else:
        what = "points" if is_particles(domain, topology) else kind
        raise InputError(f"the topology {topology!r} is {what}, and has no cells to advect through")
    return make, [shape, value_shape(shape, on_cells=True)]


def _higher_order(domain: Tree, names: Sequence[str | None]) -> str | None:
    for name in filter(None, names):
        basis = domain["fields"][name].get("basis")
        if basis and basis_order(basis, name) > 1:
            return (
                f"{name} is of higher order ({basis}), and is taken at the vertices alone; "
                "publish a refined first-order mesh for more accuracy"
            )
    return None


def blueprint_signature(
    domain: Tree, wanted: str | None, ghost_fields: Sequence[str]
) -> Signature | None:
    """Return all that `blueprint_mesh` reads of a domain. A malformed one may raise anything."""
    fields, names = usable_fields(domain, wanted)
    home = fields[names[0]]["topology"]
    topology = domain["topologies"][home]
    if topology["type"] not in RECTILINEAR:  # each point must be checked
        return None
    if (level := blueprint_level(domain)) is None:  # it depends on the other domains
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
    form = [coordset["type"], grid, tuple(coordset), tuple(places), home, names, level]
    form.append("nestsets" in domain)
    sources: list[Any] = []
    for name in names:
        values = fields[name]["values"]
        sources += values.values() if type(values) is dict else _whole_or_parts(values)
        form += type(values) is np.ndarray, _arrangement(fields[name])
    for name in ghost_fields:
        if name in fields:
            form += name, _arrangement(fields[name]), frozen(fields[name]["values"])
            form += child_windows(domain)
    return Signature(tuple(form), (x, y, z), sources)


def _whole_or_parts(values: Any) -> Sequence[Any]:
    return values if type(values) is tuple else (values,)


def _arrangement(field: Tree) -> tuple[Any, ...]:
    padding = frozen([field.get(key, "") for key in _PADDING]) if len(field) > 3 else ()
    return field["topology"], field["association"], field.get("basis"), padding
