"""The types of cell: VTK's numbers, meshio's names, and the few kinds that the engine keeps."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.core.errors import InputError

# The first six are images of a square or a cube under a trilinear map.
TRIANGLE, QUAD, TETRA, PYRAMID, WEDGE, HEXAHEDRON, POLYGON, POLYHEDRON = range(8)
NO_KIND = -1  # vertices and lines, which hold no flow
_CONVEX_POINT_SET = 41


class CellType(NamedTuple):
    """A type of cell as a caller gives it.

    Attributes:
        corners: How many points its first-order form has; 0 if that varies.
        nodes: The order in which the engine lists the corners. Empty if that is the caller's order.
        has_orders: The type has higher orders, whose further points follow the corners.
    """

    name: str
    kind: int
    corners: int = 0
    nodes: Sequence[int] = ()
    has_orders: bool = False

    @property
    def dimensions(self) -> int:
        return 1 if self.kind == NO_KIND else 2 if self.kind in (TRIANGLE, QUAD, POLYGON) else 3


def _prism(name: str, sides: int) -> CellType:
    around = [(n, (n + 1) % sides) for n in range(sides)]
    faces = [[*range(sides)][::-1], [*range(sides, 2 * sides)]]
    faces += [[a, b, b + sides, a + sides] for a, b in around]
    return CellType(name, POLYHEDRON, 2 * sides, [n for f in faces for n in (*f, END_OF_FACE)])


STRIP = CellType("triangle_strip", TRIANGLE)  # `groups.py` splits it
_LINEAR = {
    0: CellType("empty", NO_KIND),
    1: CellType("vertex", NO_KIND),
    3: CellType("line", NO_KIND),
    5: CellType("triangle", TRIANGLE, 3),
    6: STRIP,
    7: CellType("polygon", POLYGON),
    8: CellType("pixel", QUAD, 4, (0, 1, 3, 2)),
    9: CellType("quad", QUAD, 4),
    10: CellType("tetra", TETRA, 4),
    11: CellType("voxel", HEXAHEDRON, 8, (0, 1, 3, 2, 4, 5, 7, 6)),
    12: CellType("hexahedron", HEXAHEDRON, 8),
    13: CellType("wedge", WEDGE, 6),
    14: CellType("pyramid", PYRAMID, 5),
    15: _prism("penta_prism", 5),
    16: _prism("hexa_prism", 6),
    42: CellType("polyhedron", POLYHEDRON),
}
_VARIANTS = {  # VTK's quadratic, Lagrange and Bézier types, and its lists of vertices and lines
    1: (2,),
    3: (4, 21, 35, 68, 75),
    5: (22, 34, 69, 76),
    9: (23, 28, 30, 70, 77),
    10: (24, 71, 78),
    12: (25, 29, 33, 72, 79),
    13: (26, 31, 32, 73, 80),
    14: (27, 37, 74, 81),
}
_BY_NUMBER = _LINEAR | {
    number: _LINEAR[linear]._replace(has_orders=True)
    for linear, numbers in _VARIANTS.items()
    for number in numbers
}
_BY_NAME = {each.name: each for each in _LINEAR.values()}
_BY_NAME |= {"tetrahedron": _LINEAR[10], "quadrilateral": _LINEAR[9], "curve": _LINEAR[3]}


def type_numbered(number: int) -> CellType:
    if number == _CONVEX_POINT_SET:
        raise InputError("it has convex point sets (VTK's type 41); save them as polyhedra")
    if number not in _BY_NUMBER:
        raise InputError(f"it has an unknown cell type, VTK's number {number}")
    return _BY_NUMBER[number]


def type_named(name: object) -> CellType:
    """Return the type of a name such as "tetra", "tetra10" and "VTK_LAGRANGE_TETRAHEDRON"."""
    parts = re.fullmatch(r"(?s)(vtk_lagrange_|vtk_bezier_)?(.*?)(\d*)", str(name).lower())
    if not parts or parts[2] not in _BY_NAME:
        raise InputError(
            f"it has an unknown cell type, {name!r}; the types are triangle, quad, polygon, tetra, "
            "pyramid, wedge, hexahedron and polyhedron"
        )
    return _BY_NAME[parts[2]]._replace(has_orders=bool(parts[1] or parts[3]))
