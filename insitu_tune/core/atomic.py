"""Write a file whole or not at all."""

import os
import secrets
import shutil
import signal
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from insitu_tune.core.errors import InputError, describe

_LOCK_TIMEOUT = 5.0  # seconds; a writer that holds a lock file for longer has probably been killed
_fatal_signals: set[int] = set()


@contextmanager
def writing(path: Path, kind: type[InputError] = InputError) -> Iterator[None]:
    """Turn an `OSError` into one of ours that names the file."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write {path}: {describe(error)}") from error


def check_writable(path: Path) -> None:
    """Refuse now a path that could not be written later, after the work is done."""
    with writing(path):
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"cannot write {path}: it is {kind}")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        with _nameless(folder) as nameless, _hidden(folder) as hidden:
            (nameless or hidden).touch()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds.

    The scratch file may be empty or absent, and its name and folder mean nothing.
    """
    check_writable(path)
    target = path.resolve()  # write through a link, not over it
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with _nameless(target.parent) as nameless, _hidden(target.parent) as hidden:
            yield nameless or hidden
            with (nameless or hidden).open("rb") as written:
                os.fsync(written.fileno())
                if nameless:
                    _give_name(nameless, written.fileno(), hidden)
            hidden.replace(target)


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Keep other processes out of this block for `path`, by a lock file: `flock` may be absent."""
    tag, deadline = f"{zlib.crc32(os.fsencode(path.name)):08x}", time.monotonic() + _LOCK_TIMEOUT
    with suppress(OSError):  # the write that follows will say what is wrong
        path.parent.mkdir(parents=True, exist_ok=True)
        while time.monotonic() < deadline:
            with suppress(FileExistsError):
                _hidden_path(path.parent, tag).touch(exist_ok=False)
                break
            time.sleep(0.002)
    with _hidden(path.parent, tag):
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def tidy_up_on(signals: Iterable[int]) -> None:
    """Remove scratch files before these signals end the process.

    Only for the program that owns the process: Python does not see a simulation's own
    handlers, and would replace them.
    """
    _fatal_signals.update(signals)


@contextmanager
def _nameless(folder: Path) -> Iterator[Path | None]:
    """Yield a file that vanishes with this process (`O_TMPFILE`), or None where there are none.

    A launcher answers the death of one rank with SIGKILL, which leaves no time to tidy up.
    """
    with ExitStack() as stack:
        path = None
        with suppress(AttributeError, OSError):
            descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
            stack.callback(os.close, descriptor)
            path = Path(f"/proc/self/fd/{descriptor}")
        yield path if path and os.path.exists(path) else None


def _give_name(nameless: Path, descriptor: int, name: Path) -> None:
    try:
        # Before 3.13, `link` follows the link in /proc only if it is given some descriptor.
        os.link(nameless, name, src_dir_fd=descriptor, follow_symlinks=True)
    except OSError:  # some sites forbid hard links
        shutil.copy(nameless, name)


def _hidden_path(folder: Path, tag: str) -> Path:
    return folder / f".insitu-tune-{tag}.part"


@contextmanager
def _hidden(folder: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a name in `folder`, by default an unused one, and remove whatever has it afterwards."""
    path = _hidden_path(folder, tag or secrets.token_hex(6))

    def remove() -> None:
        with suppress(OSError):
            path.unlink()

    def pass_on(number: int, _: object) -> None:
        remove()
        signal.signal(number, usual[number])
        signal.raise_signal(number)

    can_handle = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in _fatal_signals if can_handle}
    try:
        for number in usual:
            signal.signal(number, pass_on)
        yield path
    finally:
        remove()
        for number, handler in usual.items():
            signal.signal(number, handler)
