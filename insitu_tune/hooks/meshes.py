"""From whatever mesh a host has to `Block`s."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.core.errors import InputError, describe
from insitu_tune.hooks.blueprint import blueprint_patch
from insitu_tune.hooks.patch import GHOST_FIELDS
from insitu_tune.hooks.tree import as_tree, fetch, is_node
from insitu_tune.hooks.vtk_mesh import vtk_leaves, vtk_patch

_Number = TypeVar("_Number", int, float)


def to_blocks(mesh: Any, field: str | None = None, ghost_field: str | None = None) -> list[Block]:
    """Return views of this rank's velocities, without ghosts. It does no communication.

    Args:
        mesh: A `Block`, a Blueprint node or dict, a VTK data set, a list of those, or None.
        field: The vector's name, or its components as "u,v,w". Default: the only vector.
        ghost_field: Default: ascent_ghosts, vtkGhostType or avtGhostZones.
    """
    ghost_fields = (ghost_field,) if ghost_field else GHOST_FIELDS
    domains, blocks = list(_domains(mesh, field)), []
    for number, domain in enumerate(domains):
        if isinstance(domain, Block):
            blocks.append(domain)
            continue
        read = blueprint_patch if isinstance(domain, dict) else vtk_patch
        try:
            patch = read(domain, field, ghost_fields)
            if ghost_field and not patch.marks:
                raise InputError(f"there is no ghost field {ghost_field!r}")
            blocks += filter(None, [patch.block()])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = (
                str(error)
                if isinstance(error, InputError)
                else f"it is malformed ({describe(error)})"
            )
            which = f"domain {number} of the mesh" if len(domains) > 1 else "the mesh"
            raise InputError(f"cannot take {which}: {cause}") from error
    return blocks


def stated_cycle(mesh: Any) -> int | None:
    """The cycle that a Blueprint mesh, or one of its domains, says that it is of."""
    return _stated(mesh, "cycle", int)


def stated_time(mesh: Any) -> float | None:
    """The simulation's time, by a Blueprint mesh or one of its domains."""
    return _stated(mesh, "time", float)


def _stated(mesh: Any, name: str, kind: Callable[[Any], _Number]) -> _Number | None:
    for value in _states(mesh, name):
        if value is not None:
            try:
                return kind(np.asarray(value).item())
            except (OverflowError, TypeError, ValueError) as error:
                raise InputError(
                    f"the mesh's state/{name} is {value!r:.40}, not a number"
                ) from error
    return None


def _states(mesh: Any, name: str) -> Iterator[Any]:
    """It runs in cycles that are not due too, so it does not read the whole tree."""
    path = f"state/{name}"
    children: Iterable[Any] = mesh if isinstance(mesh, list | tuple) else ()
    if is_node(mesh):
        if mesh.has_path(path):
            yield mesh[path]
        if not mesh.has_path("coordsets"):
            children = map(mesh.child, range(mesh.number_of_children()))
    elif isinstance(mesh, Mapping):
        yield mesh.get(path, fetch(mesh.get("state"), name, None))
        if "coordsets" not in mesh:
            children = mesh.values()
    for child in children:
        yield from _states(child, name)


def _domains(mesh: Any, field: str | None) -> Iterator[Any]:
    mesh = getattr(mesh, "VTKObject", mesh)  # VTK's numpy wrapper
    if isinstance(mesh, Block):
        yield mesh
    elif hasattr(mesh, "IsA") and mesh.IsA("vtkDataObject"):
        yield from vtk_leaves(mesh, field)
    elif is_node(mesh) or isinstance(mesh, Mapping):
        tree = as_tree(mesh)
        if not isinstance(tree, dict):
            raise InputError("the node holds a value, not a Blueprint mesh")
        if tree.keys() & {"coordsets", "topologies", "fields"}:
            yield tree
        else:
            yield from _domains([child for name, child in tree.items() if name != "state"], field)
    elif isinstance(mesh, list | tuple):
        for part in mesh:
            yield from _domains(part, field)
    elif mesh is not None:
        raise InputError(
            "a mesh must be an insitu_tune.advection.Block, a Conduit Blueprint node or dict, "
            f"or a VTK data set, not {type(mesh).__name__}"
        )
