"""One structured domain of a host's mesh, and the `Block` that it becomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import Frame, Lines, centres
from insitu_tune.meshes.ghosts import GhostField, owned_box


class StructuredMesh(NamedTuple):
    """A uniform or rectilinear grid with its velocities, ghosts included.

    Attributes:
        components: Of the velocity, each indexed `[i, j, k]`.
        spacing: Along i, j and k, if the grid is uniform.
    """

    lines: Lines
    frame: Frame
    spacing: Sequence[float] | None
    components: Sequence[NDArray[Any]]
    on_cells: bool
    ghosts: Sequence[GhostField]

    def block(self) -> Block | None:
        """Return None if the domain is all ghosts. Cell values are taken at the cells' centres."""
        if not (own := owned_box(self.ghosts, list(map(len, self.lines)), self.on_cells)):
            return None
        window, order = own.window, np.argsort(self.frame)
        lines = [centres(line) if self.on_cells else line for line in self.lines]
        coords = [lines[n][window[n]] for n in order]
        velocity = tuple(part[window].transpose(order) for part in self.components)
        if self.spacing is None:
            return Block(velocity, coords=coords)
        return Block(velocity, [line[0] for line in coords], [self.spacing[n] for n in order])


def as_grid(values: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """View values that have i fastest as `[i, j, k]`."""
    if values.ndim > 1:
        raise InputError(f"{name} must be flat, with i fastest; an indexed array goes in a Block")
    if values.size != np.prod(shape):
        raise InputError(f"{name} has {values.size} values, but its grid has {np.prod(shape)}")
    return values.reshape(shape[::-1]).T
