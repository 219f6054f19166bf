"""The parts of whatever mesh a host has, and which of them take no part in the flow."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.blueprint.topologies import (
    RECTILINEAR,
    blueprint_dimensions,
    blueprint_kind,
)
from insitu_tune.meshes.c_blocks import CMesh
from insitu_tune.meshes.conduit_tree import as_tree, fetch, is_node, is_tree
from insitu_tune.meshes.vtk_mesh import (
    VtkLeaf,
    array_names,
    is_rectilinear,
    lacks_field,
    vtk_dimensions,
    vtk_kind,
    vtk_leaves,
)

Part = AnyBlock | dict[str, Any] | VtkLeaf  # the dict is a Blueprint domain


class SkippedPart(NamedTuple):
    """A part of a mesh that is passed over. The cells of particles have 0 dimensions."""

    dimensions: int
    description: str

    def refusal(self) -> InputError:
        """Return the error for a mesh that has only such parts."""
        return InputError(f"the mesh has no grid to advect through: {self.description}")

    def warning(self) -> str:
        """Return the warning for a volume, which the flow may well go through."""
        return f"{self.description}; it is left out, so particles end there"


def parts_of(mesh: Any) -> Iterator[Part]:
    mesh = getattr(mesh, "VTKObject", mesh)  # VTK's numpy wrapper
    if isinstance(mesh, AnyBlock):
        yield mesh
    elif hasattr(mesh, "IsA") and mesh.IsA("vtkDataObject"):
        yield from vtk_leaves(mesh)
    elif is_node(mesh) or isinstance(mesh, Mapping):
        tree = mesh if type(mesh) is dict and is_tree(mesh) else as_tree(mesh)
        if not isinstance(tree, dict):
            raise InputError("the node holds a value, not a Blueprint mesh")
        if tree.keys() & {"coordsets", "topologies", "fields"}:
            yield tree
        else:
            yield from parts_of([child for name, child in tree.items() if name != "state"])
    elif isinstance(mesh, CMesh):
        yield from filter(None, mesh.blocks())
    elif isinstance(mesh, list | tuple):
        for part in mesh:
            yield from parts_of(part)
    elif mesh is not None:
        raise InputError(
            "a mesh must be an insitu_tune.advection.Block, a Conduit Blueprint node or dict, "
            f"or a VTK data set, not {type(mesh).__name__}"
        )


def dimensions_of(part: Part) -> int:
    """Return the most dimensions that a host's cells have. A caller's own block counts as none."""
    if isinstance(part, VtkLeaf):
        return vtk_dimensions(part.data)
    return blueprint_dimensions(part) if isinstance(part, dict) else 0


def passed_over(part: dict[str, Any] | VtkLeaf, field: str | None) -> SkippedPart | None:
    """Describe particles, lines, and a surface or a VTK data set that lacks the field.

    Catalyst makes a data set of each topology, so a field is missing from all but one of them.
    A rectilinear grid is never passed over.
    """
    if _is_plain_grid(part):
        return None
    if (dimensions := dimensions_of(part)) < 2:
        return described(part)
    if isinstance(part, dict):
        names = list(part.get("fields", {}))
        wanted = {field, *map(str.strip, field.split(","))} if field else set(names)
        if dimensions == 3 or wanted.intersection(names):
            return None
    elif (field or dimensions < 3) and lacks_field(part.data, field):
        names = array_names(part.data)
    else:
        return None
    lacking = f"no array {field!r}, only {names}" if field else "no arrays"
    return SkippedPart(dimensions, f"{described(part).description} with {lacking}")


def may_be_boundary(part: dict[str, Any] | VtkLeaf) -> bool:
    """Whether it is a surface. A flat rectilinear grid may be one layer of a volume's points."""
    return not _is_plain_grid(part) and dimensions_of(part) == 2


def _is_plain_grid(part: dict[str, Any] | VtkLeaf) -> bool:
    if isinstance(part, VtkLeaf):
        return is_rectilinear(part.data)
    return any(
        fetch(each, "type", None) in RECTILINEAR for each in fetch(part, "topologies").values()
    )


def described(part: dict[str, Any] | VtkLeaf) -> SkippedPart:
    if isinstance(part, dict):
        return SkippedPart(dimensions_of(part), blueprint_kind(part))
    return SkippedPart(dimensions_of(part), f"a part of the mesh is a {vtk_kind(part.data)}")
