"""From values on cells to values on their points, which make a continuous field.

A point takes the cells round it by the inverse of their distance. Where it lies among their
centres, a weighted least-squares plane corrects that, so a linear field stays exact. On a boundary
nothing is extrapolated. Cells are summed in the order of their centres, so the cut changes no bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.cells.geometry import (
    FLOATS,
    INDICES,
    NUMBERS,
    Cells,
    Floats,
    Numbers,
    compiled_for_cells,
    cross,
    dot,
    minus,
    node_range,
    plus,
    point_at,
    put,
    times,
)
from insitu_tune.advection.mesh.cells.trilinear import solve
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.core.runs import offsets_of

_ZERO = 0.0, 0.0, 0.0
_WEIGHTS = array_of(np.float64)
# The plane is used within this squared Mahalanobis distance of the centres' mean. It is not round,
# so that no regular mesh lies on the limit.
_AMONG = 0.9137
_SINGULAR = 1e-10


class PointAverages:
    """The weights of the cells round each point.

    Args:
        twins: As from `coinciding`.
        sources: The row of each cell's value.
        flat: The axis that a 2-D mesh lacks.
    """

    def __init__(self, cells: Cells, twins: Numbers, sources: NDArray[Any], flat: int) -> None:
        counts, self._twins = np.zeros(len(twins), np.int64), twins
        _list_cells(cells, twins, np.full(len(twins), NOWHERE, "i4"), counts, np.empty(0, "i4"))
        self._starts = offsets_of(counts)
        members, ends = np.empty(self._starts[-1], np.int32), self._starts[:-1].copy()
        _list_cells(cells, twins, np.full(len(twins), NOWHERE, "i4"), ends, members)
        self._weights = np.empty(len(members))
        given = cells.points.copy(), twins, cells.centres(), flat
        _weigh(*given, self._starts, members, self._weights)
        self._sources = sources.astype(np.int32)[members]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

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


@compiled_for_cells(FLOATS, NUMBERS, FLOATS, int, INDICES, NUMBERS, _WEIGHTS)
def _weigh(
    points: Any, twins: Any, centres: Any, flat: int, starts: Any, members: Any, weights: Any
) -> None:
    for n in range(len(points)):  # twins that differ by rounding agree on the least
        if point_at(points, n) < point_at(points, twins[n]):
            put(points, twins[n], point_at(points, n))
    for n in range(len(points)):
        cells, shares = members[starts[n] : starts[n + 1]], weights[starts[n] : starts[n + 1]]
        _sort_by_centre(cells, centres)
        point, total, mean = point_at(points, n), 0.0, _ZERO
        for k in range(len(cells)):
            arm = minus(point_at(centres, cells[k]), point)
            shares[k] = 1.0 / max(math.sqrt(dot(arm, arm)), 1e-150)
            total, mean = total + shares[k], plus(mean, times(shares[k], arm))
        mean = times(1.0 / total, mean)
        x, y = (1.0 * (flat == 0), 0.0, 0.0), (0.0, 1.0 * (flat == 1), 0.0)
        z = 0.0, 0.0, 1.0 * (flat == 2)
        for k in range(len(cells)):
            arm = minus(minus(point_at(centres, cells[k]), point), mean)
            shares[k] /= total
            part = times(shares[k], arm)
            x, y = plus(x, times(arm[0], part)), plus(y, times(arm[1], part))
            z = plus(z, times(arm[2], part))
        slope = solve((x, y, z), mean)
        is_regular = dot(x, cross(y, z)) > _SINGULAR * x[0] * y[1] * z[2]
        if is_regular and 0 <= dot(slope, mean) <= _AMONG:
            for k in range(len(cells)):
                arm = minus(minus(point_at(centres, cells[k]), point), mean)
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
