"""`write_result`, and the checks of its path that are made before the work is done."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from insitu_tune.advection import Crossings, Ftle, FtleGrid, Particles, Paths, PoincareSection
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.files.output.data_files import (
    IN_PIECES,
    check_listable,
    check_sample_names,
    write_data,
    writer_of,
)
from insitu_tune.files.output.parts import AnyResult, sample_names
from insitu_tune.files.output.series import Series

_SERIES = ".pvd"
_XML_INDEX = re.compile(r"(?i)\.(pvd|pvt.|vtmb?|vthb?|vtp[cd])")  # a file that lists others


def is_series(path: Path) -> bool:
    return path.suffix.lower() == _SERIES


def check_result_path(path: Path, is_ftle: bool) -> None:
    """Refuse, before the work is done, a path that `write_result` would refuse."""
    suffixes = (".npz", ".vti", ".pvti") if is_ftle else (".csv", ".npz", ".vtp", ".pvtp")
    if lists_files := path.suffix.lower() in (_SERIES, *IN_PIECES):
        check_listable(path)
    if path.suffix.lower() not in (allowed := (*suffixes, _SERIES)):
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(allowed)}")
    writer_of(path)  # finds a missing library
    check_writable(path)
    if lists_files:
        check_writable(path.with_suffix("") / path.name)


def check_outputs(
    out: Path | None,
    plot: Path | None,
    is_ftle: bool,
    *,
    is_section: bool = False,
    has_paths: bool = False,
    samples: Sequence[str] = (),
    coordinates: str | None = None,
    colour_by: str | None = None,
    axis_names: Sequence[str] | None = None,
) -> None:
    """Refuse, before the work is done, what `write_result` or `draw_result` would refuse.

    Either path may be None, and so may `coordinates` while they are unknown.
    """
    if out:
        check_result_path(out, is_ftle)
        check_sample_names(out, samples, is_section)
    if plot:
        from insitu_tune.files.output import pictures

        pictures.check_picture_path(plot)
        kind = (
            FtleGrid if is_ftle else Crossings if is_section else Paths if has_paths else Particles
        )
        pictures.chosen_colours(colour_by, kind, samples, coordinates)
        pictures.checked_axis_names(axis_names, coordinates)


def files_of(path: Path) -> list[Path]:
    """Return a result's file, after any pieces of it."""
    folder = path.with_suffix("")
    if path.suffix.lower() not in IN_PIECES or not folder.is_dir():
        return [path]
    piece = re.compile(rf"{re.escape(path.stem)}_\d+\.{path.suffix.lower()[2:]}")
    return [*(each for each in folder.iterdir() if piece.fullmatch(each.name)), path]


def check_spared(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that could take the place of an input, or of the files that one lists."""
    target = path.resolve()
    folder = target.with_suffix("") if path.suffix.lower() in (_SERIES, *IN_PIECES) else None
    for source in inputs:
        for member in _with_members(source, depth=3):
            if (whole := member.resolve()) == target or whole.parent == folder:
                raise InputError(f"writing {path} could overwrite {member}; choose another name")


def _with_members(path: Path, depth: int) -> Iterator[Path]:
    """Yield a file and those that it lists: a series lists files, which may list pieces."""
    yield path
    if not depth:
        return
    names = []
    with suppress(OSError, LookupError, TypeError, ValueError, ElementTree.ParseError):
        if _XML_INDEX.fullmatch(path.suffix):
            names = [tag.get("file") or tag.get("Source") for tag in ElementTree.parse(path).iter()]
        elif path.suffix.lower() == ".series":
            names = [str(entry["name"]) for entry in json.loads(path.read_bytes())["files"]]
    for name in filter(None, names):
        yield from _with_members(path.parent / name.replace("\\", "/"), depth - 1)


def write_result(path: str | os.PathLike[str], result: AnyResult, *, wrap: bool = False) -> None:
    """Write the FTLE, the crossings, any recorded paths, or else the end points. Collective.

    A .pvtp or .pvti file gets a piece from each rank, in a folder of its name. Other formats
    are gathered on rank 0. Only rank 0's `path` and `wrap` are used.

    Args:
        wrap: Move positions on periodic axes into the domain's box. In a VTK file a path is
            then broken where it wraps, into lines of one id.
    """
    comm = result.channel
    with together(comm):
        if comm.rank == 0:
            check_result_path(path := Path(path), isinstance(result, Ftle))
            check_sample_names(path, sample_names(result), isinstance(result, PoincareSection))
    target, wrap = comm.bcast((path, wrap))
    if is_series(target):
        Series(target, wrap=wrap).add(result)
    else:
        write_data(target, result, wrap)
