"""A vector field on one grid, from which ranks take their blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Corner = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Field:
    """A named field that is read, or computed, a window at a time.

    Attributes:
        coords: The points along x, y and z.
        read: Returns the velocities in a window of points, indexed `[i, j, k, component]`.
        region: The corners of the box for region seeding, if the field has one of its own.
        checksum: Of a file's velocities; it tells apart fields of one name.
        levels: How many time steps the file has. `read` gives the chosen one.
        times: Their times, if the file states them.
    """

    name: str
    coords: Sequence[NDArray[np.float64]]
    read: Callable[[tuple[slice, ...]], NDArray[Any]]
    region: tuple[Corner, Corner] | None = None
    checksum: str = ""
    levels: int = 1
    times: tuple[float, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(line) for line in self.coords)
