"""A .pvd series: a result for each cycle or time level, which ParaView shows as an animation."""

from __future__ import annotations

import fcntl
import gc
import glob
import math
import os
import secrets
import shutil
import weakref
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path

from insitu_tune.advection import Ftle, PoincareSection
from insitu_tune.core.atomic import check_writable, file_lock, replacing, writing
from insitu_tune.core.collective import together, total
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import Notices
from insitu_tune.files.output import series_index as index
from insitu_tune.files.output.data_files import (
    check_listable,
    check_sample_names,
    set_aside,
    write_data,
)
from insitu_tune.files.output.parts import AnyResult, advection_of, own_part, sample_names

_MOST_GATHERED = 1_000_000  # points; a larger result is written in pieces
_unclosed: weakref.WeakValueDictionary[Path, _SeriesWriter] = weakref.WeakValueDictionary()


class Series:
    """A .pvd file, and a folder of its name for the data. It is whole after every result.

    If another writer has the series, this one writes a series of its own beside it, and warns.

    Args:
        resume: Keep what the file already lists, as after a restart. Otherwise replace it.
        exclusive: Until `close`, keep out later writers in this process too, as the hook does.
        wrap: As for `write_result`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        resume: bool = False,
        *,
        exclusive: bool = False,
        wrap: bool = False,
    ) -> None:
        check_listable(Path(path))
        self._path, self._wrap, self._notices = Path(path), wrap, Notices(strict=False)
        self._new_writer = partial(
            _SeriesWriter, resume=resume, exclusive=exclusive, notices=self._notices
        )
        self._writer: _SeriesWriter | None = None  # on rank 0, from the first result on

    def add(self, result: AnyResult, cycle: int = 0, time: float | None = None) -> None:
        """Write one result, and list it in place of any from its time on. Collective.

        Its file is numbered by `cycle`, or else after the highest number in the folder. The
        cycle also stands in for the time if there is none, or if that is always 0.
        """
        comm = result.channel
        moved = advection_of(result)
        backward = moved.duration < 0 and not moved.frozen
        extend = partial(index.extended, frozen=moved.frozen, backward=backward)
        if isinstance(result, Ftle):
            suffix, points = "vti", math.prod(result.shape)
        else:
            suffix, points = "vtp", total(comm, len(own_part(result).positions))
        if comm.size > 1 and points > _MOST_GATHERED:
            suffix = f"p{suffix}"
        name = ""
        with ExitStack() as lock:
            with together(comm), writing(self._path):
                if time is not None and not math.isfinite(time := float(time)):
                    raise InputError(f"a result's time must be a finite number, not {time}")
                if comm.rank == 0:
                    is_section = isinstance(result, PoincareSection)
                    check_sample_names(self._path, sample_names(result), is_section)
                    self._path = self._path.absolute()
                    check_writable(self._path)
                    lock.enter_context(file_lock(self._path))
                    self._writer = self._current_writer(extend)
                    name = self._writer.next_file(cycle, suffix)
            file, wrap = comm.bcast((self._path.parent / name, self._wrap))
            write_data(file, result, wrap)
            with together(comm), writing(self._path):
                if comm.rank == 0 and self._writer:
                    self._writer.add(index.DataFile(name, cycle, time), extend)

    def close(self) -> None:
        """Let another writer continue the series. It does no communication."""
        if self._writer:
            self._writer.close()

    def _current_writer(self, extend: index.Extend) -> _SeriesWriter:
        path = self._path
        if self._writer.is_taken_over() if self._writer else _is_held(path):
            self.close()
            self._path, self._writer = _unused(path, "other", path.suffix), None
            message = f"{path} has another writer, so from here on this one writes {self._path}"
            self._notices.warn(f"left {path}", message)
        if "\\" in path.name or path.name.startswith("~"):
            message = f"ParaView cannot open {path}: its name has a backslash or starts with ~"
            self._notices.warn("name", message)
        return self._writer or self._new_writer(self._path, extend=extend)


class _SeriesWriter:
    """Rank 0's side of a `Series`. Its constructor takes the index over, signs it and locks it.

    No writer adds to a folder after another has, so its files are one history in number order.
    """

    def __init__(
        self, path: Path, resume: bool, exclusive: bool, extend: index.Extend, notices: Notices
    ) -> None:
        self._path, self.exclusive, self._notices = path, exclusive, notices
        self._id = secrets.token_hex(6) + ("" if resume else index.REPLACEABLE)
        self._text, self._has_written = b"", False  # the index, as it was last seen
        self._lock, self._is_locked = ExitStack(), False
        weakref.finalize(self, self._lock.close)
        if earlier := _unclosed.get(path.resolve()):
            earlier.close()
        text, files = _content(path), index.data_files(path, self._names())
        entries, is_whole = index.entries_of(text, path, refuse_foreign=resume)
        self._replaced: set[str] = set()  # to be removed, once a result takes their place
        if resume and not is_whole and (files or text is not None):
            entries = index.rebuilt(entries, files, path.parent, extend)
            self._report(text, f"is rebuilt with {len(entries)} of its {len(files)} data files")
        elif not resume and (files or text):
            self._replaced = {name for file in files for name in index.names_of(file)}
            is_replaceable = index.writer_of(text).endswith(index.REPLACEABLE) and not earlier
            if not is_replaceable or not {entry.file for entry in entries}.issuperset(files):
                old = [path, *(path.parent / name for name in self._replaced)]
                set_aside(path, old, "is begun anew, but may be a simulation's", notices.warn)
                entries, self._replaced = [], set()
        self._write_index(entries)
        self._entries = entries if resume else []

    def is_taken_over(self) -> bool:
        """Whether another writer has signed the index, as one can where there are no locks."""
        return index.writer_of(_content(self._path)) not in ("", self._id)

    def next_file(self, cycle: int, suffix: str) -> str:
        """Warn of what has changed on disk since the last result, and name the next data file."""
        path, names, text = self._path, self._names() - self._replaced, _content(self._path)
        present = [entry for entry in self._entries if index.names_of(entry.file) <= names]
        if gone := len(self._entries) - len(present):
            message = f"{gone} of the results in {path} have been removed; it lists the rest"
            self._notices.warn("data removed", message)
        if (text or not gone) and (text or b"").split() != self._text.split():
            self._report(text, "is written anew")
        self._entries, self._text = present, text or b""
        if not (self._has_written and self._is_locked):
            for other in sorted(path.parent.glob(f"{glob.escape(path.stem)}.other-*{path.suffix}")):
                message = f"{path} has had two writers, and one went on in {other.name}"
                self._notices.warn("other", f"{message}; if that was this job, give it that name")
        number = max([cycle, *(index.number(file) + 1 for file in index.data_files(path, names))])
        return f"{path.stem}/{path.stem}_{number:06d}.{suffix}"

    def add(self, new: index.DataFile, extend: index.Extend) -> None:
        """List a data file that has been written."""
        new.append_to_file(self._path.parent)
        entries = extend(self._entries, new)
        unlisted = len(self._entries) + 1 - len(entries)
        message = f"goes on from time {entries[-1].time:g} without {unlisted} of its results"
        if unlisted == 1 and self._has_written:  # if a host repeats its times, copies would pile up
            self._notices.warn("repeated", f"{self._path} {message}; their files stay")
        elif unlisted:
            self._keep(index.text_of(self._entries, "none"), "older", self._path.suffix, message)
        self._write_index(entries)
        stale, self._replaced = self._replaced - index.names_of(new.file), set()
        self._entries, self._has_written = entries, True
        for old in filter(os.path.exists, map(self._path.parent.joinpath, stale)):
            (shutil.rmtree if old.is_dir() else os.remove)(old)

    def close(self) -> None:
        self._lock.close()

    def _names(self) -> set[str]:
        with suppress(FileNotFoundError):
            return {f"{self._path.stem}/{name}" for name in os.listdir(self._path.with_suffix(""))}
        return set()

    def _report(self, text: bytes | None, remedy: str) -> None:
        if text is None:
            self._notices.warn("index removed", f"{self._path} has been removed, and {remedy}")
        else:
            self._keep(text, "damaged", "", f"is damaged or edited, and {remedy}")

    def _keep(self, text: bytes, kind: str, suffix: str, why: str) -> None:
        """Save a copy of an index that is about to be replaced, and warn."""
        with replacing(copy := _unused(self._path, kind, suffix)) as scratch:
            scratch.write_bytes(text)
        message = (
            f"{self._path} {why}; the data files stay, and the old index is kept as {copy.name}"
        )
        self._notices.warn(kind, message)

    def _write_index(self, entries: list[index.SeriesEntry]) -> None:
        self.close()
        with replacing(self._path) as scratch:
            scratch.write_bytes(text := index.text_of(entries, self._id))
        self._text, self._is_locked = text, False
        _unclosed[key := self._path.resolve()] = self
        self._lock.callback(_unclosed.pop, key, None)
        with suppress(OSError):  # many cluster file systems have no locks
            file = self._lock.enter_context(self._path.open("r+b"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._is_locked = True


def read_series(path: Path) -> list[index.SeriesEntry]:
    """Return the entries of a series that insitu-tune wrote, if any. Refuse another program's."""
    with writing(path):
        return index.entries_of(_content(path), path, refuse_foreign=True)[0]


def _content(path: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _is_held(path: Path) -> bool:
    """Whether a live writer has the series: another process, or an exclusive one in this."""
    if path.resolve() in _unclosed:
        gc.collect()  # it may be a hook that was dropped without being closed
    if earlier := _unclosed.get(path.resolve()):
        return earlier.exclusive
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _unused(path: Path, kind: str, suffix: str) -> Path:
    """Return a name beside `path`, such as ends.other-1.pvd, that no index or folder has."""
    stems = (f"{path.parent / path.stem}.{kind}-{n}" for n in count(1))
    return next(Path(s + suffix) for s in stems if not any(map(os.path.lexists, (s, s + suffix))))
