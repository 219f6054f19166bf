"""Refuse, by their names, the meshes and coordinate systems that look like plain arrays."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence

from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays import cf
from insitu_tune.files.arrays.axes import coordinate_letter
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.coordinate_systems import IF_CYLINDRICAL
from insitu_tune.meshes.geometry import GRIDS
from insitu_tune.meshes.velocity_arrays import refuse_curved_axes

# The dimensions that count the points or cells of an unstructured mesh.
_COUNTS = {
    "num_(nodes|elem)": "Exodus",
    "nod[23]d?|elem": "FESOM",
    "n(Cells|Edges|Vertices)": "MPAS",
    "nele|nodes?": "FVCOM or ADCIRC",
    "ncells|ncol": "ICON or CAM",
    r"n?(SCHISM|[Mm]esh)\w*(node|face|edge|Node|Face|Edge)s?|n_(node|face|edge)": "UGRID",
}
_CONNECTIVITY = r"(?i).*connect.*|cells|elements|topology|triangles|tetra.*|faces"
_MODEL_LEVELS = r"(?i)bottom_top(_stag)?|s_(rho|w)|(sig(ma|lay|lev)|hybrid|model.level).*"


def refuse_unstructured(arrays: Sequence[Variable], variables: Iterable[Variable]) -> None:
    """Raise if `arrays` lie on a list of points or cells. `variables` are all of the file's."""
    along = {(v.dims[0], coordinate_letter(v)) for v in variables if len(v.dims) == 1}
    for array in arrays:
        for dim in filter(None, array.dims):
            model = next((name for part, name in _COUNTS.items() if re.fullmatch(part, dim)), "")
            is_ugrid = array.text("mesh") and array.text("location")
            if model or is_ugrid or {(dim, "x"), (dim, "y")} <= along:
                like = f", as {model} writes it" if model else ""
                raise InputError(f"it holds an unstructured mesh{like}: {array.label}; {GRIDS}")


def refuse_connectivity(variables: Iterable[Variable]) -> None:
    """Raise if a variable lists cells. Only call it for a file in which no vectors were found."""
    for variable in variables:
        if variable.dtype.kind in "iu" and re.fullmatch(_CONNECTIVITY, variable.leaf):
            raise InputError(f"it holds an unstructured mesh: {variable.label}; {GRIDS}")


def refuse_model_levels(parts: Sequence[Variable], variables: Mapping[str, Variable]) -> None:
    """Raise if the velocity is on a model's levels."""
    for part in parts:
        for size, dim, name in zip(part.shape, part.dims, part.scales, strict=False):
            if size > 1 and (cause := _model_levels(dim, variables.get(name))):
                raise InputError(
                    f"its vertical axis, {dim}, is no length but {cause}, "
                    f"as in a terrain-following grid; {GRIDS}"
                )


def refuse_curved_coordinates(parts: Sequence[Variable], variables: Mapping[str, Variable]) -> None:
    """Raise if the velocity is in cylindrical or spherical axes."""
    dims, shape = parts[0].dims, parts[0].shape
    if angles := [dim for dim in dims if dim.lower() in ("phi", "azimuth")]:
        raise InputError(
            f"its axis {angles[0]} is one of cylindrical or spherical axes; {IF_CYLINDRICAL}"
        )
    refuse_curved_axes(dims, "axes", IF_CYLINDRICAL)
    refuse_curved_axes([part.leaf for part in parts], "components", IF_CYLINDRICAL)
    own = [v for v in variables.values() if _lies_on(v, dims, {*shape, *(n + 1 for n in shape)})]
    if not {"x", "y"} <= set(map(coordinate_letter, own)):
        refuse_curved_axes([variable.leaf for variable in own], "coordinates", IF_CYLINDRICAL)


def _lies_on(variable: Variable, dims: Sequence[str], sizes: Container[int]) -> bool:
    if any(variable.dims) and all(dims or [""]):
        return set(variable.dims) <= set(dims)
    return bool(variable.rank) and all(size in sizes for size in variable.shape if size > 1)


def _model_levels(dim: str, scale: Variable | None) -> str:
    """Return what an axis is in place of a length, or ""."""
    names = [dim]
    if scale:
        if terms := scale.text("formula_terms"):
            return f"a formula of {terms}"
        if (standard := scale.text("standard_name")) and cf.is_model_level(standard):
            return standard
        if any(cf.is_kind(scale.text("units"), kind) for kind in ("[length]", "[pressure]")):
            return ""
        if re.fullmatch(r"(?i)(\w+_)?(level|layer)s?", scale.text("units")):
            return "a model's levels"
        names.append(scale.text("long_name"))
    return "a model's levels" if any(re.fullmatch(_MODEL_LEVELS, name) for name in names) else ""
