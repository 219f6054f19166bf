"""Observers: what records a particle's position between its steps.

An observer is a named tuple of numbers that registers `next_due` and `sequence_at`. Every kernel is
compiled apart for each class of observer, so one that is not asked for costs nothing.
"""

from typing import Any, NamedTuple

from insitu_tune.advection.backend.jit import dispatched

NEVER = 2**63 - 1  # in place of a step count
NO_RECORD = -1  # in place of a sequence number


class NoObserver(NamedTuple):
    """For a call that wants only end points."""


class PathObserver(NamedTuple):
    """Records the position after every so many steps. Record `n` is that of step `n * every`."""

    every: int


Observer = NoObserver | PathObserver


@dispatched
def next_due(observer: Observer, steps: Any) -> Any:
    """Return the step count, above `steps`, at which to record next; or `NEVER`.

    The viskores kernel passes an array of counts, so use plain arithmetic.
    """
    raise NotImplementedError


@dispatched
def sequence_at(observer: Observer, steps: int) -> int:
    """Return the sequence number of the point that is due after `steps`."""
    raise NotImplementedError


next_due.register(NoObserver, lambda _, steps: NEVER)
sequence_at.register(NoObserver, lambda _, steps: NO_RECORD)
next_due.register(PathObserver, lambda paths, steps: (steps // paths.every + 1) * paths.every)
sequence_at.register(PathObserver, lambda paths, steps: steps // paths.every)
