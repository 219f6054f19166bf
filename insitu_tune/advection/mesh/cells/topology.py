"""How cells join: points that coincide, cells that are given twice, and neighbours across faces.

Pieces need no global ids, since points are matched by their coordinates.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.cells.extent import MOST_SLACK, Extent
from insitu_tune.advection.mesh.cells.geometry import (
    FLAGS,
    FLOATS,
    INDICES,
    NUMBERS,
    Cells,
    Flags,
    Floats,
    Numbers,
    compiled_for_cells,
    dot,
    minus,
    node_range,
    point_at,
    put,
)
from insitu_tune.advection.mesh.cells.trilinear import FACES
from insitu_tune.advection.mesh.cells.types import POLYGON
from insitu_tune.advection.mesh.interface import NOWHERE

_BIN = 64  # times the slack, so that few points are near the side of a bin
_KEY, _CELL, _SLOT, _NEXT = range(4)  # of a face that waits for its other cell


def coinciding(cells: Cells, slack: float) -> Numbers:
    """Return each point's twin: the first point that is within `slack` of it along every axis."""
    return _matched(cells.points, cells.used_points(), slack)


def joined_points(cells: Cells, extent: Extent) -> Numbers:
    """As `coinciding`, but also through the periods, and more loosely where the cells are large."""
    points, used = cells.points, cells.used_points()
    if extent.periods.any():
        is_last = (extent.periods > 0) & (points >= extent.high - 2 * extent.slack)
        points = np.where(is_last, extent.low, points)
    twins, slack = _matched(points, used, extent.slack), extent.rounding
    if slack > 2 * extent.slack:
        _lower_to_nearest(cells, edges := np.full(len(points), np.inf))
        np.minimum.at(edges, twins, edges)
        while slack > 2 * extent.slack:
            is_apart = used & (twins == np.arange(len(twins))) & (edges > (slack / MOST_SLACK) ** 2)
            twins, slack = _matched(points, is_apart, slack)[twins], slack / 16
    return twins


def _matched(points: Floats, used: Flags, slack: float) -> Numbers:
    count = len(points)
    table, twins = np.full(1 << (2 * count).bit_length(), NOWHERE, np.int32), np.empty(count, "i4")
    _match_points(points, used, slack, table, twins)
    return twins


def repeated(cells: Cells, twins: Numbers, ranking: NDArray[Any]) -> tuple[Any, Any]:
    """Return the cells that another repeats on other points, and for each the one to keep.

    Of such cells the one with the least `ranking` is kept.
    """
    is_shared = twins != np.arange(len(twins))
    if not is_shared.any():
        return np.empty(0, np.intp), np.empty(0, np.intp)
    is_shared[twins[is_shared]] = True
    rows = np.flatnonzero(~cells.have_any(~is_shared))
    _fill_keys(cells, twins, rows, keys := np.empty(len(rows), np.int64))
    order = np.lexsort((ranking[rows], keys))
    rows, keys = rows[order], keys[order]
    kept = rows[np.searchsorted(keys, keys)]
    return rows[rows != kept], kept[rows != kept]


def neighbours_of(cells: Cells, twins: Numbers) -> Numbers:
    """Return the cell behind each face, or `NOWHERE`. Face `f` of cell `n` is at `offsets[n] + f`.

    Polygons and polyhedra have none. A neighbour is only a hint, so faces are matched by a hash.
    """
    neighbours = np.full(len(cells.nodes), NOWHERE, np.int32)
    waiting = np.empty((len(cells.nodes), 4), np.int64)  # memory that is not touched is not taken
    heads = np.full(len(twins), NOWHERE, np.int64)
    _match_faces(cells, twins, heads, waiting, np.empty((8, 2), np.int64), neighbours)
    return neighbours


@inlined
def _hashed(number: Any) -> Any:
    mixed = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed ^ mixed >> np.uint64(29))


@inlined
def _bin(x: float, slack: float) -> int:
    return math.floor(x / (_BIN * slack) + 0.381966)  # round numbers are not on a side


