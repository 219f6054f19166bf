"""Write one result at full precision: as one file from rank 0, or as a piece from each rank."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from insitu_tune.advection import Ftle, FtleGrid, Particles, Paths, Result
from insitu_tune.core.atomic import replacing, write_text, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError

IN_PIECES = (".pvtp", ".pvti")
_ROWS_AT_ONCE = 65_536
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_data(path: Path, result: Result | Ftle) -> None:
    """Write the result whole or not at all, in the format that the suffix names. Collective."""
    if path.suffix.lower() in IN_PIECES:
        _write_pieces(path, result)
        return
    whole = gathered(result)
    with together(result.channel):
        if whole is not None:
            with replacing(path) as scratch:
                writer_of(path)(scratch, whole)


def writer_of(path: Path) -> Callable[[Path, Any], None]:
    """Return the function that writes such a file. VTK is loaded only for its own formats."""
    if plain := {".csv": _write_csv, ".npz": _write_npz}.get(path.suffix.lower()):
        return plain
    from insitu_tune.files.output.vtk_output import write_vtk

    return write_vtk


def gathered(
    result: Result | Ftle, most_paths: int | None = None
) -> Particles | Paths | FtleGrid | None:
    """Return on rank 0 the FTLE, or else the paths, or else the end points. Collective."""
    if isinstance(result, Result) and result.paths is not None:
        return result.gather_paths(most_paths)
    return result.gather()


def own_part(result: Result) -> Particles | Paths:
    return result.local if result.paths is None else result.paths


def _write_pieces(path: Path, result: Result | Ftle) -> None:
    """No piece takes the place of an older one until all are written, and the index is last."""
    comm = result.channel
    part = result.local if isinstance(result, Ftle) else own_part(result)
    name = f"{path.stem}/{path.stem}_{comm.rank}.{path.suffix.lower()[2:]}"
    if comm.rank and not part:
        part = None
    with ExitStack() as pending:
        with together(comm):
            from insitu_tune.files.output.vtk_output import piece_index, write_vtk

            if part is not None:
                with writing(path):
                    write_vtk(pending.enter_context(replacing(path.parent / name)), part)
        with together(comm):
            pending.close()
    points = part.points if isinstance(part, FtleGrid) else None
    pieces = comm.gather(None if part is None else (name, points))
    with together(comm):
        if pieces and part is not None:
            index = piece_index(part, dict(filter(None, pieces)))
            ElementTree.indent(index)
            write_text(path, f'<?xml version="1.0"?>\n{ElementTree.tostring(index, "unicode")}\n')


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


def check_listable(path: Path) -> None:
    """Refuse an index that could not spell its data files, which are named after it."""
    if _NOT_IN_XML.search(path.name):
        raise InputError(
            f"cannot write {str(path)!r}: it lists its data files in XML, which cannot hold a "
            "name that has a control character or is not UTF-8; choose another name"
        )


def set_aside(path: Path, files: list[Path], why: str, warn: Callable[[str, str], None]) -> None:
    """Warn, then move an older result's files into a folder, where they can keep their names."""
    folders = (path.parent / f"older-{n}" for n in count(1))
    names = [file.relative_to(path.parent) for file in files]
    folder = next(f for f in folders if not any(os.path.lexists(f / name) for name in names))
    remedy = f"files like it are not overwritten, but moved into {folder.name} or the like"
    warn("exists", f"{path} {why}; {remedy}")
    for file, name in zip(files, names, strict=True):
        if os.path.lexists(file):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.rename(folder / name)
