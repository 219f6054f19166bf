"""Write a job's result: as one file, or as a piece a rank."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from insitu_tune.advection import Ftle, FtleGrid, Particles, Paths, Result
from insitu_tune.core.atomic import check_writable, replacing, write_text, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.files.output.particle_file import (
    GRID_SUFFIXES,
    PARTICLE_SUFFIXES,
    check_particle_path,
    write_particles,
)

if TYPE_CHECKING:
    from insitu_tune.files.output.vtk_output import ResultData

_SERIES = ".pvd"
_IN_PIECES = (".pvtp", ".pvti")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def is_series(path: Path) -> bool:
    return path.suffix.lower() == _SERIES


def check_result_path(path: Path, is_ftle: bool) -> None:
    """Refuse, before the work is done, a path that `write_result` would refuse."""
    suffixes = (*GRID_SUFFIXES, ".pvti") if is_ftle else (*PARTICLE_SUFFIXES, ".pvtp")
    if lists_files := path.suffix.lower() in (_SERIES, *_IN_PIECES):
        check_listable(path)
    check_particle_path(path, (*suffixes, _SERIES))
    if lists_files:
        check_writable(path.with_suffix("") / path.name)


def check_listable(path: Path) -> None:
    """Refuse an index that could not spell its data files, which are named after it."""
    if _NOT_IN_XML.search(path.name):
        raise InputError(
            f"cannot write {str(path)!r}: it lists its data files in XML, which cannot hold a "
            "name that has a control character or is not UTF-8; choose another name"
        )


def files_of(path: Path) -> list[Path]:
    """Return a result's file, after any pieces of it."""
    folder = path.with_suffix("")
    if path.suffix.lower() not in _IN_PIECES or not folder.is_dir():
        return [path]
    piece = re.compile(rf"{re.escape(path.stem)}_\d+\.{path.suffix.lower()[2:]}")
    return [*(each for each in folder.iterdir() if piece.fullmatch(each.name)), path]


def set_aside(path: Path, files: list[Path], why: str, warn: Callable[[str, str], None]) -> None:
    """Warn, then move an older result's files into a folder, where they can keep their names."""
    folders = (path.parent / f"older-{n}" for n in count(1))
    names = [file.relative_to(path.parent) for file in files]
    folder = next(f for f in folders if not any(os.path.lexists(f / name) for name in names))
    told = f"files like it are not overwritten, but moved into {folder.name} or the like"
    warn("exists", f"{path} {why}; {told}")
    for file, name in zip(files, names, strict=True):
        if os.path.lexists(file):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.rename(folder / name)


def check_spared(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that could take the place of an input, or of the files that one lists."""
    target = path.resolve()
    folder = target.with_suffix("") if path.suffix.lower() in (_SERIES, *_IN_PIECES) else None
    for source in inputs:
        for member in _with_members(source, depth=2):
            if (whole := member.resolve()) == target or whole.parent == folder:
                raise InputError(f"writing {path} could overwrite {member}; choose another name")


def _with_members(path: Path, depth: int) -> Iterator[Path]:
    """A series lists files, which may list pieces."""
    yield path
    if depth and path.suffix.lower().startswith(".pv"):
        with suppress(OSError, LookupError, ValueError, ElementTree.ParseError):
            for element in ElementTree.parse(path).iter():
                if name := element.get("file") or element.get("Source"):
                    yield from _with_members(path.parent / name.replace("\\", "/"), depth - 1)


def write_result(path: str | os.PathLike[str], result: Result | Ftle) -> None:
    """Write the FTLE, or the paths if any were recorded, or else the end points. Collective.

    A .pvtp or .pvti file gets a piece from each rank, in a folder of its name. Other formats
    are gathered on rank 0. Rank 0's path counts.
    """
    comm = result.channel
    with together(comm):
        if comm.rank == 0:
            check_result_path(path := Path(path), isinstance(result, Ftle))
    target: Path = comm.bcast(path)
    if is_series(target):
        from insitu_tune.files.output.series import Series  # which writes its members by this

        Series(target).add(result)
    elif target.suffix.lower() in _IN_PIECES:
        _write_pieces(target, result)
    else:
        whole = gathered(result)
        with together(comm):
            if whole is not None:
                write_particles(target, whole)


def gathered(result: Result | Ftle, most_paths: int | None = None) -> ResultData | None:
    """Return, on rank 0, what `write_result` would write. Collective."""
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
