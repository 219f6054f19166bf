"""Observers: what looks at a particle between its steps, and may record it or stop it.

An observer is a named tuple of numbers that registers `next_due` and `observe`. Every kernel is
compiled apart for each class of observer, so one that is not asked for costs nothing.
`IntegrationParameters.observer` chooses the observer of a call.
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
    """Look at a particle that has just taken a step.

    Returns:
        `ACTIVE`, or the status with which the particle stops; and the sequence number under which
        to record its position, or `NO_RECORD`.
    """
    raise NotImplementedError


next_due.register(NoObserver, lambda observer, steps: NEVER)
observe.register(NoObserver, lambda observer, steps, position: (ACTIVE, NO_RECORD))


@next_due.register(PathObserver)
def _next_point(observer: PathObserver, steps: Any) -> Any:
    return (steps // observer.every + 1) * observer.every


@observe.register(PathObserver)
def _record_point(observer: PathObserver, steps: int, _position: Point) -> tuple[int, int]:
    return ACTIVE, steps // observer.every


@inlined
def observe_particle(observer: Observer, particle: Any) -> int:
    """`observe` a `MOVING` record, and stop it if so told. Return the sequence number."""
    at = particle["position"]
    status, sequence = observe(observer, particle["steps"], (at[0], at[1], at[2]))
    if status != ACTIVE:
        particle["status"] = status
    return sequence
