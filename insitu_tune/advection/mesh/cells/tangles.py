"""Notice quadrilaterals and hexahedra whose points are not in VTK's order."""

import numpy as np

from insitu_tune.advection.mesh.cells.geometry import Cells
from insitu_tune.advection.mesh.cells.trilinear import CORNERS
from insitu_tune.advection.mesh.cells.types import HEXAHEDRON, QUAD
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.core.collective import Intracomm, total
from insitu_tune.core.notices import warn_once

_SAMPLED = 128  # cells a rank; a wrong order spoils them all


def warn_of_tangles(comm: Intracomm, cells: Cells, flat: int) -> None:
    """Warn if in most cells the Jacobian has both signs among the corners. Collective."""
    kind = HEXAHEDRON if flat == NOWHERE else QUAD
    rows = np.flatnonzero(cells.kinds == kind)
    rows = rows[:: 1 + len(rows) // _SAMPLED]
    cubes = cells.points[cells.nodes[cells.offsets[rows, None] + CORNERS[kind]]]
    cubes = cubes.reshape(-1, 2, 2, 2, 3)
    if kind == QUAD:
        cubes[:, 1, ..., flat] += 1.0
    edges = np.broadcast_arrays(*(np.diff(cubes, axis=axis) for axis in (1, 2, 3)), cubes)[:3]
    volumes = np.linalg.det(np.stack(edges, axis=-1)).reshape(-1, 8)
    least, most = volumes.min(axis=1), volumes.max(axis=1)
    tangled, sampled = total(
        comm, [(np.minimum(-least, most) > (most - least) / 4).sum(), len(rows)]
    )
    if 2 * tangled > sampled and comm.rank == 0:
        warn_once(
            f"most of the mesh's {'quads' if kind == QUAD else 'hexahedra'} are tangled, so "
            "particles will be lost; are their points in VTK's order, which goes round each face?"
        )
