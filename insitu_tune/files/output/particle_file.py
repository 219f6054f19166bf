"""One file of particles, paths or FTLE, at full precision, from one process."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu_tune.advection import FtleGrid, Particles
from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.files.output.vtk_output import ResultData

PARTICLE_SUFFIXES, GRID_SUFFIXES = (".csv", ".npz", ".vtp"), (".npz", ".vti")
_ROWS_AT_ONCE = 65_536


def check_particle_path(path: Path, suffixes: Sequence[str] = PARTICLE_SUFFIXES) -> None:
    """Refuse, before the work is done, a path that `write_particles` would refuse."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.suffix.lower() not in _PLAIN_WRITERS:
        import_module("insitu_tune.files.output.vtk_output")
    check_writable(path)


def write_particles(path: Path, particles: ResultData) -> None:
    """Write the file whole or not at all, in the format that its suffix names."""
    is_grid = isinstance(particles, FtleGrid)
    check_particle_path(path, GRID_SUFFIXES if is_grid else PARTICLE_SUFFIXES)
    with replacing(path) as scratch:
        if (write := _PLAIN_WRITERS.get(path.suffix.lower())) is None:
            write = import_module("insitu_tune.files.output.vtk_output").write_vtk
        write(scratch, particles)


def _write_csv(path: Path, part: Any) -> None:
    place = dict(zip("xyz", part.positions.T, strict=True))
    if isinstance(part, Particles):
        columns = {"id": part.ids, **place, "steps": part.steps, "status": part.status}
    else:
        columns = {"id": np.repeat(part.ids, part.sizes), **place, "time": part.times}
    with path.open("w", encoding="ascii") as file:
        file.write(",".join(columns) + "\n")
        for first in range(0, len(part.positions), _ROWS_AT_ONCE):
            slices = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns.values())
            file.writelines(",".join(map(str, row)) + "\n" for row in zip(*slices, strict=True))


def _write_npz(path: Path, part: Any) -> None:
    names = "ids offsets positions times status backward_status"
    if isinstance(part, Particles):
        names = "ids positions steps status"
    elif isinstance(part, FtleGrid):
        names = "exponent flow_map status origin spacing start_time duration frozen description"
    arrays = {name: getattr(part, name) for name in names.split()}
    with path.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


_PLAIN_WRITERS = {".csv": _write_csv, ".npz": _write_npz}
