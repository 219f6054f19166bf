"""What a step and the seeds ask of a mesh: of `rectilinear.py`, `refined.py` or `cells/`.

A mesh is a named tuple of arrays and numbers, so that it can be passed to compiled code. There it
answers three questions, by registering a function for each: `find_cell`, `find_block` and
`interpolate`. It also says which particles this rank advects: `steps_here`. For `courant` it
measures in cells, with `cells_between` and `crossing_rate`, and may find walls: `meets_wall`. In
Python it has the members of `Mesh`.

The blocks of the whole job are numbered in rank order. They include the halo blocks.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import dispatched, inlined

Point = tuple[float, float, float]
Cell = tuple[int, int, int]  # a mesh uses as many of the indices as it needs

NOWHERE = -1  # in place of a block, a rank or an index
LOTS = 1 << 20  # ranks that hold the same cells share the particles there by ranges of lots


class Mesh(Protocol):
    """The geometry of the whole job's domain, without its values."""

    @property
    def slots(self) -> NDArray[np.int32]:
        """For each block of the job, its place among those that this rank holds, or `NOWHERE`."""

    @property
    def ranks(self) -> NDArray[np.int64]:
        """The rank that owns each block of the job."""

    def place(self, positions: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
        """Return each position's block or `NOWHERE`, and a key that sorts neighbours together."""

    def may_hold(self, low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Say for each box, given by rows of corners, if this rank's blocks may reach into it."""


class Location(NamedTuple):
    """Where a point lies in a mesh.

    Attributes:
        block: `NOWHERE` if no block has been found.
        point: Where to interpolate: the point, wrapped on periodic axes and moved into the mesh.
        outside: The point had to be moved. A stage may sample there, but no step may end there.
    """

    block: int
    cell: Cell
    point: Point
    outside: bool


@dispatched
def find_cell(mesh: Mesh, point: Point, block: int, hint: Cell) -> Location:
    """Find a finite point's cell in `block`, given the last cell as a hint.

    The result's block is `NOWHERE` if `block` does not hold the point. `block` and the hint's
    indices may be `NOWHERE`.
    """
    raise NotImplementedError


@dispatched
def find_block(mesh: Mesh, missed: Location) -> Location:
    """Find the block, on any rank, of a point that `find_cell` has missed. A hole has none."""
    raise NotImplementedError


@dispatched
def interpolate(mesh: Mesh, storage: Any, location: Location) -> Point:
    """Return the vector at a location in one of this rank's blocks. `storage` has the values."""
    raise NotImplementedError


@dispatched
def steps_here(mesh: Mesh, location: Location, particle_id: int) -> bool:
    """Whether this rank samples a location for this particle. Exactly one rank does."""
    raise NotImplementedError


@dispatched
def cells_between(mesh: Mesh, start: Point, end: Point, near: Location) -> float:
    """Return how many cells apart two finite points are, given a location near them."""
    raise NotImplementedError


@dispatched
def crossing_rate(mesh: Mesh, storage: Any, location: Location, scales: Point) -> float:
    """Return the cells that the fastest flow in a location's cell would cross in a unit of time.

    `scales` turn each component of the velocity into the rate of its coordinate.
    """
    raise NotImplementedError


@dispatched
def meets_wall(mesh: Mesh, start: Point, end: Point, at_start: Location) -> bool:
    """Whether the line between two points leaves the mesh. It is for holes under a cell thick."""
    raise NotImplementedError


@dispatched
def leeway(mesh: Mesh) -> float:
    """Return how many times `courant` the shortest part of a step may move, in very thin cells."""
    raise NotImplementedError


@dispatched
def asks_other_ranks(mesh: Mesh) -> bool:
    """Whether only the rank that `steps_here` can be sure that a point is in the mesh.

    A step then ends, and a seed is found to be outside, on that rank.
    """
    raise NotImplementedError


meets_wall.register(tuple, lambda mesh, start, end, at_start: False)
leeway.register(tuple, lambda _: 1.0)
asks_other_ranks.register(tuple, lambda _: False)


@inlined
def locate(mesh: Mesh, point: Point, block: int, hint: Cell) -> Location:
    """Find a finite point anywhere in the mesh, trying `block` first."""
    location = find_cell(mesh, point, block, hint)
    if location.block == NOWHERE:
        location = find_block(mesh, location)
    return location


@inlined
def lot_of(particle_id: int) -> int:
    """Draw a particle's lot, below `LOTS`, by Fibonacci hashing: a run of ids spreads evenly."""
    folded = (particle_id ^ particle_id >> 31) & 0x7FFFFFFF
    return (folded * 2654435769 >> 12) & (LOTS - 1)


@inlined
def is_finite(point: Any) -> Any:
    return (point[0] - point[0]) + (point[1] - point[1]) + (point[2] - point[2]) == 0.0


def owners(mesh: Mesh, blocks: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the rank that owns each block, or `NOWHERE`."""
    return np.where(blocks == NOWHERE, NOWHERE, mesh.ranks[blocks])
