"""One domain of a host's mesh with its place among the levels, and the choice of its block."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block
from insitu_tune.advection.mesh.cells.blocks import AnyBlock, CellBlock
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import narrowest_cell
from insitu_tune.meshes.ghosts import BlankedError, GhostField
from insitu_tune.meshes.structured import CurvilinearMesh, RectilinearMesh
from insitu_tune.meshes.unstructured import UnstructuredMesh

AnyMesh = RectilinearMesh | CurvilinearMesh | UnstructuredMesh


class HostDomain(NamedTuple):
    """One domain of a Blueprint or VTK mesh, in a form that is the same for both.

    Attributes:
        level: Its AMR level. None is a refined level that only the cell size can identify.
        covered: Which cells `[i, j, k]` a finer level covers, if the host says so.
        is_leaf: The mesh's levels do not overlap, so they can be joined only as cells.
        warning: Says that the domain is taken only in part.
    """

    mesh: AnyMesh
    level: int | None = 0
    covered: NDArray[np.bool_] | None = None
    is_leaf: bool = False
    warning: str | None = None

    def block(self) -> AnyBlock | None:
        """Return the simplest block for the domain, or None if it is all ghosts."""
        mesh = self.mesh
        if self.is_leaf or isinstance(mesh, UnstructuredMesh):
            return self.cell_block()
        try:
            if isinstance(mesh, CurvilinearMesh):
                return mesh.block() if self._is_alone else self.cell_block()
            return mesh.block() if self._is_alone else self._refined(mesh)
        except BlankedError:
            return self.cell_block()

    def cell_block(self) -> CellBlock | None:
        """Return the domain as cells. Cells must not overlap, so covered ones are left out."""
        mesh = self.mesh
        if self.covered is not None:
            mesh = mesh._replace(ghosts=[*mesh.ghosts, GhostField("nest set", self.covered, True)])
        elif self.level != 0 and not isinstance(mesh, UnstructuredMesh):
            raise InputError(
                "it is a refined (AMR) level of a mesh that has, here or elsewhere, blanked cells "
                "or parts that are not uniform; give the uncovered cells as an unstructured grid "
                "or, in Blueprint, give each domain a nest set"
            )
        return mesh.cell_block()

    @property
    def is_flat_grid(self) -> bool:
        mesh = self.mesh
        if isinstance(mesh, RectilinearMesh):
            return min(map(len, mesh.lines)) == 1
        return isinstance(mesh, CurvilinearMesh) and min(mesh.points[0].shape) == 1

    def cell_size(self) -> float:
        """Return the area or volume of a cell, if the grid is rectilinear."""
        lines = self.mesh.lines if isinstance(self.mesh, RectilinearMesh) else []
        return math.prod(narrowest_cell(line) for line in lines if len(line) > 1)

    @property
    def _is_alone(self) -> bool:
        return self.level == 0 and self.covered is None

    def _refined(self, mesh: RectilinearMesh) -> Block | None:
        """Return an AMR patch. Covered cells stay: the half cell round a finer patch needs them."""
        if self.covered is not None:
            mesh = mesh._replace(ghosts=[each.keeping(self.covered) for each in mesh.ghosts])
        return mesh.with_spacing().block(self.level or 0)
