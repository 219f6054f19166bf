"""From values on cells to values on their points, which make a continuous field.

A point takes the cells round it by the inverse of their distance. A weighted least-squares plane
corrects that, so that a linear field stays exact, but only along the directions in which the point
lies among their centres: nothing is extrapolated to a boundary. Cells are summed in the order of
their centres, so the cut changes no bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.backend.scalars import floor
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.cells.geometry import (
    FLOATS,
    INDICES,
    NUMBERS,
    Cells,
    Floats,
    Numbers,
    compiled_for_cells,
    dot,
    minus,
    node_range,
    plus,
    point_at,
    put,
    times,
)
from insitu_tune.advection.mesh.interface import NOWHERE, Point
from insitu_tune.core.runs import offsets_of

_ZERO = 0.0, 0.0, 0.0
_WEIGHTS = array_of(np.float64)
# The plane is used within this squared Mahalanobis distance of the centres' mean. It is not round,
# so that no regular mesh lies on the limit.
_AMONG = 0.9137
_SINGULAR = 1e-12  # of the centres' whole variance; a direction with less has none
_SWEEPS = 4


class PointAverages:
    """The weights of the cells round each point.

    Args:
        twins: As from `joined_points`.
        sources: The row of each cell's value.
    """

    def __init__(
        self, cells: Cells, twins: Numbers, sources: NDArray[Any], periods: Floats
    ) -> None:
        counts, self._twins = np.zeros(len(twins), np.int64), twins
        _list_cells(cells, twins, np.full(len(twins), NOWHERE, "i4"), counts, np.empty(0, "i4"))
        self._starts = offsets_of(counts)
        members, ends = np.empty(self._starts[-1], np.int32), self._starts[:-1].copy()
        _list_cells(cells, twins, np.full(len(twins), NOWHERE, "i4"), ends, members)
        self._weights = np.empty(len(members))
        given = cells.points.copy(), twins, cells.centres(), tuple(periods.tolist())
        _weigh(*given, np.empty((2, 3, 3)), self._starts, members, self._weights)
        self._sources = sources.astype(np.int32)[members]

    def fill(self, on_cells: Floats, on_points: Floats) -> None:
        _average(self._twins, self._starts, self._sources, self._weights, on_cells, on_points)


@compiled_for_cells(Cells, NUMBERS, NUMBERS, INDICES, NUMBERS)
def _list_cells(cells: Cells, twins: Any, seen_in: Any, ends: Any, members: Any) -> None:
    """Append each cell, once, to the list of each of its points. Without `members`, only count."""
    for cell in range(len(cells.kinds)):
        for n in node_range(cells, cell):
            if cells.nodes[n] != END_OF_FACE and seen_in[twins[cells.nodes[n]]] != cell:
                point = twins[cells.nodes[n]]
                if len(members):
                    members[ends[point]] = cell
                seen_in[point], ends[point] = cell, ends[point] + 1


@inlined
def _sort_by_centre(members: Any, centres: Any) -> None:
    for n in range(1, len(members)):
        cell, place = members[n], n
        while place and point_at(centres, members[place - 1]) > point_at(centres, cell):
            members[place], place = members[place - 1], place - 1
        members[place] = cell


@inlined
def _arm(centre: Point, point: Point, periods: Point) -> Any:
    """Return the shortest way from a point to a centre, which may be through a period."""
    x, y, z = minus(centre, point)
    return _shortest(x, periods[0]), _shortest(y, periods[1]), _shortest(z, periods[2])


@inlined
def _shortest(way: float, period: float) -> Any:
    return way - period * floor(way / period + 0.5) if period else way


@inlined
def _diagonalise(matrix: Any, axes: Any) -> None:
    """Jacobi's method for a symmetric 3 by 3 matrix. The rows of `axes` become its eigenvectors."""
    for row in range(3):
        put(axes, row, (1.0 * (row == 0), 1.0 * (row == 1), 1.0 * (row == 2)))
    for turn in range(3 * _SWEEPS):
        p, q, r = turn % 3, (turn + 1) % 3, (turn + 2) % 3
        if matrix[p, q] ** 2 > 1e-32 * abs(matrix[p, p] * matrix[q, q]):
            ratio = (matrix[q, q] - matrix[p, p]) / (2 * matrix[p, q])
            tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            matrix[p, p] -= tangent * matrix[p, q]
            matrix[q, q] += tangent * matrix[p, q]
            matrix[p, q] = matrix[q, p] = 0.0
            a, b = matrix[r, p], matrix[r, q]
            matrix[r, p] = matrix[p, r] = cosine * (a - tangent * b)
            matrix[r, q] = matrix[q, r] = cosine * (b + tangent * a)
            u, v = point_at(axes, p), point_at(axes, q)
            put(axes, p, times(cosine, minus(u, times(tangent, v))))
            put(axes, q, times(cosine, plus(v, times(tangent, u))))


@inlined
def _correction(covariance: Any, axes: Any, mean: Point) -> Any:
    """Return the covariance's inverse times `mean`, along the principal axes that are sound."""
    _diagonalise(covariance, axes)
    slope, least = _ZERO, _SINGULAR * (covariance[0, 0] + covariance[1, 1] + covariance[2, 2])
    for row in range(3):
        variance, offset = covariance[row, row], dot(point_at(axes, row), mean)
        if variance > least and offset * offset <= _AMONG * variance:
            slope = plus(slope, times(offset / variance, point_at(axes, row)))
    return slope


@compiled_for_cells(
    FLOATS, NUMBERS, FLOATS, Point, array_of(np.float64, 3), INDICES, NUMBERS, _WEIGHTS
)
def _weigh(
    points: Any,
    twins: Any,
    centres: Any,
    periods: Point,
    scratch: Any,
    starts: Any,
    members: Any,
    weights: Any,
) -> None:
    for n in range(len(points)):  # twins that differ by rounding agree on the least
        if point_at(points, n) < point_at(points, twins[n]):
            put(points, twins[n], point_at(points, n))
    covariance = scratch[0]
    for n in range(len(points)):
        cells, shares = members[starts[n] : starts[n + 1]], weights[starts[n] : starts[n + 1]]
        _sort_by_centre(cells, centres)
        point, total, mean = point_at(points, n), 0.0, _ZERO
        for k in range(len(cells)):
            arm = _arm(point_at(centres, cells[k]), point, periods)
            shares[k] = 1.0 / max(math.sqrt(dot(arm, arm)), 1e-150)
            total, mean = total + shares[k], plus(mean, times(shares[k], arm))
        mean, covariance[:] = times(1.0 / total, mean), 0.0
        for k in range(len(cells)):
            arm = minus(_arm(point_at(centres, cells[k]), point, periods), mean)
            shares[k] /= total
            for row in range(3):
                term = times(shares[k] * arm[row], arm)
                put(covariance, row, plus(point_at(covariance, row), term))
        slope = _correction(covariance, scratch[1], mean)
        for k in range(len(cells)):
            arm = minus(_arm(point_at(centres, cells[k]), point, periods), mean)
            shares[k] *= 1.0 - dot(slope, arm)


@compiled_for_cells(NUMBERS, INDICES, NUMBERS, _WEIGHTS, FLOATS, FLOATS)
def _average(
    twins: Any, starts: Any, sources: Any, weights: Any, on_cells: Any, on_points: Any
) -> None:
    for n in range(len(twins)):
        value = _ZERO if twins[n] == n else point_at(on_points, twins[n])
        for k in range(starts[n], starts[n + 1]):
            value = plus(value, times(weights[k], point_at(on_cells, sources[k])))
        put(on_points, n, value)
