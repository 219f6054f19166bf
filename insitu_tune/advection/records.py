"""The numpy records in which particles are stored, launched and sent, and their statuses."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[Any]

# The statuses that end a particle. Their codes are public, so a new one goes last in both lines.
STATUS_NAMES = ("done", "left_domain", "stalled", "invalid", "outside", "stopped")
DONE, LEFT_DOMAIN, STALLED, INVALID, OUTSIDE, STOPPED = range(len(STATUS_NAMES))
ACTIVE, DEPARTED = 254, 255  # under way on this rank, and on its way to another

# A step may be split into parts, which `integrate/parts.py` numbers.
WHOLE_STEP, MOST_PARTS = 1, 1 << 15

# A particle under way. With its RK4 stage it can change ranks in mid-step.
MOVING = np.dtype(
    [
        ("id", "i8"),
        ("position", "f8", 3),
        ("stage_position", "f8", 3),  # where stages 1 to 3 sample next
        ("slope_sum", "f8", 3),  # the weighted sum of this step's samples so far
        ("steps", "i8"),
        ("block", "i4"),  # holds the point to sample next; at the end, the last one sampled
        ("stage", "u1"),
        ("status", "u1"),
        ("part", "u2"),
    ],
    align=True,
)
FINISHED = np.dtype(
    [(name, MOVING[name]) for name in ("id", "position", "steps", "block", "status", "part")],
    align=True,
)
# A position that an observer recorded. The id and the sequence number are its key.
POINT = np.dtype([("id", "i8"), ("sequence", "i8"), ("position", "f8", 3)], align=True)
NO_POINTS = np.empty(0, POINT)

# Particles are kept, launched and sent in pages of at most this many. That bounds
# temporary copies, and keeps every message far below MPI's count limit.
PAGE = 16_384
ROUND_RECORDS = 1 << 17  # records that a rank sends in one round, once a call is over


def status_names(codes: NDArray[np.uint8]) -> NDArray[np.str_]:
    return np.array(STATUS_NAMES)[codes]


def step_fractions(parts: NDArray[np.uint16]) -> NDArray[np.float64]:
    """Return how far into its step each part starts."""
    return np.asarray(2 * np.frexp(parts.astype(np.float64))[0] - 1)


def join(parts: Sequence[Records]) -> Records:
    """Concatenate as bytes: numpy would copy field by field, several times slower."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def grouped(keys: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Return the places of each distinct key, given at least one."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def in_pages(parts: list[Records], most: int = PAGE) -> Iterator[Records]:
    """Empty `parts`, splitting what is over a page and joining neighbours that fit in one."""
    parts.reverse()
    while parts:
        group = [parts.pop()]
        size = len(group[0])
        while parts and size + len(parts[-1]) <= most:
            size += len(parts[-1])
            group.append(parts.pop())
        joined = join(group)
        yield from (joined[first : first + most] for first in range(0, size, most))
