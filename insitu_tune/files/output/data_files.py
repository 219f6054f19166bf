"""Write one result at full precision: as one file from rank 0, or as a piece from each rank."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from insitu_tune.advection import Crossings, Ftle, FtleGrid, Particles
from insitu_tune.core.atomic import replacing, write_text, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.files.output.parts import AnyResult, gathered, own_part
from insitu_tune.files.output.wrapping import PeriodicBox
from insitu_tune.files.text_table import as_cell

IN_PIECES = (".pvtp", ".pvti")
_ROWS_AT_ONCE = 65_536
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_OUR_NAMES = {"id", "ids", "x", "y", "z", "positions", "offsets", "time", "times", "steps"}
_OUR_NAMES |= {"status", "backward_status"}
_OF_SECTIONS = {"crossing", "numbers", "q"}
# What a sample's name cannot have in it, and why. numpy takes the names as keyword arguments.
_NOT_TEXT = (
    f"^$|[\t\n\r]|{_NOT_IN_XML.pattern}",
    "it is empty, has a control character or is not UTF-8",
)
_NOT_IN_NPZ = r"^(file|allow_pickle)$|\.npy$", "numpy keeps it for itself; write a .csv file"
_NOT_IN_VTK = '[<&"]|^vtkGhostType$', "VTK could not read it back; write a .csv or .npz file"


def write_data(path: Path, result: AnyResult, wrap: bool = False) -> None:
    """Write the result whole or not at all, in the format that the suffix names. Collective."""
    box = PeriodicBox.of(result, wrap)
    if path.suffix.lower() in IN_PIECES:
        _write_pieces(path, result, box)
        return
    whole = gathered(result)
    with together(result.channel):
        if whole is not None:
            whole = box.wrapped(whole, break_paths=path.suffix.lower() == ".vtp")
            with replacing(path) as scratch:
                writer_of(path)(scratch, whole)


def writer_of(path: Path) -> Callable[[Path, Any], None]:
    """Return the function that writes such a file. VTK is loaded only for its own formats."""
    if plain := {".csv": _write_csv, ".npz": _write_npz}.get(path.suffix.lower()):
        return plain
    from insitu_tune.files.output.vtk_output import write_vtk

    return write_vtk


def _write_pieces(path: Path, result: AnyResult, box: PeriodicBox) -> None:
    """Write a piece from each rank, then the index. Older pieces stay until all are written."""
    comm = result.channel
    part = result.local if isinstance(result, Ftle) else own_part(result)
    name = f"{path.stem}/{path.stem}_{comm.rank}.{path.suffix.lower()[2:]}"
    if comm.rank and not part:
        part = None
    with ExitStack() as pending:
        with together(comm):
            from insitu_tune.files.output.vtk_output import piece_index, write_vtk

            if part is not None:
                part = box.wrapped(part, break_paths=True)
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
    elif isinstance(part, Crossings):
        columns = {"id": part.ids, "crossing": part.numbers, **place, "time": part.times}
        columns |= {} if part.q is None else {"q": part.q}
    else:
        columns = {"id": np.repeat(part.ids, part.sizes), **place, "time": part.times}
    columns |= part.samples
    with path.open("w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(map(as_cell, columns))
        for first in range(0, len(part.positions), _ROWS_AT_ONCE):
            slices = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns.values())
            file.writelines(",".join(map(str, row)) + "\n" for row in zip(*slices, strict=True))


def _write_npz(path: Path, part: Any) -> None:
    names = "ids offsets positions times status backward_status"
    if isinstance(part, Particles):
        names = "ids positions steps status"
    elif isinstance(part, FtleGrid):
        names = "exponent flow_map status origin spacing start_time duration frozen description"
    elif isinstance(part, Crossings):
        names = "ids numbers positions times q"
    arrays = {name: getattr(part, name) for name in names.split()}
    arrays |= {} if isinstance(part, FtleGrid) else part.samples
    with path.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def check_sample_names(path: Path, names: Iterable[str], is_section: bool) -> None:
    """Refuse a sample whose name this kind of file has already, or cannot hold."""
    own_rules = {".csv": [], ".npz": [_NOT_IN_NPZ]}.get(path.suffix.lower(), [_NOT_IN_VTK])
    for name in names:
        reasons = [why for pattern, why in (_NOT_TEXT, *own_rules) if re.search(pattern, name)]
        if name in _OUR_NAMES or (is_section and name in _OF_SECTIONS):
            reasons.append("results have a column or an array of that name already")
        if reasons:
            raise InputError(f"cannot write a sample named {name!r} to {path}: {reasons[0]}")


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
