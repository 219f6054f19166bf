"""Polygons and polyhedra, convex or not: what they hold, and their values. Compiled code.

Values come from mean value coordinates, which are exact for a linear field: Floater's (2003) in
2-D, and in 3-D those of Langer, Belyaev and Seidel (2006), as in VTK.
"""

import math
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import called, inlined
from insitu_tune.advection.backend.scalars import as_index, read_float64
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.cells.geometry import (
    INDICES,
    Cells,
    bounds_of,
    compiled_for_cells,
    cross,
    dot,
    linked_for_cells,
    minus,
    plus,
    point_at,
    times,
    widths,
)
from insitu_tune.advection.mesh.cells.types import POLYGON, POLYHEDRON
from insitu_tune.advection.mesh.interface import Point

_ZERO = 0.0, 0.0, 0.0
_RAY = 0.5773502691896258, 0.7236067977499790, 0.3782392064712931  # along no likely edge
_NUDGE, _ERROR = 1e-6, 1e-11  # of the cell's size


@inlined
def vector_at(address: int, node: Any) -> Point:
    first = address + 24 * as_index(node)
    return read_float64(first), read_float64(first + 8), read_float64(first + 16)


@inlined
def _length(vector: Point) -> float:
    return math.sqrt(dot(vector, vector))


@inlined
def _face_stop(cells: Cells, first: int) -> int:
    while cells.nodes[first] != END_OF_FACE:
        first += 1
    return first


@inlined
def _arm(cells: Cells, n: int, point: Point) -> Any:
    """Return the way from a point to the node in place `n`."""
    return minus(point_at(cells.points, cells.nodes[n]), point)


@linked_for_cells(float, Cells, int, Point, int, float)
def depth_in(cells: Cells, cell: int, point: Point, flat: int, slack: float) -> float:
    """Return how far inside a point is, in the cell's size; or -inf if it is over `slack` outside.

    A warped quadrilateral is taken as four triangles here, but as bilinear by a hexahedron beside
    it. So the cell gives way in what the two may share, and claims any gap between them.
    """
    first, end = cells.offsets[cell], cells.offsets[cell + 1]
    nearest, is_inside, warp = np.inf, False, 0.0
    if cells.kinds[cell] == POLYGON:
        u, v, a = (flat + 1) % 3, (flat + 2) % 3, _arm(cells, end - 1, point)
        for n in range(first, end):
            b = _arm(cells, n, point)
            nearest = min(nearest, _to_edge(a, b))
            is_inside ^= (a[v] > 0) != (b[v] > 0) and (a[u] * b[v] > a[v] * b[u]) == (b[v] > 0)
            a = b
        first = end
    while first < end:
        stop, hub = _face_stop(cells, first), _ZERO
        for n in range(first, stop):
            hub = plus(hub, _arm(cells, n, point))
        hub, a = times(1.0 / (stop - first), hub), _arm(cells, stop - 1, point)
        for n in range(first, stop):
            b = _arm(cells, n, point)
            nearest, is_hit = _to_triangle(hub, a, b, nearest)
            is_inside, a = is_inside ^ is_hit, b
        if stop - first == 4:
            warp = max(warp, _warp(cells, first))
        first = stop + 1
    distance = math.sqrt(nearest) if is_inside else -math.sqrt(nearest)
    if not distance >= -slack - warp:
        return -np.inf
    return (distance - warp) / _length(widths(bounds_of(cells, cell)))


@inlined
def _to_edge(a: Point, b: Point) -> Any:
    """Return the squared distance from the origin to the segment from `a` to `b`."""
    edge = minus(b, a)
    along = -dot(a, edge) / dot(edge, edge)
    nearest = plus(a, times(min(along, 1.0) if along > 0 else 0.0, edge))
    return dot(nearest, nearest)


@inlined
def _to_triangle(a: Point, b: Point, c: Point, nearest: float) -> tuple[float, bool]:
    """Lower `nearest` to the squared distance from the origin. Say if the ray from there hits."""
    ab, bc, ca = cross(a, b), cross(b, c), cross(c, a)
    normal = plus(plus(ab, bc), ca)
    height = dot(a, normal)
    is_hit = min(height * dot(ab, _RAY), height * dot(bc, _RAY), height * dot(ca, _RAY)) > 0
    if height * height < nearest * dot(normal, normal):
        if min(dot(ab, normal), dot(bc, normal), dot(ca, normal)) > 0:
            return height * height / dot(normal, normal), is_hit
        nearest = min(nearest, _to_edge(a, b), _to_edge(b, c), _to_edge(c, a))
    return nearest, is_hit


@inlined
def _warp(cells: Cells, first: int) -> float:
    """Bound the distance between a quadrilateral's triangles and its bilinear surface."""
    corner = point_at(cells.points, cells.nodes[first])
    b, c = _arm(cells, first + 1, corner), _arm(cells, first + 2, corner)
    d = _arm(cells, first + 3, corner)
    normal = cross(c, minus(d, b))
    warp = abs(dot(minus(c, plus(b, d)), normal)) / (8 * _length(normal))
    return warp if warp > 0 else 0.0


