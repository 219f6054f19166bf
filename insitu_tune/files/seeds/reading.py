"""Seed files: a table of x, y, z, or an array of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import warn
from insitu_tune.files.formats import seed_reader
from insitu_tune.files.messages import naming
from insitu_tune.files.seeds.arrays import array_seeds, json_arrays
from insitu_tune.files.seeds.table import table_seeds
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
        read = seed_reader(path)
    text = "" if read else read_text(path)  # which names the file in its errors
    with naming(str(path)):
        if read:
            seeds: NDArray[np.float64] = read(path, wanted, caveats)
        elif arrays := json_arrays(text):
            seeds = array_seeds(arrays, path.stem, wanted, caveats)
        else:
            seeds = table_seeds(text, wanted, caveats)
    for caveat in caveats:
        warn(f"{path}: {caveat}")
    return seeds
