"""The .pvd file of a series: which result it lists at which time, and its text."""

from __future__ import annotations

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
_NOT_XML = (ElementTree.ParseError, LookupError, ValueError)  # the last two: a damaged encoding


@dataclass(frozen=True)
class Entry:
    """One result.

    Attributes:
        file: From the index's folder.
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

    def at_its_cycle(self) -> Entry:
        return self if self.cycle in (None, self.time) else replace(self, time=self.cycle or 0)


class Arrival(NamedTuple):
    """A result, with the cycle and the time that its host gave."""

    file: str
    cycle: int
    time: float | None

    def note_in(self, folder: Path) -> None:
        """End the data file with a comment, from which a damaged index can be rebuilt."""
        with (folder / self.file).open("a") as data:
            data.write(f"<!-- cycle {self.cycle} time {self.time} -->\n")

    @classmethod
    def noted_in(cls, folder: Path, file: str) -> Arrival | None:
        with suppress(OSError, ValueError), (folder / file).open("rb") as data:
            data.seek(-100, os.SEEK_END)
            if note := re.search(rb"<!-- cycle (\S+) time (\S+) -->", data.read()):
                return cls(file, int(note[1]), None if note[2] == b"None" else float(note[2]))
        return None


Extend = Callable[[list[Entry], Arrival], list[Entry]]  # `extended`, for one kind of result


def extended(entries: list[Entry], new: Arrival, frozen: bool, backward: bool) -> list[Entry]:
    """List a result last, in place of any from its time on.

    Some hosts always say 0. So for frozen fields, a second 0 in a row puts the results at their
    cycles, and the first of them returns to 0 if another time follows.
    """

    def then(earlier: list[Entry], last: Entry) -> list[Entry]:
        way = -1 if backward else 1
        return [*(each for each in earlier if way * each.time < way * last.time), last]

    if new.time is None:
        return then(entries, Entry(new.file, new.cycle))
    if new.time == 0 and frozen:
        entry = Entry(new.file, 0.0, new.cycle)
        last = entries[-1] if entries else None
        # In a series of release 0.1.0, a cycle that stands for a time shows only in its number.
        if last and (last.cycle is not None or last.time == number(last.file)):
            return then([each.at_its_cycle() for each in entries], entry.at_its_cycle())
        return then(entries, entry)
    if first := next((each for each in entries if each.cycle is not None), None):
        entries = then([each for each in entries if each.cycle is None], Entry(first.file, 0.0))
    return then(entries, Entry(new.file, new.time))


def rebuilt(readable: list[Entry], files: list[str], folder: Path, extend: Extend) -> list[Entry]:
    """List data files in the order of their writing, at the times that they or `readable` give."""
    times = {entry.file: entry.time for entry in readable}
    entries: list[Entry] = []
    for file in sorted(files, key=number):
        if noted := Arrival.noted_in(folder, file):
            entries = extend(entries, noted)
        elif file in times:
            entries = extend(entries, Arrival(file, number(file), times[file]))
    return entries


def number(file: str) -> int:
    return int(file.rpartition("_")[2].partition(".")[0])


def data_name(path: Path) -> re.Pattern[str]:
    """Match the data files of the series `path`, as its index spells them."""
    return re.compile(rf"({re.escape(path.stem)})/\1_\d+\.p?vt[pi]")


def text_of(entries: Iterable[Entry], writer: int) -> bytes:
    return _INDEX.format(writer, "".join(entry.line for entry in entries)).encode()


def writer_of(text: bytes) -> int:
    """Each writer takes the number after the one whose index it found. 0 is unknown."""
    found = re.search(rb"<!-- writer (\d{1,9}) -->.*</VTKFile>", text, re.DOTALL)
    return int(found[1]) if found else 0


def entries_of(text: bytes, path: Path) -> tuple[list[Entry], bool]:
    """Return the entries that can be read, and whether the text is whole. Refuse another's."""
    try:
        root = ElementTree.fromstring(text)
        listed, whole = list(root.iter("DataSet")), root.tag == "VTKFile"
    except _NOT_XML:
        listed, whole = [], False
        for element in re.findall(rb"<DataSet\b[^<>]*/>", text):
            with suppress(*_NOT_XML):
                listed.append(ElementTree.fromstring(element))
    pattern = data_name(path)
    ours = [data for data in listed if pattern.fullmatch(data.get("file", ""))]
    if len(ours) < len(listed) and (whole or not ours):
        name = next(data for data in listed if data not in ours).get("file", "")
        raise InputError(f"{path} lists {name}, which is not ours; choose another name")
    entries = []
    for data in ours:
        with suppress(KeyError, ValueError):
            cycle = int(data.attrib["cycle"]) if "cycle" in data.attrib else None
            if math.isfinite(time := float(data.attrib["timestep"])):
                entries.append(Entry(data.attrib["file"], time, cycle))
    return entries, whole and len(entries) == len(listed)
