"""Write a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from insitu_tune.core.errors import InputError, describe


def check_writable(path: Path) -> None:
    """Refuse now a path that could not be written later, after the work is done."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"cannot write {path}: it is {kind}")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        probe = folder / _scratch_name()
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {describe(error)}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    check_writable(path)
    target = path.resolve()  # write through a link, not over it
    scratch = target.with_name(_scratch_name())
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {describe(error)}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _scratch_name() -> str:
    return f".insitu-tune-{secrets.token_hex(6)}.part"
