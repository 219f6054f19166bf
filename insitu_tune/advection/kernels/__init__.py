"""What the POD loop asks of the code that takes the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from insitu_tune.advection.records import NO_POINTS, Records
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.advection.mesh.domain import Domain

_CLASSES = {"cpu": "CpuKernel", "cuda": "CudaKernel", "viskores": "ViskoresKernel"}


class Level(NamedTuple):
    """The field that the domain's own turns into, linearly in time.

    Attributes:
        fields: Like `Domain.fields`, on the same boxes.
        per_step: How much of the way there a step goes.
    """

    fields: Sequence[Sequence[Any]]
    per_step: float


class Integration(NamedTuple):
    """What is to be computed, whatever the settings.

    Attributes:
        steps: The count of steps at which a particle is done.
        record_every: Yield a point after each step whose number is a multiple of this; 0 is none.
        later: None in a steady field.
        first_step: The count with which particles start, at the domain's own time level.
    """

    steps: int
    step_size: float
    record_every: int = 0
    later: Level | None = None
    first_step: int = 0


class Outcome(NamedTuple):
    """What came of advancing a page of particles, apart from those that stay in hand."""

    finished: Records
    departed: Records
    steps: int
    points: Records = NO_POINTS


class Kernel(Protocol):
    """Holds one rank's set in hand, wherever it likes, for the length of one call.

    One is made from the `Domain` and the `Integration` at the start of each call. It
    never communicates.
    """

    @property
    def in_hand(self) -> int:
        """The number of particles that are waiting for a launch."""

    def add(self, page: Records) -> None:
        """Put moving particles, perhaps in mid-step, at the back of the set in hand."""

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[Outcome]:
        """Advance the first `launch_size` particles by at most `batch_size` steps.

        Those that neither finish nor depart go to the back of the set in hand.
        """

    def close(self) -> None:
        """Let go of what the call held."""


def find_kernel(name: str, unsteady: bool = False) -> Callable[[Domain, Integration], Kernel]:
    """Return what makes the kernel called `name`, importing it only now."""
    base, colon, device = str(name).partition(":")
    if base not in _CLASSES or (colon and base != "viskores"):
        raise InputError(f"unknown kernel {name!r}; the kernels are: {', '.join(_CLASSES)}")
    if unsteady and base == "viskores":
        raise InputError(
            "the viskores kernel takes one time level only; "
            "for pathlines, or FTLE over time, use the cpu or the cuda kernel"
        )
    kind: Callable[..., Kernel] = getattr(import_module(f"{__name__}.{base}"), _CLASSES[base])
    return partial(kind, device=device) if colon else kind
