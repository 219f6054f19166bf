"""Seed files: a table of x, y, z, or an array of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.coordinates import checked_coordinates
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import warn
from insitu_tune.files.formats import Format, identify, load_reader
from insitu_tune.files.messages import naming
from insitu_tune.files.seeds.arrays import array_seeds, json_arrays
from insitu_tune.files.seeds.columns import Choice
from insitu_tune.files.seeds.cylindrical import cylindrical_seeds
from insitu_tune.files.seeds.table import table_seeds
from insitu_tune.files.text_table import read_text


def read_seeds(
    path: Path, *, columns: str | Sequence[str | int] | None = None, coordinates: str | None = None
) -> NDArray[np.float64]:
    """Return the seeds as an `(n, 3)` array, or `(n, 2)` if the file has no z.

    `columns` chooses x, y and perhaps z, as in "a,b,c" or `[2, 3, 4]`: by the names of columns
    or arrays, or by positions, which count from 1. `coordinates` are the field's. If those are
    "cylindrical", columns may be named R, phi and Z, and the result has all three.
    """
    coordinates = None if coordinates is None else checked_coordinates(coordinates)
    given = columns.split(",") if isinstance(columns, str) else np.ravel(np.array(columns, object))
    wanted = [] if columns is None else [str(name).strip() for name in given]
    if columns is not None and (len(wanted) not in (2, 3) or not all(wanted)):
        raise InputError(f"--columns takes two or three names or positions, not {columns!r}")
    path, caveats = Path(path), list[str]()
    with naming(str(path)):
        kind, arrays = identify(path) if path.is_file() else "", None
        if isinstance(kind, Format) and kind.points:
            if wanted:
                raise InputError("the seeds of a VTK file are its points; leave out --columns")
            if (points := load_reader(kind.points)(path)) is None:
                raise InputError("it lists no points; save them as .vtp or as CSV")
            return np.array(points, np.float64)
        if isinstance(kind, Format) and kind.arrays:
            arrays = load_reader(kind.arrays)(path)
    text = read_text(path) if arrays is None else ""  # it names the file in its own errors
    choice = Choice(wanted, coordinates == "cylindrical", caveats, [])
    with naming(str(path)):
        if arrays is not None or (arrays := json_arrays(text)):
            seeds = array_seeds(arrays, path.stem, choice)
        else:
            seeds = table_seeds(text, choice)
        if choice.is_cylindrical:
            seeds = cylindrical_seeds(seeds, choice, text)
    for caveat in caveats:
        warn(f"{path}: {caveat}")
    return seeds
