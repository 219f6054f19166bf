"""Observers: what looks at a particle between its steps, and may record it or stop it.

An observer is a named tuple of numbers that registers `next_due` and `observe`. Every kernel is
compiled apart for each class of observer, so one that is not asked for costs nothing.
A call has one observer, `IntegrationParameters.observer`, so one that stops must record paths too.
"""

from typing import Any, NamedTuple

from insitu_tune.advection.backend.jit import dispatched, inlined
from insitu_tune.advection.mesh.interface import Point
from insitu_tune.advection.records import ACTIVE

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
    """Return the step count, above `steps`, at which to `observe` next; or `NEVER`.

    The viskores kernel passes an array of counts, so use plain arithmetic.
    """
    raise NotImplementedError


@dispatched
def observe(observer: Observer, steps: int, position: Point) -> tuple[int, int]:
    """Look at a particle that has just taken a step. Seeds are not observed.

    Return `ACTIVE` or the status with which it stops, and `path_sequence`. The buffers have room
    for no more points than that gives.
    """
    raise NotImplementedError


@inlined
def path_sequence(every: int, steps: int) -> int:
    """Return the sequence number of a path's point after `steps`, or `NO_RECORD` if it has none."""
    return steps // every if every and steps % every == 0 else NO_RECORD


next_due.register(NoObserver, lambda _, steps: NEVER)
observe.register(NoObserver, lambda _, steps, position: (ACTIVE, NO_RECORD))
next_due.register(PathObserver, lambda paths, steps: (steps // paths.every + 1) * paths.every)
observe.register(PathObserver, lambda paths, steps, _: (ACTIVE, path_sequence(paths.every, steps)))


@inlined
def observe_particle(observer: Observer, particle: Any) -> int:
    """`observe` a `MOVING` record, and stop it if so told. Return the sequence number."""
    at = particle["position"]
    status, sequence = observe(observer, particle["steps"], (at[0], at[1], at[2]))
    if status != ACTIVE:
        particle["status"] = status
    return sequence
