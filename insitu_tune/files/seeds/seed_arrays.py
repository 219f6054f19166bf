"""Seeds from .npy, .npz and JSON: one array with a seed a row, or an array for each axis."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.request import listing
from insitu_tune.files.seeds.seed_columns import REMEDY, bare, choose, has_names

_MOST_COLUMNS = 8  # beyond which two or three rows are the axes


def array_seeds(
    arrays: list[Variable], wanted: list[str], doubts: list[str]
) -> NDArray[np.float64]:
    names = [array.leaf for array in arrays]
    shapes = listing([f"{array.leaf} {array.shape}" for array in arrays])
    tables = [array for array in arrays if len(array.shape) > 1 or len(arrays) == 1]
    tables = [array for array in tables if array.leaf in ("positions", "seeds", "points")] or tables
    if has_names(names, wanted) or not tables:
        apart = [arrays[column] for column in choose(names, wanted)]
        if len({array.shape for array in apart}) > 1:
            raise InputError(f"its x, y and z differ in shape: it has {shapes}")
        return np.column_stack([_values(array).ravel() for array in apart])
    if len(tables) > 1:
        raise InputError(f"it has {shapes}; save one array of positions, or {REMEDY}")
    table = np.atleast_2d(_values(tables[0]))
    width = table.shape[-1]
    if not wanted and table.shape[:-1] in ((2,), (3,)) and width > _MOST_COLUMNS:
        doubts.append(f"the rows of its array of shape {table.shape} are taken as the axes")
        return table.T.copy()
    if not wanted and width not in (2, 3):
        raise InputError(
            f"its array of shape {tables[0].shape} is not rows of x, y, z; if a row is an axis, "
            f"save it transposed; if a row is a seed, {REMEDY}"
        )
    if not wanted and len(arrays) == 1 and names[0] and len(table) == width:
        doubts.append("each row of its square array is taken as a seed; --columns confirms that")
    columns = choose([""] * width, wanted) if wanted else range(width)
    return np.take(table, columns, axis=-1).reshape(-1, len(columns))


def json_arrays(text: str) -> list[Variable]:
    """Return none unless the text is JSON."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("[", "{")):
            return list(_json_arrays("", json.loads(text)))
    return []


def _json_arrays(name: str, content: Any) -> Iterator[Variable]:
    """Records, and each of the ways in which pandas writes a table, become an array a column."""
    if isinstance(content, dict):
        values = list(content.values())
        if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
            columns = np.array(content["data"], object, ndmin=2).T.tolist()
            content = dict(zip(map(str, content["columns"]), columns, strict=True))
        elif len(values) > 1 and all(isinstance(value, dict) for value in values):
            by_column = all(map(str.isdigit, values[0])) or {"x", "y"} <= set(map(bare, content))
            content = {key: list(v.values()) for key, v in content.items()} if by_column else values
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        keys = dict.fromkeys(key for row in content for key in row)
        content = {key: [row.get(key) for row in content] for key in keys}
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _json_arrays(key, value)
    else:
        array = np.array(content)
        yield Variable(name, array.shape, array.dtype, array.__getitem__)


def _values(array: Variable) -> NDArray[np.float64]:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{array.leaf or 'it'} has a value that is missing or is not a number")
    check_fits(48 * math.prod(array.shape), "its seeds")
    return np.array(array.read((slice(None),) * len(array.shape)), np.float64)
