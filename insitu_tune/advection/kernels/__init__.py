"""What the POD loop asks of the code that takes the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

from insitu_tune.advection.records import Records
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.advection.domain import Domain

_CLASSES = {"cpu": "CpuKernel", "cuda": "CudaKernel", "viskores": "ViskoresKernel"}


class Integration(NamedTuple):
    """What is to be computed, whatever the settings."""

    steps: int
    step_size: float


class Outcome(NamedTuple):
    """What came of advancing a page of particles, apart from those that stay in hand."""

    finished: Records
    departed: Records
    steps: int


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


def find_kernel(name: str) -> Callable[[Domain, Integration], Kernel]:
    """Return what makes the kernel called `name`, importing it only now."""
    base, colon, device = str(name).partition(":")
    if base not in _CLASSES or (colon and base != "viskores"):
        raise InputError(f"unknown kernel {name!r}; the kernels are: {', '.join(_CLASSES)}")
    kind: Callable[..., Kernel] = getattr(import_module(f"{__name__}.{base}"), _CLASSES[base])
    return partial(kind, device=device) if colon else kind
