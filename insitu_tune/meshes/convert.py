"""Convert whatever mesh a host has to blocks, and read its cycle and time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.advection.mesh.block_table import (
    BlockTable,
    KnownBlocks,
    Signature,
    block_signature,
)
from insitu_tune.advection.mesh.cells.blocks import AnyBlock, CellBlock
from insitu_tune.core.errors import InputError, describe
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.notices import warn
from insitu_tune.meshes.blueprint import (
    blueprint_level,
    blueprint_mesh,
    blueprint_signature,
    particles_only,
)
from insitu_tune.meshes.c_blocks import CMesh
from insitu_tune.meshes.conduit_tree import as_tree, fetch, is_node, is_tree
from insitu_tune.meshes.ghosts import GHOST_FIELDS, BlankedError
from insitu_tune.meshes.unstructured import UnstructuredMesh
from insitu_tune.meshes.vtk_mesh import (
    array_names,
    is_leaf_only_amr,
    is_rectilinear,
    lacks_field,
    vtk_dimensions,
    vtk_kind,
    vtk_leaves,
    vtk_mesh,
    vtk_signature,
)

_MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


class OtherPart(NamedTuple):
    """A part of a mesh that is passed over. The cells of particles have 0 dimensions."""

    dimensions: int
    description: str

    def refusal(self) -> InputError:
        """Return the error for a mesh that has only such parts."""
        return InputError(f"the mesh has no grid to advect through: {self.description}")

    def warning(self) -> str:
        """Return the warning for a volume, which the flow may well go through."""
        return f"{self.description}; it is left out, so particles end there"


def to_blocks(
    mesh: Any, field: str | None = None, ghost_field: str | None = None
) -> list[AnyBlock]:
    """Return views of this rank's velocities, without ghosts. It does no communication.

    Particles beside the grid are passed over.

    Args:
        mesh: A `Block`, a Blueprint node or dict, a VTK data set, a list of those, or None.
        field: The vector's name, or its components as "u,v,w". Default: the only vector.
        ghost_field: Default: ascent_ghosts, vtkGhostType or avtGhostZones.
    """
    blocks, other = read_mesh(mesh, field, ghost_field)
    if other and other.dimensions and not blocks:
        raise other.refusal()
    if other and other.dimensions == 3:
        warn(other.warning())
    return blocks


def read_mesh(
    mesh: Any, field: str | None, ghost_field: str | None, as_cells: bool = False
) -> tuple[list[AnyBlock], OtherPart | None]:
    """Return the blocks and, of the parts that are passed over, one with the most dimensions.

    Args:
        as_cells: Give even rectilinear grids as `CurvilinearBlock`s, since another rank has cells.
    """
    parts = _parts(mesh)
    most = max((vtk_dimensions(p.data) for p in parts if hasattr(p.data, "IsA")), default=0)
    numbers = range(len(parts))
    found = [_converted(parts, n, field, ghost_field, most, as_cells) for n in numbers]
    if any(isinstance(each, CellBlock) for each in found):
        found = [
            _converted(parts, n, field, ghost_field, most, True) if type(each) is Block else each
            for n, each in enumerate(found)
        ]
    others = (each for each in found if isinstance(each, OtherPart))
    return [each for each in found if isinstance(each, AnyBlock)], max(others, default=None)


def read_table(
    mesh: Any, field: str | None, ghost_field: str | None, known: KnownBlocks
) -> tuple[BlockTable, OtherPart | None]:
    """As `read_mesh`, but convert in full only the parts whose like is not `known`."""
    parts, table, others = _parts(mesh), BlockTable(known), []
    ghost_fields = _ghost_fields(ghost_field)
    known.trim(len(parts))
    for number, part in enumerate(parts):
        signature = _signature(part.data, field, ghost_fields)
        if not table.add_known(signature):
            found = _converted(parts, number, field, ghost_field, 0, False)
            if isinstance(found, OtherPart):
                others.append(found)
            elif found:
                table.add(found, signature)
    return table, max(others, default=None)


class _Part(NamedTuple):
    data: Any
    level: int | None = None
    as_cells: bool = False


def _parts(mesh: Any) -> list[_Part]:
    parts = []
    for each in _domains(mesh):
        if isinstance(each, (AnyBlock, dict)):
            parts.append(_Part(each))
        else:
            as_cells = is_leaf_only_amr(each)
            parts += [_Part(data, level, as_cells) for data, level in vtk_leaves(each)]
    return parts


def _ghost_fields(named: str | None) -> tuple[str, ...]:
    return (named,) if named else GHOST_FIELDS


def _signature(part: Any, field: str | None, ghost_fields: tuple[str, ...]) -> Signature | None:
    if isinstance(part, Block):
        return block_signature(part)
    try:
        sign = blueprint_signature if isinstance(part, dict) else vtk_signature
        return sign(part, field, ghost_fields)
    except (*_MALFORMED, BufferError):  # the full conversion says what is wrong
        return None


def _converted(
    parts: list[_Part],
    number: int,
    field: str | None,
    ghost_field: str | None,
    most: int,
    as_cells: bool,
) -> AnyBlock | OtherPart | None:
    """Return None for a part that is all ghosts."""
    part, level, is_leaf = parts[number]
    if isinstance(part, AnyBlock):
        return part
    try:
        if other := _passed_over(part, field, most):
            return other
        read = blueprint_mesh if isinstance(part, dict) else vtk_mesh
        found = read(part, field, _ghost_fields(ghost_field))
        if ghost_field and not found.ghosts:
            raise InputError(f"there is no ghost field {ghost_field!r}")
        if as_cells or is_leaf or isinstance(found, UnstructuredMesh):
            return found.cell_block()
        if level is not None:
            return found._replace(ghosts=[g.keeping_refined() for g in found.ghosts]).block(level)
        try:
            return found.block()
        except BlankedError:
            return found.cell_block()
    except _MALFORMED as error:
        is_ours = isinstance(error, InputError)
        cause = str(error) if is_ours else f"it is malformed ({describe(error)})"
        which = f"domain {number} of the mesh" if len(parts) > 1 else "the mesh"
        raise InputError(f"cannot take {which}: {cause}") from error


def _passed_over(part: Any, field: str | None, most: int) -> OtherPart | None:
    if isinstance(part, dict):
        description = particles_only(part)
        return OtherPart(0, description) if description else None
    if is_rectilinear(part):
        return None
    dimensions, description = vtk_dimensions(part), f"a part of the mesh is a {vtk_kind(part)}"
    if dimensions < max(most, 1 if part.IsA("vtkStructuredGrid") else 2):
        return OtherPart(dimensions, description)
    if lacks_field(part, field) and (dimensions < 3 or field):
        lacking = f"no array {field!r}, only {array_names(part)}" if field else "no arrays"
        return OtherPart(dimensions, f"{description} with {lacking}")
    return None


def refinement_levels(mesh: Any) -> set[int]:
    """Return the AMR levels that this rank's mesh says it has."""
    levels: set[int] = set()
    for domain in _domains(mesh):
        if isinstance(domain, dict) and not particles_only(domain):
            levels.add(blueprint_level(domain))
        elif hasattr(domain, "GetNumberOfLevels"):
            levels.update(range(domain.GetNumberOfLevels()))
    return levels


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


def _domains(mesh: Any) -> Iterator[Any]:
    """Yield Blocks, Blueprint domains as dicts, and VTK data objects."""
    mesh = getattr(mesh, "VTKObject", mesh)  # VTK's numpy wrapper
    if isinstance(mesh, AnyBlock) or (hasattr(mesh, "IsA") and mesh.IsA("vtkDataObject")):
        yield mesh
    elif is_node(mesh) or isinstance(mesh, Mapping):
        tree = mesh if type(mesh) is dict and is_tree(mesh) else as_tree(mesh)
        if not isinstance(tree, dict):
            raise InputError("the node holds a value, not a Blueprint mesh")
        if tree.keys() & {"coordsets", "topologies", "fields"}:
            yield tree
        else:
            yield from _domains([child for name, child in tree.items() if name != "state"])
    elif isinstance(mesh, CMesh):
        yield from filter(None, mesh.blocks())
    elif isinstance(mesh, list | tuple):
        for part in mesh:
            yield from _domains(part)
    elif mesh is not None:
        raise InputError(
            "a mesh must be an insitu_tune.advection.Block, a Conduit Blueprint node or dict, "
            f"or a VTK data set, not {type(mesh).__name__}"
        )
