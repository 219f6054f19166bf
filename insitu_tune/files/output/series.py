"""A result for each cycle or time level, as ParaView's animation."""

from __future__ import annotations

import errno
import math
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path

from insitu_tune.advection import Ftle, Result
from insitu_tune.core.atomic import check_writable, replacing, taking_turns, writing
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import Notices
from insitu_tune.files.output import series_index
from insitu_tune.files.output.results import check_listable, own_part, write_result
from insitu_tune.files.output.series_index import Arrival, Entry, Extend

_MOST_GATHERED = 1_000_000  # points; a larger result is written in pieces


class Series:
    """A .pvd file, and a folder of its name for the data. It is whole after every result.

    No data file is ever overwritten. Of two writers at once, the later gets an index of its own.

    Args:
        resume: Keep what the file already lists from earlier on, as after a restart.
    """

    def __init__(self, path: str | os.PathLike[str], resume: bool = False) -> None:
        check_listable(Path(path))
        self._path, self._resume = Path(path), resume
        self._notices = Notices(strict=False)
        # The rest is used on rank 0 alone.
        self._index = self._path  # unless this writer gives way to another
        self._writer = 0  # see `writer_of`; 0 until the first result
        self._entries: list[Entry] = []
        self._text: bytes | None = None  # of the index, when it was last read or written
        self._names: set[str] = set()  # in the folder, as last seen
        self._highest = -1  # of the data files' numbers
        self._has_written = False
        self._unlock: Callable[[], object] = lambda: None

    def add(self, result: Result | Ftle, cycle: int = 0, time: float | None = None) -> None:
        """Write one result, and list it in place of any from its time on. Collective.

        Its file is numbered by `cycle`, or else after the highest number in the folder. The
        cycle also stands in for the time if there is none, or if that is always 0.
        """
        comm = result.channel
        moved = result.advection if isinstance(result, Ftle) else result
        backward = moved.duration < 0 and not moved.frozen
        extend = partial(series_index.extended, frozen=moved.frozen, backward=backward)
        if isinstance(result, Ftle):
            suffix, points = "vti", math.prod(result.shape)
        else:
            suffix, points = "vtp", comm.allreduce(len(own_part(result).positions))
        if comm.size > 1 and points > _MOST_GATHERED:
            suffix = f"p{suffix}"
        name = ""
        with ExitStack() as turn:
            with together(comm), writing(self._path):
                if time is not None and not math.isfinite(time := float(time)):
                    raise InputError(f"a result's time must be a finite number, not {time}")
                if comm.rank == 0:
                    self._path, self._index = self._path.absolute(), self._index.absolute()
                    check_writable(self._index)
                    turn.enter_context(taking_turns(self._path))
                    self._catch_up(extend)
                    stem, number = self._path.stem, max(cycle, self._highest + 1)
                    name = f"{stem}/{stem}_{number:06d}.{suffix}"
            write_result(self._path.parent / name, result)
            with together(comm), writing(self._path):
                if comm.rank == 0:
                    self._highest, self._names = number, self._names | _names_of(name)
                    (new := Arrival(name, cycle, time)).note_in(self._path.parent)
                    self._list(extend(self._entries, new))

    def close(self) -> None:
        """Let another job continue the series while this object lives. It does no communication."""
        self._unlock()

    def _catch_up(self, extend: Extend) -> None:
        """Take in what has happened on disk since the last result, or before the first."""
        stem, names = self._path.stem, set()
        with suppress(FileNotFoundError):
            names = set(os.listdir(self._path.with_suffix("")))
        added = (f"{stem}/{name}" for name in names - self._names)
        files = list(filter(series_index.data_name(self._path).fullmatch, added))
        self._highest = max([self._highest, *map(series_index.number, files)])
        index, text = self._index, _content(self._index)
        if is_first := not self._writer:
            self._take_over(text, files, extend)
        elif text != self._text:
            self._meet_change(text)
        self._text = text if self._index == index else None
        if is_first or not self._names <= names:
            self._drop_missing(names)
        self._names = names

    def _drop_missing(self, names: set[str]) -> None:
        present = [entry for entry in self._entries if _names_of(entry.file) <= names]
        if gone := len(self._entries) - len(present):
            told = f"{gone} of the results in {self._index} have been removed; it lists the rest"
            self._notices.warn("removed", told)
        self._entries = present

    def _take_over(self, text: bytes | None, files: list[str], extend: Extend) -> None:
        """Begin, with the index that is there, if any."""
        if "\\" in self._path.name or self._path.name.startswith("~"):
            told = f"ParaView cannot open {self._path}: its name has a backslash or starts with ~"
            self._notices.warn("name", told)
        if text is None:
            self._writer = 1
            return
        entries, whole = series_index.entries_of(text, self._path) if self._resume else ([], True)
        if _is_locked(self._index):
            self._give_way()
        elif not self._resume:
            self._keep(text, "older", "is begun anew")
        elif not whole:
            entries = series_index.rebuilt(entries, files, self._path.parent, extend)
            told = f"is damaged, and is rebuilt with {len(entries)} of its {len(files)} data files"
            self._keep(text, "damaged", told)
        self._entries, self._writer = entries, series_index.writer_of(text) + 1

    def _meet_change(self, text: bytes | None) -> None:
        """The earlier of two writers keeps the name. This needs no locks."""
        if text is None:
            self._notices.warn("removed", f"{self._index} has been removed; it is written anew")
        elif 0 < series_index.writer_of(text) <= self._writer:
            self._give_way()
        else:
            self._keep(text, "other", "was changed by another writer, and is written anew")

    def _give_way(self) -> None:
        taken, self._index = self._index, self._unused("other")
        told = f"{taken} has another writer, so this one's results are listed in {self._index}"
        self._notices.warn("gave way", told)

    def _list(self, entries: list[Entry]) -> None:
        unlisted, time = len(self._entries) + 1 - len(entries), entries[-1].time
        told = f"goes on from time {time:g} without {unlisted} of the results that it listed"
        is_repeat = unlisted == 1 and self._has_written
        if unlisted and self._text and not is_repeat:
            self._keep(series_index.text_of(self._entries, self._writer), "older", told)
        elif unlisted:  # if a host repeats its times, copies of the index would pile up
            self._notices.warn("repeated", f"{self._index} {told}; their files stay")
        text = series_index.text_of(entries, self._writer)
        self._unlock()
        with replacing(self._index) as scratch:
            scratch.write_bytes(text)
        self._entries, self._text, self._has_written = entries, text, True
        with suppress(OSError):  # many cluster file systems have no locks
            descriptor = os.open(self._index, os.O_WRONLY)
            self._unlock = weakref.finalize(self, os.close, descriptor)
            os.lockf(descriptor, os.F_TLOCK, 0)

    def _keep(self, text: bytes, kind: str, why: str) -> None:
        with replacing(copy := self._unused(kind)) as scratch:
            scratch.write_bytes(text)
        told = f"{self._index} {why}; the data files stay, and the old index is kept as {copy.name}"
        self._notices.warn(kind, told)

    def _unused(self, kind: str) -> Path:
        suffix = "" if kind == "damaged" else self._path.suffix
        paths = (self._path.with_name(f"{self._path.stem}.{kind}-{n}{suffix}") for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))


def read_series(path: Path) -> list[Entry]:
    """Return what a series of ours lists, if there is one. Refuse another program's."""
    with writing(path):
        return series_index.entries_of(_content(path) or b"", path)[0]


def _names_of(file: str) -> set[str]:
    """Return a data file's name, and that of the folder of its pieces if it has any."""
    name = file.partition("/")[2]
    base, _, suffix = name.rpartition(".")
    return {name, base} if suffix.startswith("p") else {name}


def _content(path: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _is_locked(path: Path) -> bool:
    """Whether another process, which is still alive, wrote this index and has not closed it."""
    with suppress(OSError), path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
