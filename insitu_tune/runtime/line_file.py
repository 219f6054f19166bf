"""Append lines to a file, whole or not at all."""

import os
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path

_MOST_WAITING = 10_000  # lines; about 6 MB of a cycle log


class LineFile:
    """Each line takes one unbuffered write, so a kill loses none that came before.

    Lines that cannot be written, as on a full disk, wait in memory and go before the next.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Without O_NONBLOCK, a pipe that nobody reads would stop the simulation.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = os.open(path, flags, 0o666)
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._torn = _ends_in_mid_line(path)

    def append(self, line: str) -> None:
        self._waiting.append(f"{line}\n".encode())
        self._flush()

    def close(self) -> None:
        with suppress(OSError):  # `append` has told of it
            self._flush()
        os.close(self._descriptor)  # a network file system may report a lost write only now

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
