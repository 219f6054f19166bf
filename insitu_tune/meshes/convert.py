"""Convert whatever mesh a host has to blocks, and read its cycle and time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.notices import warn
from insitu_tune.meshes.c_blocks import CMesh
from insitu_tune.meshes.conduit_tree import as_tree, fetch, is_node
from insitu_tune.meshes.parts import SkippedPart
from insitu_tune.meshes.reading import NO_DEMANDS, Demands, MeshConverter


def to_blocks(
    mesh: Any, field: str | None = None, ghost_field: str | None = None
) -> list[AnyBlock]:
    """Return views of this rank's velocities, without ghosts. It does no communication.

    Particles and boundaries beside the mesh are passed over.

    Args:
        mesh: A block, a Blueprint node or dict, a VTK data set, a list of those, or None.
        field: The vector's name, or its components as "u,v,w". Default: the only vector.
        ghost_field: Default: ascent_ghosts, vtkGhostType or avtGhostZones.
    """
    blocks, other = read_mesh(mesh, field, ghost_field)
    if other and other.dimensions and not blocks:
        raise other.refusal()
    if other and other.dimensions == 3:
        warn(other.warning())
    return blocks


def to_scalar_blocks(
    mesh: Any,
    name: str,
    field: str | None = None,
    ghost_field: str | None = None,
    demands: Demands = NO_DEMANDS,
) -> list[AnyBlock]:
    """Return this rank's blocks for `Domain.add_scalar`, as views. It does no communication.

    Args:
        field, ghost_field, demands: As the velocity was read, so that the same parts count.
    """
    if isinstance(mesh, CMesh):
        return list(filter(None, mesh.blocks(name)))
    converter = MeshConverter(mesh, field, ghost_field, demands)
    blocks = converter.scalar_blocks(name)
    if not demands.as_cells and Demands.of([converter.findings]).as_cells:
        return to_scalar_blocks(mesh, name, field, ghost_field, demands._replace(as_cells=True))
    return blocks


def read_mesh(
    mesh: Any, field: str | None, ghost_field: str | None, as_cells: bool = False
) -> tuple[list[AnyBlock], SkippedPart | None]:
    """Return the blocks and, of the parts that are passed over, one with the most dimensions.

    Args:
        as_cells: Give even rectilinear grids as `CurvilinearBlock`s, since another rank has cells.
    """
    converter = MeshConverter(mesh, field, ghost_field, Demands(as_cells))
    blocks = converter.blocks()
    if not as_cells and Demands.of([converter.findings]).as_cells:
        return read_mesh(mesh, field, ghost_field, as_cells=True)
    if converter.findings.warning:
        warn(converter.findings.warning)
    return blocks, converter.other


def stated(mesh: Any, name: str, checked: Callable[[Any, str], Any]) -> Any:
    """Return the "cycle" or the "time" that a Blueprint mesh or one of its domains has, or None."""
    if (value := next((each for each in _states(mesh, name) if each is not None), None)) is None:
        return None
    check_readable(value, label := f"the mesh's state/{name}")
    try:
        number = np.asarray(value).item()
        number = float(number) if isinstance(number, str) else number
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} is {value!r:.40}, not a number") from error
    return checked(number, label)


def _states(mesh: Any, name: str) -> Iterator[Any]:
    """Yield each `state/name`. Even cycles that are not due call this, so it reads little."""
    path = f"state/{name}"
    children: Iterable[Any] = mesh if isinstance(mesh, list | tuple) else ()
    if is_node(mesh):
        if mesh.has_path(path):
            yield as_tree(mesh.fetch(path))
        if not mesh.has_path("coordsets"):
            children = map(mesh.child, range(mesh.number_of_children()))
    elif isinstance(mesh, Mapping):
        yield mesh.get(path, fetch(mesh.get("state"), name, None))
        if "coordsets" not in mesh:
            children = mesh.values()
    for child in children:
        yield from _states(child, name)
