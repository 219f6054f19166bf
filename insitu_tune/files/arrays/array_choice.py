"""Which variables of an HDF5, NetCDF or numpy file hold the velocity."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.roles import role_of_name
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.request import Request, listing, offer
from insitu_tune.files.vectors import VELOCITY_NAME, component_sets


def choose_variables(variables: Mapping[str, Variable], request: Request) -> list[Variable]:
    """Return one vector, or one scalar a component."""
    grids = [variable for variable in variables.values() if len(variable.shape) >= 2]
    arrays = f"its arrays: {listing([v.label for v in grids or variables.values()])}"
    if (wanted := request.array) is not None:
        names = [wanted] if wanted.lstrip("/") in variables else wanted.split(",")
        names = [name if name in variables else name.strip().lstrip("/") for name in names]
        if missing := [name for name in names if name not in variables]:
            raise InputError(f"there is no array {missing[0]!r}; {arrays}")
        chosen = [variables[name] for name in names]
        if len(chosen) > 3 or not (len(chosen) > 1 or _may_be_vector(chosen[0])):
            raise InputError(f"{wanted!r} is not a vector of 2 or 3 components; {arrays}")
        return chosen
    fields = [v for v in grids if role_of_name(_component_name(v)) not in ("x", "y", "z")]
    sets = _families(fields)
    # What has the shape of a component is a scalar. But u0, u1 may be a vector's time steps.
    scalars = {v.shape for each in sets for v in each if not v.leaf[-1].isdigit()}
    vectors = [[v] for v in fields if _may_be_vector(v) and v.shape not in scalars]
    choices = vectors + sets
    if request.axes is not None:
        choices = (vectors if "c" in request.axes.lower() else sets) or choices
    if not choices:
        raise InputError(f"it has no vectors (name scalar components as --array u,v,w); {arrays}")
    if len(choices) > 1:
        flags = offer("--array", [",".join(v.name for v in each) for each in choices])
        raise InputError(f"it has several vectors; choose with {flags}")
    return choices[0]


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
    return [
        [members[leaf] for leaf in family]
        for members in groups.values()
        for family in component_sets(list(members), 2)
    ]
