"""One rank's piece of a curvilinear or an unstructured mesh, as the caller describes it.

Like a `Block`, each is checked by `Domain` or `advect`, and not when it is made.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from insitu_tune.advection.mesh.block import Block

END_OF_FACE = -1


class CellList(NamedTuple):
    """Cells of any types in one list, as VTK keeps them.

    Attributes:
        types: VTK's number for the type of each cell, or one number for all.
        offsets: Cell `n` is `connectivity[offsets[n]:offsets[n + 1]]`.
        connectivity: Rows of the points. A polyhedron has each face's in turn, followed by -1.
    """

    types: ArrayLike
    offsets: ArrayLike
    connectivity: ArrayLike


@dataclass(frozen=True, eq=False)
class CurvilinearBlock:
    """Velocities on a structured grid whose points may lie anywhere.

    Attributes:
        velocity: Indexed `[i, j, k, component]`, or a tuple of one array a component. 2-D fields
            leave out `k`.
        points: Likewise.
        ghosts: Layers of values that are never read, as for `Block`.
        on: Where the values are: on the "points", or on the "cells".
        ghost_cells: True for each cell `[i, j, k]` to leave out: a copy, or one that is blanked.
        scalars: Arrays by name, each with a value for every point, or else for every cell.
    """

    velocity: Any
    points: Any
    _: KW_ONLY
    ghosts: int | Sequence[int | Sequence[int]] = 0
    on: str = "points"
    ghost_cells: ArrayLike | None = None
    scalars: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class UnstructuredBlock:
    """Velocities on cells of any linear type.

    Attributes:
        velocity: Indexed `[n, component]`, or a tuple of one array a component.
        points: Likewise.
        cells: For each of meshio's names, the rows of each cell's points, in VTK's order. A
            polyhedron is a list of its faces. Or else a `CellList`.
        on: Where the values are: on the "points", or on the "cells", in the order of `cells`.
        ghost_cells: True for each cell to leave out, since another block has it.
        scalars: Arrays by name, each with a value for every point, or else for every cell.
    """

    velocity: Any
    points: Any
    cells: Mapping[str, Any] | CellList
    _: KW_ONLY
    on: str = "points"
    ghost_cells: ArrayLike | None = None
    scalars: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class StraightBlock(Block):
    """A host's structured grid whose points happen to lie on straight lines.

    It is taken as `curvilinear` unless all of the job's blocks fit one rectilinear grid, with no
    wide gap.
    """

    _: KW_ONLY
    curvilinear: CurvilinearBlock


CellBlock = CurvilinearBlock | UnstructuredBlock
AnyBlock = Block | CellBlock
