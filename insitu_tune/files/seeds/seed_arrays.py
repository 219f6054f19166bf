"""Seeds from files that are no tables: .npy, .npz, JSON, and VTK's points."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.numpy_file import numpy_variables
from insitu_tune.files.request import listing
from insitu_tune.files.seeds.seed_columns import named_columns

_USUAL_NAMES = ("positions", "seeds", "points")


def numpy_seeds(path: Path) -> NDArray[np.float64]:
    variables = {variable.leaf: variable for variable in numpy_variables(path)}
    chosen = [variables[name] for name in _choose({n: v.shape for n, v in variables.items()})]
    check_fits(16 * sum(int(np.prod(variable.shape)) for variable in chosen), "its seeds")
    return _as_rows([variable.read((slice(None),) * len(variable.shape)) for variable in chosen])


def json_seeds(text: str) -> NDArray[np.float64] | None:
    """Return None unless the text is JSON, with lists of numbers in it."""
    try:
        content = json.loads(text) if text.lstrip().startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None
    arrays = _json_arrays("seeds", content, depth=2)
    if not arrays:
        return None
    return _as_rows([arrays[name] for name in _choose({n: a.shape for n, a in arrays.items()})])


def _json_arrays(name: str, content: Any, depth: int) -> dict[str, NDArray[Any]]:
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        content = {key: [row.get(key) for row in content] for key in content[0]}
    if isinstance(content, dict) and depth:
        if content and all(map(str.isdigit, content)):  # how pandas writes a column
            return _json_arrays(name, list(content.values()), depth - 1)
        inner = (_json_arrays(key, value, depth - 1) for key, value in content.items())
        return {key: array for arrays in inner for key, array in arrays.items()}
    with suppress(ValueError):  # rows of unequal lengths
        if (array := np.array(content)).dtype.kind in "fiu":
            return {name: array}
    return {}


def _choose(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    names = list(shapes)
    apart = [names[column] for column in named_columns(names)]
    if apart and len({shapes[name] for name in apart}) == 1:
        return apart
    tables = [name for name, shape in shapes.items() if len(shape) == 2 and {2, 3} & set(shape)]
    found = [name for name in tables if name in _USUAL_NAMES] or tables or names
    if len(found) != 1 or apart:
        arrays = listing([f"{name} {shape}" for name, shape in shapes.items()])
        raise InputError(f"expected one array of positions, or x, y and z; it has {arrays}")
    return found


def _as_rows(arrays: list[NDArray[Any]]) -> NDArray[np.float64]:
    table = np.column_stack([a.ravel() for a in arrays]) if len(arrays) > 1 else arrays[0]
    if table.ndim == 2 and table.shape[1] > 3 and len(table) in (2, 3):
        table = table.T  # a row for each axis
    if table.shape[-1:] not in ((2,), (3,)):
        raise InputError(f"its array of shape {table.shape} does not hold rows of x, y, z")
    return np.array(table, np.float64, order="C").reshape(-1, table.shape[-1])
