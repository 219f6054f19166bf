"""Cells that are a trilinear image of a cube, and Newton's method to invert it. Compiled code.

A point's place in a cell is its parametric coordinates (r, s, t), as in VTK. A map is the
coefficients of 1, r, s, rs, t, rt, st and rst; simplices and wedges leave some at 0. A 2-D cell is
extruded along t. The arithmetic takes numbers and `simd` vectors, and gives both the same bits.
"""

from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.backend.scalars import as_index, fma, read_float64
from insitu_tune.advection.mesh.cells.geometry import Cells, cross, dot, minus, times
from insitu_tune.advection.mesh.cells.types import TETRA, TRIANGLE, WEDGE
from insitu_tune.advection.mesh.interface import Point

MIDDLE = 0.5, 0.5, 0.5  # Newton's method starts here, so a place depends on the point alone
_TOLERANCE = 1e-12  # of the cell's size

# These have a row for each kind. First, its nodes at the cube's corners, with r fastest.
CORNERS = np.array(
    [
        [0, 1, 2, 0, 0, 1, 2, 0],
        [0, 1, 3, 2, 0, 1, 3, 2],
        [0, 1, 2, 0, 3, 0, 0, 0],
        [0, 1, 3, 2, 4, 4, 4, 4],
        [0, 1, 2, 0, 3, 4, 5, 0],
        [0, 1, 3, 2, 4, 5, 7, 6],
    ],
    np.uint8,
)
# The nodes of each face, or edge, as bits. A cell has no more faces than nodes.
FACES = np.array(
    [
        [0b101, 0b110, 0b011, 0, 0, 0],
        [0b1001, 0b0110, 0b0011, 0b1100, 0, 0],
        [0b1101, 0b1110, 0b1011, 0b0111, 0, 0],
        [0b11001, 0b10110, 0b10011, 0b11100, 0b01111, 0],
        [0b101101, 0b110110, 0b011011, 0b000111, 0b111000, 0],
        [0b10011001, 0b01100110, 0b00110011, 0b11001100, 0b00001111, 0b11110000],
    ],
    np.uint8,
)
# The face on each side of the cube: low r, high r, low s and so on.
NO_FACE = 255
_SIDES = np.array(
    [
        [0, 1, 2, NO_FACE, NO_FACE, NO_FACE],
        [0, 1, 2, 3, NO_FACE, NO_FACE],
        [0, 1, 2, NO_FACE, 3, NO_FACE],
        [0, 1, 2, 3, 4, NO_FACE],
        [0, 1, 2, NO_FACE, 3, 4],
        [0, 1, 2, 3, 4, 5],
    ],
    np.uint8,
)


@inlined
def slants(kind: Any) -> tuple[float, float]:
    """Return (a, b) such that the face at high r is r + a s + b t = 1."""
    return 1.0 * ((kind == TRIANGLE) | (kind == TETRA) | (kind == WEDGE)), 1.0 * (kind == TETRA)


@inlined
def maps_of(cells: Cells, cell: Any, address: int) -> Any:
    """Return a map for each component of the float64 vectors, one a point, at this address."""
    kind, nodes, first = cells.kinds[cell], cells.nodes, np.uint64(cells.offsets[cell])
    at = CORNERS[kind]
    origin = address + 24 * as_index(nodes[first])
    r, s = address + 24 * nodes[first + at[1]], address + 24 * nodes[first + at[2]]
    t = address + 24 * nodes[first + at[4]]
    if kind == TETRA:
        return (
            _affine(origin, r, s, t, 0),
            _affine(origin, r, s, t, 8),
            _affine(origin, r, s, t, 16),
        )
    rs, rt = address + 24 * nodes[first + at[3]], address + 24 * nodes[first + at[5]]
    st, rst = address + 24 * nodes[first + at[6]], address + 24 * nodes[first + at[7]]
    corners, is_square = (origin, r, s, rs, t, rt, st, rst), (kind != TRIANGLE) & (kind != WEDGE)
    return _map(corners, 0, is_square), _map(corners, 8, is_square), _map(corners, 16, is_square)


@inlined
def _affine(origin: int, r: int, s: int, t: int, shift: int) -> Any:
    first = read_float64(origin + shift)
    along_r, along_s = read_float64(r + shift) - first, read_float64(s + shift) - first
    return first, along_r, along_s, 0.0, read_float64(t + shift) - first, 0.0, 0.0, 0.0


