"""Write a job's result: as one file, as a piece a rank, or as the next of a series."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from insitu_tune.advection import Ftle, FtleGrid, Particles, Paths, Result
from insitu_tune.core.atomic import check_writable, replacing, write_text
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError, describe
from insitu_tune.files.particle_file import (
    GRID_SUFFIXES,
    PARTICLE_SUFFIXES,
    check_particle_path,
    write_particles,
)

if TYPE_CHECKING:
    from insitu_tune.files.output.vtk_output import Part

SERIES = ".pvd"
_IN_PIECES = (".pvtp", ".pvti")
_MOST_GATHERED = 1_000_000  # points; a larger member of a series is written in pieces
_COLLECTION = """<?xml version="1.0"?>
<VTKFile type="Collection" version="1.0">
<Collection>
{}</Collection>
</VTKFile>
"""


def check_result_path(path: Path, is_ftle: bool) -> None:
    """Refuse, before the work is done, a path that `write_result` would refuse."""
    suffixes = (*GRID_SUFFIXES, ".pvti") if is_ftle else (*PARTICLE_SUFFIXES, ".pvtp")
    check_particle_path(path, (*suffixes, SERIES))
    if path.suffix.lower() in (SERIES, *_IN_PIECES):
        check_writable(path.with_suffix("") / path.name)


def check_spared(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that could take the place of an input, or of the files that one lists."""
    folder = (
        path.resolve().with_suffix("") if path.suffix.lower() in (SERIES, *_IN_PIECES) else None
    )
    for source in inputs:
        whole = source.resolve()
        owns_folder = whole.suffix.lower().startswith(".pv") and whole.with_suffix("") == folder
        if whole == path.resolve() or whole.parent == folder or owns_folder:
            raise InputError(f"writing {path} could overwrite {source}; choose another name")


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
    if target.suffix.lower() == SERIES:
        Series(target).add(result)
    elif target.suffix.lower() in _IN_PIECES:
        _write_pieces(target, result)
    else:
        whole = gathered(result)
        with together(comm):
            if whole is not None:
                write_particles(target, whole)


def gathered(result: Result | Ftle, most_paths: int | None = None) -> Part | None:
    """Return, on rank 0, what `write_result` would write. Collective."""
    if isinstance(result, Result) and result.paths is not None:
        return result.gather_paths(most_paths)
    return result.gather()


class Series:
    """A .pvd file, which ParaView opens as an animation, and a folder of its name for the data.

    The file is whole after every result.

    Args:
        resume: Keep what the file already lists from earlier on, as after a restart.
    """

    def __init__(self, path: str | os.PathLike[str], resume: bool = False) -> None:
        self._path = Path(path)
        self._entries: list[_Entry] | None = None if resume else []

    def add(
        self, result: Result | Ftle, cycle: int | None = None, time: float | None = None
    ) -> None:
        """Write one result. It takes the place of any at its time, and from its cycle on.

        Collective. `cycle` numbers its file, by default as the next; `time` is by default that.
        Without a cycle, all later times go too.
        """
        comm, stem = result.channel, self._path.stem
        with together(comm):
            kept = self._before(cycle, time) if comm.rank == 0 else []
        number = comm.bcast((kept[-1].number + 1 if kept else 0) if cycle is None else cycle)
        if isinstance(result, Ftle):
            suffix, points = "vti", math.prod(result.shape)
        else:
            suffix, points = "vtp", comm.allreduce(len(_own_part(result).positions))
        in_pieces = comm.size > 1 and points > _MOST_GATHERED
        name = f"{stem}/{stem}_{number:06d}.{'p' * in_pieces}{suffix}"
        write_result(self._path.parent / name, result)
        with together(comm):
            if comm.rank == 0:
                self._entries = [*kept, _Entry.of(number, number if time is None else time, name)]
                write_text(self._path, _COLLECTION.format("".join(e.line for e in self._entries)))

    def _before(self, cycle: int | None, time: float | None) -> list[_Entry]:
        entries = self._listed() if self._entries is None else self._entries
        return [
            entry
            for entry in entries
            if (cycle is None or entry.number < cycle) and (time is None or entry.time != time)
            if cycle is not None or time is None or entry.time < time
        ]

    def _listed(self) -> list[_Entry]:
        entries = []
        with suppress(OSError, LookupError, ValueError, ElementTree.ParseError):
            for data in ElementTree.parse(self._path).iter("DataSet"):
                if found := re.search(r"_(\d+)\.p?vt[pi]$", name := data.attrib["file"]):
                    entries.append(_Entry.of(int(found[1]), float(data.attrib["timestep"]), name))
        return entries


class _Entry(NamedTuple):
    number: int
    time: float
    line: str

    @classmethod
    def of(cls, number: int, time: float, name: str) -> _Entry:
        data = ElementTree.Element("DataSet", timestep=str(time), file=name)
        return cls(number, time, ElementTree.tostring(data, "unicode") + "\n")


def _own_part(result: Result) -> Particles | Paths:
    return result.local if result.paths is None else result.paths


def _write_pieces(path: Path, result: Result | Ftle) -> None:
    """No piece takes the place of an older one until all are written, and the index is last."""
    comm = result.channel
    part = result.local if isinstance(result, Ftle) else _own_part(result)
    name = f"{path.stem}/{path.stem}_{comm.rank}.{path.suffix.lower()[2:]}"
    if comm.rank and not part:
        part = None
    with ExitStack() as pending:
        with together(comm):
            from insitu_tune.files.output.vtk_output import piece_index, write_vtk

            if part is not None:
                try:
                    write_vtk(pending.enter_context(replacing(path.parent / name)), part)
                except OSError as error:
                    raise InputError(f"cannot write {path}: {describe(error)}") from error
        with together(comm):
            pending.close()
    points = part.points if isinstance(part, FtleGrid) else None
    pieces = comm.gather(None if part is None else (name, points))
    with together(comm):
        if pieces and part is not None:
            index = piece_index(part, dict(filter(None, pieces)))
            ElementTree.indent(index)
            write_text(path, f'<?xml version="1.0"?>\n{ElementTree.tostring(index, "unicode")}\n')
