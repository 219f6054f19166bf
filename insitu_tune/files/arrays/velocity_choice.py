"""Which variables of an HDF5, NetCDF or numpy file hold the velocity."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.axes import role_of_name
from insitu_tune.files.arrays.other_meshes import refuse_connectivity, refuse_unstructured
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.coordinate_systems import IF_CYLINDRICAL
from insitu_tune.files.field import ReadOptions
from insitu_tune.files.messages import listing, only_vector
from insitu_tune.meshes.velocity_arrays import VELOCITY_NAME, component_sets, refuse_curved_axes

_OF_THE_GRID = r"(?i).*(mask(?!ed)|mapfac).*|(.*_)?x?(lon|lat|long)(gitude|itude)?(_.*)?|[xy]_[uv]"
_VERTICAL = r"(up|down)ward_.*(velocity|wind)|lagrangian_tendency_of_air_pressure"


def choose_variables(variables: Mapping[str, Variable], options: ReadOptions) -> list[Variable]:
    """Return one vector, or one scalar a component."""
    grids = [variable for variable in variables.values() if len(variable.shape) >= 2]
    ranked = sorted(grids or variables.values(), key=lambda variable: _ranking([variable]))
    arrays = f"its arrays: {listing([variable.label for variable in ranked])}"
    if (wanted := options.array) is not None:
        names = [wanted] if wanted.lstrip("/") in variables else wanted.split(",")
        names = [name if name in variables else name.strip().lstrip("/") for name in names]
        if missing := [name for name in names if name not in variables]:
            refuse_unstructured(ranked[:1], variables.values())
            raise InputError(f"there is no array {missing[0]!r}; {arrays}")
        chosen = [variables[name] for name in names]
        refuse_unstructured(chosen, variables.values())
        if len(chosen) > 3 or not (len(chosen) > 1 or _may_be_vector(chosen[0])):
            raise InputError(f"{wanted!r} is not a vector of 2 or 3 components; {arrays}")
        return chosen
    choices = sorted(_vectors(grids, options.axes), key=_ranking)
    refuse_unstructured(choices[0] if choices else [*variables.values()], variables.values())
    if not choices:
        refuse_connectivity(variables.values())
        leaves = [variable.leaf for variable in variables.values()]
        refuse_curved_axes(leaves, "arrays", IF_CYLINDRICAL)
        raise InputError(f"it has no vectors (name scalar components as --array u,v,w); {arrays}")
    only_vector([v.name for v in each] for each in choices)  # refuses several
    return choices[0]


def _vectors(grids: Sequence[Variable], axes: str | None) -> list[list[Variable]]:
    """Return the candidates: vector arrays, and sets of scalar components."""
    coordinates = {name for v in grids for name in v.text("coordinates").split()}
    fields = [
        v
        for v in grids
        if role_of_name(_component_name(v)) not in ("x", "y", "z")
        and v.leaf not in coordinates
        and not re.fullmatch(_OF_THE_GRID, v.leaf)
    ]
    sets = _families(fields)
    sets += [each for each in _standard_families(fields) if each[:2] not in [s[:2] for s in sets]]
    # What has the shape of a component is a scalar. But u0, u1 may be a vector's time steps.
    scalars = {v.shape for each in sets for v in each if not v.leaf[-1].isdigit()}
    vectors = [[v] for v in fields if _may_be_vector(v) and v.shape not in scalars]
    if any(_is_speed(each[0]) for each in vectors + sets):  # then drop stresses and the like
        vectors, sets = (
            [each for each in found if _may_be_speed(each[0])] for found in (vectors, sets)
        )
    if axes is None:
        return vectors + sets
    return (vectors if "c" in axes.lower() else sets) or vectors + sets


def _is_speed(variable: Variable) -> bool:
    return cf.is_kind(variable.text("units"), "[velocity]")


def _may_be_speed(variable: Variable) -> bool:
    return _is_speed(variable) or not variable.text("units")


def _ranking(parts: Sequence[Variable]) -> tuple[bool, bool, int]:
    """A sort key that puts velocities first: by name, then by units, then by more axes."""
    first, speed = parts[0], _is_speed(parts[0])
    standard = re.search("velocity|_wind$", first.text("standard_name"))
    named = VELOCITY_NAME.fullmatch(first.leaf) or standard
    return not named, not speed, -len(first.shape) if named or speed else 0


def _component_name(variable: Variable) -> str:
    """In a group called velocity, x is a component and no coordinate."""
    group = variable.group.rstrip("/").rpartition("/")[2]
    inside = VELOCITY_NAME.fullmatch(group) and variable.leaf in ("x", "y", "z")
    return f"{group}_{variable.leaf}" if inside else variable.leaf


def _may_be_vector(variable: Variable) -> bool:
    dims = variable.dims or [""] * len(variable.shape)
    return len(variable.shape) >= 3 and any(
        size in (2, 3) and role_of_name(dim) in ("", "c")
        for size, dim in zip(variable.shape, dims, strict=True)
    )


def _families(variables: Sequence[Variable]) -> list[list[Variable]]:
    groups: defaultdict[tuple[str, int, bool], dict[str, Variable]] = defaultdict(dict)
    names = {variable.name for variable in variables}
    for v in variables:
        twin = v.leaf != v.leaf.lower() and v.group + v.leaf.lower() in names  # U beside u
        groups[v.group, len(v.shape), twin][_component_name(v)] = v
    sets = [
        [members[leaf] for leaf in family]
        for members in groups.values()
        for family in component_sets(list(members), 2)
    ]
    return [_with_vertical(each, variables) for each in sets]


def _standard_families(variables: Sequence[Variable]) -> list[list[Variable]]:
    """Find components by their CF standard names. Several pairs may have the same ones."""
    groups: defaultdict[tuple[str, int], defaultdict[str, list[Variable]]]
    groups = defaultdict(lambda: defaultdict(list))
    for v in variables:
        groups[v.group, len(v.shape)][v.text("standard_name")].append(v)
    return [
        _with_vertical([*pair], variables)
        for members in groups.values()
        for first, second, *_ in component_sets(list(members), 2)
        for pair in zip(members[first], members[second], strict=False)
    ]


def _with_vertical(parts: list[Variable], variables: Sequence[Variable]) -> list[Variable]:
    """CF names the third component otherwise: upward_air_velocity goes with eastward_wind."""
    found = [
        v
        for v in variables
        if (v.group, v.shape, v.dims) == (parts[0].group, parts[0].shape, parts[0].dims)
        and re.fullmatch(_VERTICAL, v.text("standard_name") or v.leaf)
    ]
    is_flow = re.search("ward|wind|velocity", parts[0].text("standard_name") or parts[0].leaf)
    return parts + found if is_flow and len(parts) == 2 and len(found) == 1 else parts
