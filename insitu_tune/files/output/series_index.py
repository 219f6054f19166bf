"""The .pvd file of a series: which result it lists at which time, and its text."""

import math
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from insitu_tune.core.errors import InputError

_INDEX = """<?xml version="1.0"?>
<VTKFile type="Collection" version="1.0">
<!-- writer {} -->
<Collection>
{}</Collection>
</VTKFile>
"""
REPLACEABLE = " replaceable"  # after the id of a writer that did not resume
_NOT_XML = (ElementTree.ParseError, LookupError, ValueError)  # the last two: a damaged encoding


@dataclass(frozen=True)
class SeriesEntry:
    """One result, as the index lists it.

    Attributes:
        file: Its path from the index's folder.
        cycle: Only where the host gave time 0, which may turn out to mean that it has no time.
    """

    file: str
    time: float
    cycle: int | None = None

    @cached_property
    def line(self) -> str:
        data = ElementTree.Element("DataSet", timestep=str(self.time), file=self.file)
        if self.cycle is not None:
            data.set("cycle", str(self.cycle))
        return ElementTree.tostring(data, "unicode") + "\n"

    def with_cycle_as_time(self) -> "SeriesEntry":
        return self if self.cycle is None else replace(self, time=self.cycle)


class DataFile(NamedTuple):
    """A data file, with the cycle and the time that its host gave."""

    file: str
    cycle: int
    time: float | None

    def append_to_file(self, folder: Path) -> None:
        """End the data file with a comment, from which a damaged index can be rebuilt."""
        with (folder / self.file).open("a") as data:
            data.write(f"<!-- cycle {self.cycle} time {self.time} -->\n")

    @classmethod
    def read(cls, folder: Path, file: str) -> "DataFile | None":
        with suppress(OSError, ValueError), (folder / file).open("rb") as data:
            data.seek(-100, os.SEEK_END)
            if note := re.search(rb"<!-- cycle (\S+) time (\S+) -->", data.read()):
                return cls(file, int(note[1]), None if note[2] == b"None" else float(note[2]))
        return None


# `extended`, for one kind of result
Extend = Callable[[list[SeriesEntry], DataFile], list[SeriesEntry]]


def extended(
    entries: list[SeriesEntry], new: DataFile, frozen: bool, backward: bool
) -> list[SeriesEntry]:
    """List a result last, in place of any from its time on.

    Some hosts always say 0. So for frozen fields, a second 0 in a row puts the results at their
    cycles, and the first of them returns to 0 if another time follows.
    """

    def appended(earlier: list[SeriesEntry], last: SeriesEntry) -> list[SeriesEntry]:
        way = -1 if backward else 1
        return [*(each for each in earlier if way * each.time < way * last.time), last]

    if new.time is None:
        return appended(entries, SeriesEntry(new.file, new.cycle))
    if new.time == 0 and frozen:
        entry = SeriesEntry(new.file, 0.0, new.cycle)
        last = entries[-1] if entries else None
        # In a series of release 0.1.0, a cycle that stands for a time shows only in its number.
        if last and (last.cycle is not None or last.time == number(last.file)):
            *entries, entry = (each.with_cycle_as_time() for each in (*entries, entry))
        return appended(entries, entry)
    if first := next((each for each in entries if each.cycle is not None), None):
        timed = [each for each in entries if each.cycle is None]
        entries = appended(timed, SeriesEntry(first.file, 0.0))
    return appended(entries, SeriesEntry(new.file, new.time))


def rebuilt(
    readable: list[SeriesEntry], files: list[str], folder: Path, extend: Extend
) -> list[SeriesEntry]:
    """List data files in the order of their writing, at the times that they or `readable` give."""
    times = {entry.file: entry.time for entry in readable}
    entries: list[SeriesEntry] = []
    for file in sorted(files, key=number):
        if stamp := DataFile.read(folder, file):
            entries = extend(entries, stamp)
        elif file in times:
            entries = extend(entries, DataFile(file, number(file), times[file]))
    return entries


def number(file: str) -> int:
    return int(file.rpartition("_")[2].partition(".")[0])


def names_of(file: str) -> set[str]:
    """Return a data file's name, and that of the folder of its pieces if it has any."""
    base, _, suffix = file.rpartition(".")
    return {file, base} if suffix.startswith("p") else {file}


def data_files(path: Path, names: Iterable[str]) -> list[str]:
    """Pick out the data files of the series `path`, spelt as in its index."""
    return list(filter(re.compile(rf"({re.escape(path.stem)})/\1_\d+\.p?vt[pi]").fullmatch, names))


def text_of(entries: Iterable[SeriesEntry], writer: str) -> bytes:
    return _INDEX.format(writer, "".join(entry.line for entry in entries)).encode()


def writer_of(text: bytes | None) -> str:
    found = re.search(rb"<!-- writer ([0-9a-f]{12}[ a-z]*) -->", text or b"")
    return found[1].decode() if found else ""


def entries_of(
    text: bytes | None, path: Path, refuse_foreign: bool
) -> tuple[list[SeriesEntry], bool]:
    """Return the entries that can be read, and whether the text is whole."""
    try:
        root = ElementTree.fromstring(text or b"")
        listed, whole = list(root.iter("DataSet")), root.tag == "VTKFile"
    except _NOT_XML:
        listed, whole = [], False
        for element in re.findall(rb"<DataSet\b[^<>]*/>", text or b""):
            with suppress(*_NOT_XML):
                listed.append(ElementTree.fromstring(element))
    by_file = {data.get("file", ""): data.attrib for data in listed}
    ours, entries = data_files(path, by_file), []
    for name in sorted(by_file.keys() - ours) if refuse_foreign else ():
        # In an index of ours, a name that leads to no file is only garbled.
        if os.path.isfile(path.parent / name) or not (ours or writer_of(text)):
            raise InputError(f"{path} lists {name}, which is not ours; choose another name")
    for name in ours:
        with suppress(KeyError, ValueError):
            cycle = int(by_file[name]["cycle"]) if "cycle" in by_file[name] else None
            if math.isfinite(time := float(by_file[name]["timestep"])):
                entries.append(SeriesEntry(name, time, cycle))
    return entries, whole and len(entries) == len(listed)
