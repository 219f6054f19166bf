"""One structured domain of a host's mesh, and the block that it becomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block, CurvilinearBlock
from insitu_tune.advection.mesh.cells.blocks import StraightBlock
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import (
    CurvedGridError,
    Frame,
    Lines,
    centres,
    lie_on,
    narrowest_cell,
    same_region,
    straight_lines,
)
from insitu_tune.meshes.ghosts import (
    BlankedError,
    GhostField,
    box_without,
    cells_left_out,
    owned_box,
)


class RectilinearMesh(NamedTuple):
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

    def block(self, level: int = 0) -> Block | None:
        """Return None if the domain is all ghosts. Cell values are taken at the cells' centres."""
        if not (own := owned_box(self.ghosts, list(map(len, self.lines)), self.on_cells)):
            return None
        window, order = own.window, np.argsort(self.frame)
        lines = [centres(line) if self.on_cells else line for line in self.lines]
        coords = [lines[n][window[n]] for n in order]
        velocity = tuple(part[window].transpose(order) for part in self.components)
        if self.spacing is None:
            return Block(velocity, coords=coords, level=level)
        origin, spacing = [line[0] for line in coords], [self.spacing[n] for n in order]
        return Block(velocity, origin, spacing, level=level)

    def with_spacing(self) -> "RectilinearMesh":
        """Return the grid as a uniform one, if its listed coordinates are evenly spaced."""
        if self.spacing is not None:
            return self
        even = [np.linspace(line[0], line[-1], len(line)) for line in self.lines]
        pairs = zip(self.lines, even, strict=True)
        if not all(lie_on(a, b, narrowest_cell(b), maybe_single=True) for a, b in pairs):
            return self
        spacing = [(line[-1] - line[0]) / (len(line) - 1) if len(line) > 1 else 1 for line in even]
        return self._replace(lines=even, spacing=spacing)

    def cell_block(self) -> CurvilinearBlock | None:
        """Return the grid in the form that may have holes, and that joins other kinds of mesh."""
        along = np.meshgrid(*self.lines, indexing="ij", copy=False)
        points = [along[n] for n in np.argsort(self.frame)]
        return CurvilinearMesh(points, self.components, self.on_cells, self.ghosts).cell_block()


class CurvilinearMesh(NamedTuple):
    """A structured grid with explicit points, whose x, y and z are each indexed `[i, j, k]`."""

    points: Sequence[NDArray[Any]]
    components: Sequence[NDArray[Any]]
    on_cells: bool
    ghosts: Sequence[GhostField]

    def block(self) -> Block | CurvilinearBlock | None:
        """Return a `Block` if the grid happens to be rectilinear, and has no holes."""
        curved = self.cell_block()
        try:
            with np.errstate(invalid="ignore"):  # the engine names points that are not finite
                lines, frame = straight_lines(self.points)
            grid = RectilinearMesh(lines, frame, None, self.components, self.on_cells, self.ghosts)
            straight = grid.block()
        except (CurvedGridError, BlankedError):
            return curved
        if straight is None or curved is None:
            return curved
        return StraightBlock(straight.velocity, coords=straight.coords, curvilinear=curved)

    def cell_block(self) -> CurvilinearBlock | None:
        """Return None if the domain is all ghosts."""
        shape = self.points[0].shape
        if (left_out := cells_left_out(self.ghosts, shape)).all():
            return None
        cells = box_without(left_out)
        points = same_region(cells, shape, from_cells=True, to_cells=False)
        values, holes = cells if self.on_cells else points, left_out[cells.window]
        return CurvilinearBlock(
            tuple(part[values.window] for part in self.components),
            tuple(part[points.window] for part in self.points),
            on="cells" if self.on_cells else "points",
            ghost_cells=holes if holes.any() else None,
        )


def as_grid(values: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """View values that have i fastest as `[i, j, k]`."""
    if values.ndim > 1:
        raise InputError(f"{name} must be flat, with i fastest; an indexed array goes in a Block")
    if values.size != np.prod(shape):
        raise InputError(f"{name} has {values.size} values, but its mesh has {np.prod(shape)}")
    return values.reshape(shape[::-1]).T
