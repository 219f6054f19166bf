"""The velocity that a step samples: one frozen field, or a blend of two time levels.

A velocity is a named tuple that registers each of the `dispatched` functions here.
"""

from typing import Any, NamedTuple

from insitu_tune.advection.backend.jit import dispatched, inlined
from insitu_tune.advection.backend.scalars import fma
from insitu_tune.advection.mesh.interface import Location, Mesh, Point, crossing_rate, interpolate
from insitu_tune.advection.mesh.storage import Storage


class SteadyVelocity(NamedTuple):
    """One field, for streamlines."""

    storage: Storage


class UnsteadyVelocity(NamedTuple):
    """A field that turns linearly in time into the next time level, for pathlines.

    Attributes:
        first_step: The particles' step count at the first level.
        per_step: How much of the way to the next level a step goes.
    """

    storage: Storage
    next_storage: Storage
    first_step: float
    per_step: float


Velocity = SteadyVelocity | UnsteadyVelocity


@dispatched
def velocity_at(velocity: Velocity, mesh: Mesh, location: Location, clock: float) -> Point:
    """Return the velocity at a location. `clock` is the time, counted in steps."""
    raise NotImplementedError


@dispatched
def crossing_rate_at(velocity: Velocity, mesh: Mesh, location: Location, scales: Point) -> float:
    """Return the greatest `crossing_rate` of the velocity's time levels."""
    raise NotImplementedError


@dispatched
def if_unsteady(velocity: Velocity) -> UnsteadyVelocity | None:
    """Return an unsteady velocity, and None for a steady one. numba prunes on a None argument."""
    raise NotImplementedError


@dispatched
def blend_if_unsteady(velocity: Velocity, clock: float, first: float, second: float) -> float:
    """Interpolate a scalar in time, as the velocity is."""
    raise NotImplementedError


@velocity_at.register(SteadyVelocity)
def _steady_at(velocity: SteadyVelocity, mesh: Mesh, location: Location, _clock: float) -> Point:
    return interpolate(mesh, velocity.storage, location)


@velocity_at.register(UnsteadyVelocity)
def _unsteady_at(velocity: UnsteadyVelocity, mesh: Mesh, location: Location, clock: float) -> Point:
    first = interpolate(mesh, velocity.storage, location)
    second = interpolate(mesh, velocity.next_storage, location)
    return (
        blend(velocity, clock, first[0], second[0]),
        blend(velocity, clock, first[1], second[1]),
        blend(velocity, clock, first[2], second[2]),
    )


@crossing_rate_at.register(SteadyVelocity)
def _steady_rate(velocity: SteadyVelocity, mesh: Mesh, location: Location, scales: Point) -> float:
    return crossing_rate(mesh, velocity.storage, location, scales)


@crossing_rate_at.register(UnsteadyVelocity)
def _unsteady_rate(
    velocity: UnsteadyVelocity, mesh: Mesh, location: Location, scales: Point
) -> float:
    first = crossing_rate(mesh, velocity.storage, location, scales)
    return max(first, crossing_rate(mesh, velocity.next_storage, location, scales))


blend_if_unsteady.register(SteadyVelocity, lambda _, clock, first, second: first)
blend_if_unsteady.register(UnsteadyVelocity, lambda levels, clock, a, b: blend(levels, clock, a, b))
if_unsteady.register(SteadyVelocity, lambda _: None)
if_unsteady.register(UnsteadyVelocity, lambda velocity: velocity)


@inlined
def blend(velocity: UnsteadyVelocity, clock: Any, first: Any, second: Any) -> Any:
    """Interpolate one component in time, as a number or as a `simd` vector."""
    return fma((clock - velocity.first_step) * velocity.per_step, second - first, first)