@compiled_for_cells(FLOATS, FLAGS, float, NUMBERS, NUMBERS)
def _match_points(points: Any, used: Any, slack: float, table: Any, twins: Any) -> None:
    """Fill `twins`, by spatial hashing. `table` has the first points, with linear probing."""
    mask = len(table) - 1
    for n in range(len(points)):
        twins[n] = n
        if not used[n]:
            continue
        point = x, y, z = point_at(points, n)
        for i in range(_bin(x - slack, slack), _bin(x + slack, slack) + 1):
            for j in range(_bin(y - slack, slack), _bin(y + slack, slack) + 1):
                for k in range(_bin(z - slack, slack), _bin(z + slack, slack) + 1):
                    entry = _hashed(_hashed(_hashed(i) ^ j) ^ k) & mask
                    while table[entry] != NOWHERE:
                        dx, dy, dz = minus(point_at(points, table[entry]), point)
                        if max(abs(dx), abs(dy), abs(dz)) <= slack:
                            twins[n] = min(twins[n], table[entry])
                        entry = (entry + 1) & mask
        if twins[n] == n:
            entry = _hashed(_hashed(_hashed(_bin(x, slack)) ^ _bin(y, slack)) ^ _bin(z, slack))
            while table[entry & mask] != NOWHERE:
                entry = (entry & mask) + 1
            table[entry & mask] = n


@compiled_for_cells(Cells, array_of(np.float64))
def _lower_to_nearest(cells: Cells, squares: Any) -> None:
    """Lower each point's entry to its squared distance from any other point of its cells."""
    for cell in range(len(cells.kinds)):
        for n in node_range(cells, cell):
            for m in node_range(cells, cell):
                a, b = cells.nodes[n], cells.nodes[m]
                if min(a, b) != END_OF_FACE:
                    edge = minus(point_at(cells.points, a), point_at(cells.points, b))
                    if 0 < dot(edge, edge) < squares[a]:
                        squares[a] = dot(edge, edge)


@compiled_for_cells(Cells, NUMBERS, INDICES, INDICES)
def _fill_keys(cells: Cells, twins: Any, rows: Any, keys: Any) -> None:
    """A key is a hash of a cell's points, in any order."""
    for row in range(len(rows)):
        key = np.uint64(0)
        for n in node_range(cells, rows[row]):
            if cells.nodes[n] != END_OF_FACE:
                key += np.uint64(_hashed(twins[cells.nodes[n]]))
        keys[row] = key


@compiled_for_cells(Cells, NUMBERS, INDICES, array_of(np.int64, 2), array_of(np.int64, 2), NUMBERS)
def _match_faces(
    cells: Cells, twins: Any, heads: Any, waiting: Any, corners: Any, neighbours: Any
) -> None:
    """Fill `neighbours`. An unmatched face waits in a linked list at its lowest point."""
    used, free = 0, NOWHERE  # `free` heads the list of rows to use again
    for cell in range(len(cells.kinds)):
        kind, first = cells.kinds[cell], cells.offsets[cell]
        if kind >= POLYGON:
            continue
        count = cells.offsets[cell + 1] - first
        for n in range(count):
            twin = twins[np.uint64(cells.nodes[first + n])]
            put(corners, n, (np.int64(twin), _hashed(twin) >> 3))
        for face in range(6):
            members, key, home = np.int64(FACES[kind, face]), 0, len(heads)
            if not members:
                break
            while members:
                at = np.uint64(trailing_zeros(members))
                key, home = key + corners[at, 1], min(home, corners[at, 0])
                members &= members - 1
            before, row = NOWHERE, heads[np.uint64(home)]
            while row != NOWHERE and waiting[np.uint64(row), _KEY] != key:
                before, row = row, waiting[np.uint64(row), _NEXT]
            if row == NOWHERE:
                row = used if free == NOWHERE else free
                used, free = (used + 1, free) if free == NOWHERE else (used, waiting[free, _NEXT])
                put(waiting, row, (key, cell, first + face, heads[home]))
                heads[home] = row
                continue
            neighbours[first + face], neighbours[waiting[row, _SLOT]] = waiting[row, _CELL], cell
            if before == NOWHERE:
                heads[home] = waiting[row, _NEXT]
            else:
                waiting[before, _NEXT] = waiting[row, _NEXT]
            waiting[row, _NEXT], free = free, row
