"""Warnings: how the package tells of trouble without ending the run."""

import logging
import sys
from contextlib import suppress
from functools import cache

from insitu_tune.core.errors import InsituTuneError, describe

logger = logging.getLogger("insitu_tune")


def warn(message: str) -> None:
    text = message.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
    logger.warning("insitu-tune: warning: %s", text)


@cache
def warn_once(message: str) -> None:
    warn(message)


def note(message: str) -> None:
    print(f"insitu-tune: {message}", file=sys.stderr, flush=True)


@cache
def note_once(message: str) -> None:
    """Print a note once. It bypasses the logger, which by default shows only warnings."""
    with suppress(AttributeError, OSError, ValueError):  # a host may have no standard error
        sys.stderr.write(f"insitu-tune: note: {message}\n")
        sys.stderr.flush()


class Notices:
    """Warns once a topic. If `strict`, it keeps the first failure, for the caller to raise."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._warned: set[str] = set()
        self._error: InsituTuneError | None = None

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def fail(self, topic: str, error: Exception, consequence: str) -> None:
        if not self._strict:
            self.warn(topic, f"{describe(error)}; {consequence}")
        elif self._error is None:
            ours = error if isinstance(error, InsituTuneError) else InsituTuneError(describe(error))
            self._error = ours

    def take_error(self) -> InsituTuneError | None:
        error, self._error = self._error, None
        return error
