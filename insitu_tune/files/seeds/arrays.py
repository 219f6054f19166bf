"""Seeds from .npy, .npz and JSON: one array with a seed a row, or an array for each axis."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.messages import listing
from insitu_tune.files.seeds.columns import POSITION, REMEDY, Choice, choose, has_names

_MOST_COLUMNS = 8  # beyond which two or three rows are the axes
_POSITIONS = re.compile(rf"(?i)(\w+_)?({POSITION}|pts|xyz)")
# An object with a list in it, or a list of objects that is never closed. No table looks like those.
_ONLY_JSON = re.compile(r'(?s)\s*(\{\s*".*:\s*\[|\[\s*\{\s*"(?!.*\]))')


def array_seeds(arrays: list[Variable], stem: str, choice: Choice) -> NDArray[np.float64]:
    wanted, caveats = choice.wanted, choice.caveats
    names = [array.leaf for array in arrays]
    shapes = listing([f"{array.leaf} {array.shape}" for array in arrays])
    tables = [array for array in arrays if len(array.shape) > 1 or len(arrays) == 1]
    tables = [array for array in tables if _POSITIONS.fullmatch(array.leaf)] or tables
    if has_names(names, wanted) or not tables:
        apart = [arrays[n] for n in choose(names, ["0"] * len(names), choice)]
        if len({array.shape for array in apart}) > 1:
            raise InputError(f"its x, y and z differ in shape: it has {shapes}")
        return np.column_stack([_values(array).ravel() for array in apart])
    if len(tables) > 1:
        raise InputError(f"it has {shapes}; save one array of positions, or {REMEDY}")
    name, table = tables[0].leaf, np.atleast_2d(_values(tables[0]))
    width = table.shape[-1]
    if wanted:
        columns = choose([""] * width, ["a number"] * width, choice)
        return table[..., columns].reshape(-1, len(columns))
    if name not in ("", stem, "arr_0", "data") and not _POSITIONS.fullmatch(name):
        caveats.append(f"{name} is taken as x, y, z; if it is, call it seeds")
    if table.shape[:-1] in ((2,), (3,)) and width > _MOST_COLUMNS:
        caveats.append(f"the rows of its array of shape {table.shape} are taken as the axes")
        return table.T.copy()
    if width not in (2, 3):
        raise InputError(
            f"its array of shape {table.shape} is not rows of x, y, z; if a row is an axis, "
            f"save it transposed; if a row is a seed, {REMEDY}"
        )
    return table.reshape(-1, width)


def json_arrays(text: str) -> list[Variable]:
    """Return the arrays in a JSON text, or none if it is not JSON."""
    try:
        if text.lstrip().startswith(("[", "{")):
            return list(_json_arrays("", json.loads(text)))
    except json.JSONDecodeError as error:
        if _ONLY_JSON.match(text) and error.msg != "Extra data":  # as with an object on each line
            raise InputError(f"it is not valid JSON: {error}") from error
    except (ValueError, RecursionError) as error:
        if _ONLY_JSON.match(text):
            raise InputError("it is JSON with a list whose rows differ in length") from error
    return []


def _json_arrays(name: str, content: Any) -> Iterator[Variable]:
    """Records, and each of the ways in which pandas writes a table, become an array a column."""
    if isinstance(content, dict):
        values = list(content.values())
        tables = [v for key, v in content.items() if key == "data" or _POSITIONS.fullmatch(key)]
        if isinstance(content.get("columns"), list) and tables:
            columns = np.array(tables[0], object, ndmin=2).T.tolist()
            content = dict(zip(map(str, content["columns"]), columns, strict=True))
        elif len(values) > 1 and all(isinstance(value, dict) for value in values):
            by_column = all(map(str.isdigit, values[0])) or has_names(list(content), [])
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