@linked_for_cells(Point, Cells, int, Point, int, int)
def value_in(cells: Cells, cell: int, point: Point, flat: int, address: int) -> Point:
    """Interpolate the float64 vectors, one a point, at this address."""
    size = _length(widths(bounds_of(cells, cell)))
    value, error = _mean_value(cells, cell, point, address)
    if error <= _ERROR * size:
        return value
    # The weights are singular on a face, so extrapolate from two points beside it.
    nudge = times(_NUDGE * size, _RAY)
    nudge = nudge[0] * (flat != 0), nudge[1] * (flat != 1), nudge[2] * (flat != 2)
    near, _ = _mean_value(cells, cell, plus(point, nudge), address)
    far, _ = _mean_value(cells, cell, plus(point, times(2.0, nudge)), address)
    return plus(near, minus(near, far))  # type: ignore[no-any-return]


@called
def _mean_value(cells: Cells, cell: int, point: Point, address: int) -> tuple[Point, float]:
    """Return the mean value interpolant, and its error in reproducing the point itself."""
    first, end = cells.offsets[cell], cells.offsets[cell + 1]
    total, value, error = 0.0, _ZERO, _ZERO
    while first < end:
        # Each face's weights are those of a polygon, seen along its mean direction.
        stop, axis, mean = end, _ZERO, 1.0
        if cells.kinds[cell] == POLYHEDRON:
            stop = _face_stop(cells, first)
            axis = _mean_vector(cells, first, stop, point)
            mean = _length(axis)
            axis = times(1.0 / mean, axis)
        if mean > 1e-13:  # or else the face is seen edge-on
            weight, face_value, moment = _around(cells, first, stop, point, axis, address)
            scale = 1.0 if stop == end else mean / dot(moment, axis)
            total, value = total + scale * weight, plus(value, times(scale, face_value))
            error = plus(error, times(scale, moment))
        first = stop + 1
    return times(1.0 / total, value), _length(times(1.0 / total, error))


@inlined
def _mean_vector(cells: Cells, first: int, stop: int, point: Point) -> Any:
    """Return twice the integral of the unit vector over the directions to a face, with its sign."""
    total, a = _ZERO, _arm(cells, stop - 1, point)
    for n in range(first, stop):
        b = _arm(cells, n, point)
        normal = cross(a, b)
        sine = _length(normal)
        if sine > 0:
            total = plus(total, times(math.atan2(sine, dot(a, b)) / sine, normal))
        a = b
    return total


@inlined
def _around(cells: Cells, first: int, stop: int, point: Point, axis: Point, address: int) -> Any:
    """Sum a polygon's weights, its weighted values and its weighted arms, seen along `axis`."""
    total, value, moment = 0.0, _ZERO, _ZERO
    normal = axis if axis != _ZERO else (1.0, 1.0, 1.0)  # in 2-D, only one component counts
    last = stop - 1
    arm_a = _arm(cells, last, point)
    a = minus(arm_a, times(dot(arm_a, axis), axis))
    for n in range(first, stop):
        arm_b = _arm(cells, n, point)
        b = minus(arm_b, times(dot(arm_b, axis), axis))
        length_a, length_b = _length(a), _length(b)
        sine, cosine, product = dot(cross(a, b), normal), dot(a, b), length_a * length_b
        half_tangent = sine / (product + cosine) if cosine > 0 else (product - cosine) / sine
        for node, arm, length in ((last, arm_a, length_a), (n, arm_b, length_b)):
            weight = half_tangent / length
            total, moment = total + weight, plus(moment, times(weight, arm))
            value = plus(value, times(weight, vector_at(address, cells.nodes[node])))
        last, arm_a, a = n, arm_b, b
    return total, value, moment


@inlined
def _sense(cells: Cells, first: int, other: int) -> int:
    """Return 1 if two faces run along a shared edge the same way, -1 if not, and 0 without one."""
    nodes, stop, other_stop = cells.nodes, _face_stop(cells, first), _face_stop(cells, other)
    a = nodes[stop - 1]
    for n in range(first, stop):
        b, c = nodes[n], nodes[other_stop - 1]
        for m in range(other, other_stop):
            d = nodes[m]
            if a != b and ((a, b) == (c, d) or (a, b) == (d, c)):
                return 1 if a == c else -1
            c = d
        a = b
    return 0


@compiled_for_cells(Cells, INDICES)
def orient_faces(cells: Cells, queue: Any) -> None:
    """Orient each polyhedron's faces like its first, in place. `queue` has room for one cell's."""
    nodes = cells.nodes
    for cell in range(len(cells.kinds)):
        first, count, reached = cells.offsets[cell], 0, 1
        while cells.kinds[cell] == POLYHEDRON and first < cells.offsets[cell + 1]:
            queue[count], first, count = first, _face_stop(cells, first) + 1, count + 1
        for done in range(count):
            for n in range(max(reached, done + 1), count):
                face = queue[n]
                sense = _sense(cells, queue[done], face)
                if sense > 0:
                    last = _face_stop(cells, face) - 1
                    for k in range((last + 1 - face) // 2):
                        nodes[face + k], nodes[last - k] = nodes[last - k], nodes[face + k]
                if sense:
                    queue[n], queue[reached], reached = queue[reached], face, reached + 1
