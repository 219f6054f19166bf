"""Where the shipped data lies, and where compiled code is kept between runs."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: str) -> Path:
    """Return a data folder: a wheel has it inside the package, a checkout beside it."""
    inside = _PACKAGE / "data" / folder
    return inside if inside.is_dir() else _PACKAGE.parent / folder


def cache_root() -> Path:
    """Return `INSITU_TUNE_CACHE`, or else our folder in the user's cache."""
    if chosen := os.environ.get("INSITU_TUNE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "insitu-tune")


def fingerprint(sources: Iterable[Path], *facts: object) -> str:
    """Name what is built from these files under these circumstances."""
    digest = hashlib.sha256(repr(facts).encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
