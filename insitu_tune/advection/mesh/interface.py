"""What a step and the seeds ask of a mesh. `rectilinear.py` is the one kind of mesh so far.

A mesh is a named tuple of arrays and numbers, so that it can be passed to compiled code. There it
answers three questions, by registering a function for each: `find_cell`, `find_block` and
`interpolate`. In Python it has the members of `Mesh`.

The blocks of the whole job are numbered in rank order. They include the halo blocks.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import dispatched, inlined

Point = tuple[float, float, float]
Cell = tuple[int, int, int]  # a mesh uses as many of the indices as it needs

NOWHERE = -1  # in place of a block, a rank or an index


class Mesh(Protocol):
    """The geometry of the whole job's domain, without its values."""

    @property
    def first_block(self) -> int:
        """The number of this rank's first block."""

    @property
    def block_count(self) -> int:
        """How many blocks this rank has."""

    @property
    def ranks(self) -> NDArray[np.int64]:
        """The rank that holds each block of the job."""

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


@inlined
def locate(mesh: Mesh, point: Point, block: int, hint: Cell) -> Location:
    """Find a finite point anywhere in the mesh, trying `block` first."""
    location = find_cell(mesh, point, block, hint)
    if location.block == NOWHERE:
        location = find_block(mesh, location)
    return location


@inlined
def is_own(mesh: Mesh, block: int) -> bool:
    return 0 <= block - mesh.first_block < mesh.block_count


@inlined
def is_finite(point: Any) -> Any:
    return (point[0] - point[0]) + (point[1] - point[1]) + (point[2] - point[2]) == 0.0


def owners(mesh: Mesh, blocks: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the rank that holds each block, or `NOWHERE`."""
    return np.where(blocks == NOWHERE, NOWHERE, mesh.ranks[blocks])
