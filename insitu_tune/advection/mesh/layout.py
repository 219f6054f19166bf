"""What a `Domain` is made of, for any kind of mesh: a layout, and the values on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.core.collective import Intracomm


class Values:
    """A rank's velocities, where compiled code reads them. This base class is for a frozen copy."""

    def __init__(self, fields: StoredFields, item_size: int) -> None:
        self.fields, self.item_size = fields, item_size

    def refresh(self) -> None:
        """Bring whatever is a copy of the caller's values up to date. Collective."""

    def check_overlap(self) -> None:
        """Raise if blocks differ in what they share. Collective."""

    def copy_size(self) -> int:
        return self.fields.copy_size()

    def copy(self) -> "Values":
        """Return a frozen copy."""
        return Values(self.fields.copy(), self.item_size)


class Layout(ABC):
    """All of a domain that follows from where its blocks lie. It holds no values and no addresses.

    Making one is collective. It then serves any blocks that it `fits` on every rank.

    Attributes:
        mesh: The geometry, for compiled code. See `interface.py`.
        balance_history: What `balance` remembers of earlier calls.
    """

    kind: ClassVar[str]
    mesh: Any
    axes: list[Axis]

    def __init__(self, periods: Sequence[float | None], channel: Intracomm) -> None:
        self.periods, self.channel = periods, channel
        self.balance_history: dict[object, Any] = {}

    @abstractmethod
    def fits(self, blocks: BlockTable) -> bool:
        """Whether this rank's blocks have the same points as before, in the same order."""

    @abstractmethod
    def bind(self, blocks: BlockTable) -> Values:
        """Return the values of blocks that fit, with no communication."""

    def matches(self, other: "Layout") -> bool:
        """Whether particles can go on from a time level on one to a time level on the other."""
        return other.kind != "cells" and all(map(Axis.matches, self.axes, other.axes))

    def has_moved_from(self, other: "Layout") -> bool:
        """Whether the two have the same cells, on other points."""
        return False
