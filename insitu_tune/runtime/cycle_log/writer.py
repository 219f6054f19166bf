"""Append cycles to the log, each line whole or not at all."""

import os
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.notices import Notices
from insitu_tune.runtime.cycle_log.reader import holds_something_else
from insitu_tune.runtime.cycle_log.schema import Cycle, LineEncoder

_MOST_WAITING = 10_000  # lines; about 8 MB
_CHECK_SPACING = 100  # times what a check for a moved file took, before the next one


class LogWriter:
    """An open log. Each line takes one unbuffered write, so a kill loses no earlier line.

    Lines that cannot be written, as on a full disk, wait in memory and go before the next.
    A file that has been removed, renamed or replaced is opened again by its name.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._encoder, self._notices = LineEncoder(), Notices(strict=False)
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        # The lines written since the last check, which may have gone to a removed file.
        self._unchecked: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._next_check = 0.0
        try:
            self._path = Path(path).absolute()
            # `/dev/stdout` is a regular file in a batch job, and is meant to be shared.
            self._shared = self._path.parent == Path("/dev") or self._path.parent.name == "fd"
            if not self._shared and holds_something_else(self._path):
                raise LogError(f"{path} is not a cycle log, so it is left as it is")
            self._open()
        except (OSError, TypeError, ValueError) as error:
            raise LogError(f"cannot open the cycle log {path}: {describe(error)}") from error

    def append(self, cycle: Cycle) -> None:
        try:
            self._waiting.append(line := self._encoder.encode(cycle))
            if is_due := perf_counter() >= self._next_check:
                self._reopen_if_moved()
            self._flush()
            if not is_due:
                self._unchecked.append(line)
        except (OSError, ValueError) as error:
            raise self._write_error(error) from error

    def close(self) -> None:
        try:
            try:
                if self._unchecked or self._waiting:
                    self._reopen_if_moved()
            finally:
                with suppress(OSError):  # `append` has reported it
                    self._flush()
                os.close(self._descriptor)  # a network file system may report a lost write here
        except OSError as error:
            raise self._write_error(error) from error

    def _write_error(self, error: Exception) -> LogError:
        return LogError(f"cannot write the cycle log {self._path}: {describe(error)}")

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Without O_NONBLOCK, a pipe that nobody reads would stop the simulation.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = os.open(self._path, flags, 0o666)
        self._opened = os.fstat(self._descriptor)
        self._torn = False  # whether the file ends in the middle of a line
        if stat.S_ISREG(self._opened.st_mode) and self._opened.st_size:
            with suppress(OSError), self._path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                self._torn = file.read(1) != b"\n"

    def _reopen_if_moved(self) -> None:
        if self._shared or not stat.S_ISREG(self._opened.st_mode):
            return
        started = perf_counter()
        try:
            moved = not os.path.samestat(os.stat(self._path), self._opened)
        except OSError:
            moved = True
        if not moved:
            self._next_check = started + _CHECK_SPACING * (perf_counter() - started)
        elif holds_something_else(self._path):
            raise OSError(0, "another kind of file has taken its place")
        else:
            message = f"the cycle log {self._path} has been removed or replaced; it is opened anew"
            self._notices.warn("moved", message)
            old = self._descriptor
            self._open()
            with suppress(OSError):  # on NFS, a removed file's descriptor is stale
                if os.fstat(old).st_nlink:  # the file was renamed, and has all its lines
                    self._unchecked.clear()
            with suppress(OSError):
                os.close(old)
            self._waiting.extendleft(reversed(self._unchecked))
        self._unchecked.clear()

    def _flush(self) -> None:
        while self._waiting:
            line, written = self._waiting.popleft(), 0
            content = b"\n" + line if self._torn else line
            try:
                while written < len(content):
                    written += os.write(self._descriptor, content[written:])
            except OSError:
                self._waiting.appendleft(line)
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