@inlined
def _map(at: Any, shift: int, is_square: Any) -> Any:
    first, r, s, _, _, _, _, _ = _affine(at[0], at[1], at[2], at[4], shift)
    top, top_r, top_s, _, _, _, _, _ = _affine(at[4], at[5], at[6], at[4], shift)
    rs = rst = 0.0
    if is_square:
        rs = (read_float64(at[3] + shift) - read_float64(at[2] + shift)) - r
        rst = ((read_float64(at[7] + shift) - read_float64(at[6] + shift)) - top_r) - rs
    return first, r, s, rs, top - first, top_r - r, top_s - s, rst


@inlined
def shape_of(cells: Cells, cell: Any, flat: int) -> Any:
    """Return the maps of a cell's x, y and z, and the square of the residual that is accepted.

    `flat` is the axis that a 2-D mesh lacks. Its 0 is then at t = 1/2.
    """
    x, y, z = maps_of(cells, cell, as_index(cells.points.ctypes.data))
    r, s, t = (x[1], y[1], z[1]), (x[2], y[2], z[2]), (x[4], y[4], z[4])
    accepted = _TOLERANCE**2 * (dot(r, r) + dot(s, s) + dot(t, t))
    across = -0.5, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0
    maps = across if flat == 0 else x, across if flat == 1 else y, across if flat == 2 else z
    return maps, accepted


@inlined
def relative_to(maps: Any, point: Any) -> Any:
    """Return maps that give the offset from `point`. Their rounding scales with the cell's size."""
    return _from(maps[0], point[0]), _from(maps[1], point[1]), _from(maps[2], point[2])


@inlined
def _from(c: Any, x: Any) -> Any:
    return c[0] - x, c[1], c[2], c[3], c[4], c[5], c[6], c[7]


@inlined
def value_and_slopes(c: Any, place: Any) -> Any:
    """Return one map's value, and its derivatives along r, s and t."""
    r, s, t = place
    along_s, twist = fma(r, c[3], c[2]), fma(r, c[7], c[6])
    along_t = fma(s, twist, fma(r, c[5], c[4]))
    value = fma(t, along_t, fma(s, along_s, fma(r, c[1], c[0])))
    return value, fma(t, fma(s, c[7], c[5]), fma(s, c[3], c[1])), fma(t, twist, along_s), along_t


@inlined
def evaluate(maps: Any, place: Any) -> Any:
    """Return the mapped vector, and the columns of the Jacobian matrix."""
    x, y = value_and_slopes(maps[0], place), value_and_slopes(maps[1], place)
    z = value_and_slopes(maps[2], place)
    return (x[0], y[0], z[0]), ((x[1], y[1], z[1]), (x[2], y[2], z[2]), (x[3], y[3], z[3]))


@inlined
def solve(columns: Any, vector: Any) -> Any:
    """Solve three linear equations by Cramer's rule."""
    r, s, t = columns
    st, turned = cross(s, t), cross(r, vector)
    return times(1.0 / dot(r, st), (dot(vector, st), dot(t, turned), 0.0 - dot(s, turned)))


@inlined
def invert(shape: Any, point: Point, place: Point, most: int) -> tuple[Point, bool]:
    """Take up to `most` Newton steps from `place`. Return the last place, and if it converged."""
    maps = relative_to(shape[0], point)
    residual, jacobian = evaluate(maps, place)
    for _ in range(most):
        place = minus(place, solve(jacobian, residual))
        residual, jacobian = evaluate(maps, place)
        if dot(residual, residual) < shape[1]:
            return place, True
    return place, False


@inlined
def nearest_face(kind: Any, place: Point) -> tuple[int, float]:
    """Return the face that a place is nearest, or furthest behind; and its signed depth."""
    (r, s, t), (a, b) = place, slants(kind)
    side, least = 0, r
    for other, depth in ((1, 1.0 - r - a * s - b * t), (2, s), (4, t)):
        side, least = (other, depth) if depth < least else (side, least)
    for other, depth in ((3, 1.0 - s + a * abs(s)), (5, 1.0 - t + b * abs(t))):
        side, least = (other, depth) if depth < least else (side, least)
    return as_index(_SIDES[kind, side]), least


@inlined
def clamped(kind: Any, place: Point) -> Point:
    """Move a place into the cell."""
    r, s = min(max(place[0], 0.0), 1.0), min(max(place[1], 0.0), 1.0)
    t, (a, b) = min(max(place[2], 0.0), 1.0), slants(kind)
    reach = max(r + a * s + b * t, 1.0)
    return r / reach, s / reach, t / reach if b else t
