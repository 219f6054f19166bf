"""The integration parameters: what a call computes, whatever its settings."""

import math
from numbers import Real
from typing import NamedTuple, Self

from insitu_tune.advection.integrate.observers import NoObserver, Observer, PathObserver
from insitu_tune.advection.integrate.stop_notation import checked_stops
from insitu_tune.advection.integrate.stops import Stop
from insitu_tune.advection.integrate.velocities import SteadyVelocity, UnsteadyVelocity, Velocity
from insitu_tune.advection.mesh.scalars import checked_names
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.core.checks import as_count, as_positive
from insitu_tune.core.errors import InputError

ROUNDING = 1e-9  # relative; 3 steps of 0.1 must fit in 0.3


class IntegrationParameters(NamedTuple):
    """The checked arguments of `advect`, which are the same on every rank.

    Attributes:
        step_size: Negative runs backward.
        both_ways: The call is repeated with `-step_size`.
        record_every: 0 if no paths are recorded.
        per_step: How much of the way to the next time level a step goes; 0 without one.
        first_step: The step count with which particles start. Tracers count on across levels.
        courant: The most cells that a part of a step may move; 0 if steps are not split.
        sample: The names of the scalars to give with the positions.
    """

    steps: int
    step_size: float
    both_ways: bool = False
    record_every: int = 0
    per_step: float = 0.0
    first_step: int = 0
    courant: float = 0.0
    sample: tuple[str, ...] = ()
    stops: tuple[Stop, ...] = ()

    @property
    def last_step(self) -> int:
        """The step count at which a particle is done."""
        return self.first_step + self.steps

    @property
    def observer(self) -> Observer:
        return PathObserver(self.record_every) if self.record_every else NoObserver()

    def velocity(self, storage: Storage, next_storage: Storage | None) -> Velocity:
        if next_storage is None:
            return SteadyVelocity(storage)
        return UnsteadyVelocity(storage, next_storage, float(self.first_step), self.per_step)

    def split_by(self, courant: object) -> Self:
        return self._replace(courant=checked_courant(courant) or 0.0)

    def watching(self, sample: object, stop: object, coordinates: str) -> Self:
        return self._replace(sample=checked_names(sample), stops=checked_stops(stop, coordinates))

    @classmethod
    def checked(
        cls,
        steps: object,
        step_size: object,
        record_every: object = None,
        direction: object = None,
        unsteady: bool = False,
        interval: object = None,
    ) -> Self:
        count, size = as_count(steps, "steps"), _directed(checked_step_size(step_size), direction)
        every = 0 if record_every is None else as_count(record_every, "record_every", 1)
        every = min(every, 2**61)  # compiled code adds it to counts of steps
        if direction == "both" and unsteady:
            raise InputError("pathlines run one way, from the first time level to the next")
        if interval is None:
            return cls(count, size, direction == "both", every, unsteady / max(count, 1))
        if not unsteady:
            raise InputError("interval is the time to a second level; give that as until=")
        per_step = abs(size) / checked_time(interval, "interval")
        if count * per_step > 1 + ROUNDING:
            raise InputError(
                f"{count} steps of {abs(size):g} pass the second time level, "
                f"which is {interval:g} after the first"
            )
        return cls(count, size, False, every, per_step)


def checked_step_size(step_size: object) -> float:
    """Return the step size as a float, if it is one that moves particles."""
    if not isinstance(step_size, Real) or not 0 < abs(float(step_size)) < math.inf:
        raise InputError(f"the step size must be a finite number other than zero, not {step_size}")
    return float(step_size)


def checked_courant(courant: object) -> float | None:
    return as_positive(courant, "courant", "a positive number of cells, as in 0.5")


def checked_time(length: object, name: str) -> float:
    if not isinstance(length, Real) or not 0 < float(length) < math.inf:
        raise InputError(f"{name} must be a positive length of time, not {length!r}")
    return float(length)


def steps_across(length: float, step_size: float) -> int:
    """Return the fewest equal steps, none longer than `step_size`, that make up `length`."""
    steps = abs(length / step_size) * (1 - ROUNDING)
    if not steps < 2**62:
        raise InputError(f"a time of {length:g} is too many steps of {abs(step_size):g}")
    return max(math.ceil(steps), 1)


def _directed(step_size: float, direction: object) -> float:
    size = abs(step_size)
    choices = {None: step_size, "forward": size, "backward": -size, "both": size}
    if not isinstance(direction, str | None) or direction not in choices:
        raise InputError(f"direction must be forward, backward or both, not {direction!r}")
    if direction == "forward" and step_size < 0:
        raise InputError("the direction is forward, but a negative step size runs backward")
    return choices[direction]
