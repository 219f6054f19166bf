"""What the POD loop asks of a kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.storage import Fields
from insitu_tune.advection.records import NO_POINTS, Records


class LaunchResult(NamedTuple):
    """What a chunk of a launch gives back. Particles that are still active stay in the kernel."""

    finished: Records
    departed: Records
    steps: int
    points: Records = NO_POINTS


class Kernel(Protocol):
    """Holds one rank's queue of active particles for one call, and advances them on a device.

    A kernel never communicates.

    Args:
        until: The next time level on the blocks of `domain`; None in a steady field.
        device: What follows the colon in a name such as "viskores:serial"; usually empty.
        threads: The most cores to use, for a kernel that shares out its own work.
    """

    def __init__(
        self,
        domain: Domain,
        parameters: IntegrationParameters,
        until: Fields | None,
        device: str,
        threads: int = 1,
    ) -> None: ...

    @staticmethod
    def compile(levels: Sequence[Domain], observer: type[Observer], announce: bool) -> None:
        """Compile what a call through one or two time levels will launch."""

    @property
    def active(self) -> int:
        """The number of particles in the queue."""

    def add(self, page: Records) -> None:
        """Put `MOVING` records, perhaps in mid-step, at the back of the queue."""

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[LaunchResult]:
        """Advance the first `launch_size` particles by at most `batch_size` steps.

        Particles that neither finish nor depart go to the back of the queue.
        """

    def close(self) -> None:
        """Free what the call held."""
