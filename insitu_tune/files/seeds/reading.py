"""Seed files: a table of x, y, z, or an array of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import warn
from insitu_tune.files.arrays.numpy_file import numpy_variables
from insitu_tune.files.request import naming
from insitu_tune.files.seeds.arrays import array_seeds, json_arrays
from insitu_tune.files.seeds.table import table_seeds
from insitu_tune.files.signatures import Format, identify
from insitu_tune.files.text_table import read_text


def read_seeds(
    path: Path, *, columns: str | Sequence[str | int] | None = None
) -> NDArray[np.float64]:
    """Return the seeds as an `(n, 3)` array, or `(n, 2)` if the file has no z.

    `columns` chooses x, y and perhaps z, as in "a,b,c" or `[2, 3, 4]`: by the names of columns
    or arrays, or by positions, which count from 1.
    """
    given = columns.split(",") if isinstance(columns, str) else np.ravel(np.array(columns, object))
    wanted = [] if columns is None else [str(name).strip() for name in given]
    if columns is not None and (len(wanted) not in (2, 3) or not all(wanted)):
        raise InputError(f"--columns takes two or three names or positions, not {columns!r}")
    path, caveats = Path(path), list[str]()
    with naming(str(path)):
        kind = identify(path) if path.is_file() else None
        if kind in (Format.LEGACY_VTK, Format.XML_VTK):
            from insitu_tune.files.vtk.readers import read_points

            if wanted:
                raise InputError("the seeds of a VTK file are its points; leave out --columns")
            return read_points(path, kind == Format.LEGACY_VTK)
    is_numpy = kind in (Format.NPY, Format.NPZ)
    text = "" if is_numpy else read_text(path)
    with naming(str(path)):
        if is_numpy or (arrays := json_arrays(text)):
            seeds = array_seeds(
                numpy_variables(path) if is_numpy else arrays, path.stem, wanted, caveats
            )
        else:
            seeds = table_seeds(text, wanted, caveats)
    for doubt in caveats:
        warn(f"{path}: {doubt}")
    return seeds
