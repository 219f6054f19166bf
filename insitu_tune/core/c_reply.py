"""What Python returns to the C library: the `reply` of adaptors/c/reply.h, as bytes."""

import struct
from collections.abc import Sequence

from insitu_tune.core.errors import (
    AdvectionError,
    InputError,
    InsituTuneError,
    LogError,
    ModelError,
    OutOfMemoryError,
    TooLargeError,
    describe,
)

_NUMBERS = 11
_REPLY = struct.Struct(f"={1 + _NUMBERS}q511sx")
_STATUSES = (  # of adaptors/c/insitu_tune.h; the first that fits counts
    (TooLargeError | OutOfMemoryError, 6),
    (InputError, 1),
    (ModelError, 2),
    (LogError, 3),
    (AdvectionError, 7),
    (Exception, 4),
)


def check_version(version: int, expected: int) -> None:
    if version != expected:
        raise InsituTuneError("the C library is of another release; build it again")


def packed(numbers: Sequence[int] = (), error: Exception | None = None, text: str = "") -> bytes:
    """Pack the status of `error`, the numbers that follow it, and its message or else `text`."""
    status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 0)
    message = describe(error) if error else text
    padded = [*numbers, *[0] * _NUMBERS][:_NUMBERS]
    return _REPLY.pack(status, *padded, message.encode(errors="replace"))
