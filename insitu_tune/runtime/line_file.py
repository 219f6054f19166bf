"""Append lines to a file, whole or not at all."""

import os
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter

_MOST_WAITING = 10_000  # lines; about 6 MB of a cycle log
_SLOW_STAT = 2e-4  # seconds; one that takes longer gets at most a hundredth of the time


class LineFile:
    """Each line takes one unbuffered write, so a kill loses none that came before.

    Lines that cannot be written, as on a full disk, wait in memory and go before the next.

    Args:
        on_moved: If it is given, a file that has been removed, renamed or replaced is opened anew
            by its name, after a call of this. It may raise `OSError`, to leave the lines waiting.
    """

    def __init__(self, path: Path, on_moved: Callable[[], None] | None = None) -> None:
        self._path, self._on_moved = path.absolute(), on_moved
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._unchecked: deque[bytes] = deque(maxlen=_MOST_WAITING)  # maybe to a removed file
        self._next_check = 0.0
        self._open()

    def append(self, line: str) -> None:
        self._waiting.append(encoded := f"{line}\n".encode())
        if is_due := perf_counter() >= self._next_check:
            self._follow_name()
        self._flush()
        if not is_due:
            self._unchecked.append(encoded)

    def close(self) -> None:
        try:
            if self._unchecked or self._waiting:
                self._follow_name()
        finally:
            with suppress(OSError):  # `append` has told of it
                self._flush()
            os.close(self._descriptor)  # a network file system may report a lost write only now

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Without O_NONBLOCK, a pipe that nobody reads would stop the simulation.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = os.open(self._path, flags, 0o666)
        self._opened = os.fstat(self._descriptor)
        self._torn = _ends_in_mid_line(self._path)

    def _follow_name(self) -> None:
        if not (self._on_moved and stat.S_ISREG(self._opened.st_mode)):
            return
        started, moved = perf_counter(), True
        with suppress(OSError):
            moved = not os.path.samestat(os.stat(self._path), self._opened)
        if moved:
            self._on_moved()
            old = self._descriptor
            self._open()
            with suppress(OSError):  # on NFS, a removed file's descriptor is stale
                if os.fstat(old).st_nlink:  # it was renamed, with all its lines
                    self._unchecked.clear()
            with suppress(OSError):
                os.close(old)
            self._waiting.extendleft(reversed(self._unchecked))
        elif (took := perf_counter() - started) > _SLOW_STAT:
            self._next_check = started + 100 * took
        self._unchecked.clear()

    def _flush(self) -> None:
        while self._waiting:
            line = self._waiting.popleft()
            try:
                self._write(b"\n" + line if self._torn else line)
            except OSError:
                self._waiting.appendleft(line)
                raise

    def _write(self, line: bytes) -> None:
        written = 0
        try:
            while written < len(line):
                written += os.write(self._descriptor, line[written:])
        except OSError:
            if written and not self._take_back(written):
                self._torn = True
            raise
        self._torn = False

    def _take_back(self, count: int) -> bool:
        """Cut off the last bytes written, unless another job has appended since."""
        with suppress(OSError):
            end = os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if end == os.fstat(self._descriptor).st_size:
                os.ftruncate(self._descriptor, end - count)
                return True
        return False


def _ends_in_mid_line(path: Path) -> bool:
    with suppress(OSError):
        if stat.S_ISREG((status := path.stat()).st_mode) and status.st_size:
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
    return False
