"""A result for each cycle or time level, as ParaView's animation."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from insitu_tune.advection import Ftle, Result
from insitu_tune.core.atomic import write_text
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import Notices
from insitu_tune.files.output.results import own_part, write_result

_MOST_GATHERED = 1_000_000  # points; a larger result is written in pieces
_COLLECTION = """<?xml version="1.0"?>
<VTKFile type="Collection" version="1.0">
<Collection>
{}</Collection>
</VTKFile>
"""


class _Entry(NamedTuple):
    number: int
    time: float
    line: str

    @classmethod
    def of(cls, number: int, time: float, name: str) -> _Entry:
        data = ElementTree.Element("DataSet", timestep=str(time), file=name)
        return cls(number, time, ElementTree.tostring(data, "unicode") + "\n")


class Series:
    """A .pvd file, and a folder of its name for the data. It is whole after every result.

    Args:
        resume: Keep what the file already lists from earlier on, as after a restart.
    """

    def __init__(self, path: str | os.PathLike[str], resume: bool = False) -> None:
        self._path = Path(path)
        self._entries: list[_Entry] | None = None if resume else []
        self._has_time = False
        self._notices = Notices(strict=False)

    def add(self, result: Result | Ftle, cycle: int = 0, time: float | None = None) -> None:
        """Write one result, in place of any from its time on. Collective.

        Its file is numbered by `cycle`, unless an earlier result has that number. Some hosts
        always say 0, so for frozen fields the cycle stands in until there has been another time.
        """
        comm, stem = result.channel, self._path.stem
        moved = result.advection if isinstance(result, Ftle) else result
        self._has_time |= bool(time) or not moved.frozen
        time = time if self._has_time and time is not None else cycle
        with together(comm):
            kept = (
                self._before(time, moved.duration < 0 and not moved.frozen)
                if comm.rank == 0
                else []
            )
        number = comm.bcast(max(cycle, kept[-1].number + 1 if kept else 0))
        if isinstance(result, Ftle):
            suffix, points = "vti", math.prod(result.shape)
        else:
            suffix, points = "vtp", comm.allreduce(len(own_part(result).positions))
        in_pieces = comm.size > 1 and points > _MOST_GATHERED
        name = f"{stem}/{stem}_{number:06d}.{'p' * in_pieces}{suffix}"
        write_result(self._path.parent / name, result)
        with together(comm):
            if comm.rank == 0:
                self._entries = [*kept, _Entry.of(number, time, name)]
                write_text(self._path, _COLLECTION.format("".join(e.line for e in self._entries)))

    def _before(self, time: float, descending: bool) -> list[_Entry]:
        entries = read_series(self._path) if self._entries is None else self._entries
        way = -1 if descending else 1
        kept = [entry for entry in entries if way * entry.time < way * time]
        if len(entries) - len(kept) > 1:
            self._notices.warn(
                "replaced",
                f"{self._path} goes on from {time:g}, "
                f"and no longer lists {len(entries) - len(kept)} results from then on",
            )
        return kept


def read_series(path: Path) -> list[_Entry]:
    """Return what a series of ours lists, if there is one. Refuse another program's."""
    entries, ours = [], re.compile(rf"({re.escape(path.stem)})/\1_(\d+)\.p?vt[pi]")
    with suppress(OSError, ElementTree.ParseError):
        for data in ElementTree.parse(path).iter("DataSet"):
            name, time = data.get("file", ""), data.get("timestep", "")
            if not (found := ours.fullmatch(name)) or not re.fullmatch(r"-?[\d.]+(e.\d+)?", time):
                raise InputError(f"{path} lists {name}, which is not ours; choose another name")
            entries.append(_Entry.of(int(found[2]), float(time), name))
    return entries
