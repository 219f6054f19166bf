"""Carry the values on a mesh's points to another cut of it, to the bit.

Points have no global ids, so they meet by their coordinates, at a rank that a hash of those picks
(a rendezvous). No rank holds more than about its share of the mesh.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.axes import shown_point
from insitu_tune.advection.mesh.cells import topology
from insitu_tune.advection.mesh.cells.geometry import Cells, Floats
from insitu_tune.advection.mesh.cells.mesh import CellMesh
from insitu_tune.advection.mesh.cells.types import POLYHEDRON
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of, runs

_Rows = NDArray[np.int64]
_BIN = 256  # times the slack, so that few points are near the side of a bin
_PRIMES = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


class Census(NamedTuple):
    """A fingerprint of a mesh that does not depend on the cut.

    Attributes:
        counts: The cells of each kind.
        places: The low corner, the high corner, and the mean of the cells' centres.
    """

    counts: list[int]
    places: list[float]
    slack: float

    @classmethod
    def of(cls, comm: Intracomm, mesh: CellMesh) -> Self:
        """Collective."""
        with together(comm):
            is_own = mesh.blocks == mesh.rank
            own = np.bincount(mesh.cells.kinds[is_own], minlength=POLYHEDRON + 1)
            sums = [column[is_own].sum() for column in mesh.cells.centres().T]
        counts, totals = (
            np.sum(each, axis=0) for each in zip(*comm.allgather((own, sums)), strict=True)
        )
        places = np.append(mesh.frame[:2], totals / counts.sum())
        return cls(counts.tolist(), places.tolist(), mesh.slack)

    def matches(self, other: "Census") -> bool:
        gap = np.abs(np.subtract(self.places, other.places)).max()
        return self.counts == other.counts and bool(gap <= 2 * self.slack)


class PointValues(NamedTuple):
    """Points with their values, and with one cell that uses each.

    The cell tells apart points at one place, as on the two sides of a thin wall.

    Attributes:
        sides: The way from the point to the cell's centre.
        corners: The point's number in the cell.
    """

    points: Floats
    sides: NDArray[np.float32]
    corners: NDArray[np.uint16]
    values: Floats

    @classmethod
    def of(cls, mesh: CellMesh, values: Floats) -> Self:
        """List this rank's points: once, or once a cell where values at one place differ."""
        twins, bits = topology.coinciding(mesh.cells, mesh.slack), values.view(np.int64)
        is_split = np.zeros(len(twins), bool)
        is_split[twins[(bits != bits[twins]).any(axis=1)]] = True
        own = mesh.cells.only(mesh.blocks == mesh.rank)
        is_listed = np.append(is_split[twins], False)[own.nodes]
        is_listed[_one_use_each(own)] = True
        return cls.at(own, np.flatnonzero(is_listed), values)

    @classmethod
    def at(cls, cells: Cells, uses: _Rows, values: Floats) -> Self:
        """Take the points at `uses`, which are places in the cells' list of nodes."""
        rows, users = cells.nodes[uses], np.searchsorted(cells.offsets, uses, "right") - 1
        sides = (cells.centres()[users] - cells.points[rows]).astype(np.float32)
        corners = (uses - cells.offsets[users]).astype(np.uint16)
        return cls(cells.points[rows], sides, corners, values[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        none = np.empty((0, 3)), np.empty((0, 3), "f4"), np.empty(0, "u2"), np.empty((0, 3))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def dealt(self, rows: _Rows, ranks: _Rows, size: int) -> list[Self]:
        """Return a part for each rank. `ranks` ascend, and say where each of `rows` goes."""
        parts = np.split(rows, np.searchsorted(ranks, np.arange(1, size)))
        return [type(self)(*(column[part] for column in self)) for part in parts]  # type: ignore[arg-type]


def values_on(comm: Intracomm, mesh: CellMesh, known: PointValues) -> Floats:
    """Return a value for each point that this rank holds, given any share of them. Collective."""
    with together(comm):
        rows, ranks = _near_ranks(known.points, mesh.slack, comm.size)
        offers = known.dealt(rows, ranks, comm.size)
    offers = comm.alltoall(offers)
    with together(comm):
        known, values = PointValues.joined(offers), np.full(mesh.cells.points.shape, np.nan)
        uses = _one_use_each(mesh.cells)
        wanted = PointValues.at(mesh.cells, uses, values[:, :0])
        ranks = _rank_of(_bins(wanted.points, mesh.slack), comm.size)
        order = np.argsort(ranks, kind="stable")
        questions = wanted.dealt(order, ranks[order], comm.size)
        del offers, wanted
    questions = comm.alltoall(questions)
    with together(comm):
        asked = PointValues(*map(np.concatenate, zip(*questions, strict=True)))
        found = known.values[_matching(known, asked, mesh.slack)]
        answers = np.split(found, offsets_of([len(each.points) for each in questions])[1:-1])
    answers = comm.alltoall(answers)
    with together(comm):
        values[mesh.cells.nodes[uses[order]]] = np.concatenate(answers)
    return values


def _one_use_each(cells: Cells) -> _Rows:
    """Return a place in the list of nodes for each point that is in it."""
    uses = np.full(len(cells.points) + 1, -1)  # the last is for the ends of faces
    uses[cells.nodes] = np.arange(len(cells.nodes))
    return uses[:-1][uses[:-1] >= 0]


def _bins(points: Floats, slack: float) -> _Rows:
    return np.floor(points / (_BIN * slack) + 0.381966).astype(np.int64)  # round ones are inside


def _rank_of(bins: _Rows, size: int) -> _Rows:
    mixed: Any = bins.view(np.uint64) * _PRIMES
    mixed = (mixed ^ mixed >> np.uint64(32)) @ _PRIMES
    return np.asarray((mixed >> np.uint64(32)).astype(np.int64) % size)


def _near_ranks(points: Floats, slack: float, size: int) -> tuple[_Rows, _Rows]:
    """Return a row of `points` and a rank for each bin within `slack` of it, sorted by rank."""
    low = _bins(points - slack, slack)
    crosses = _bins(points + slack, slack) > low
    found = []
    for shift in map(np.array, product((False, True), repeat=3)):
        rows = np.flatnonzero(crosses[:, shift].all(axis=1))
        found.append((rows, _rank_of(low[rows] + shift, size)))
    rows, ranks = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(ranks, kind="stable")
    return rows[order], ranks[order]


def _matching(known: PointValues, asked: PointValues, slack: float) -> _Rows:
    """Return the row of `known` at each point of `asked`: of several, that on the same side."""
    points, count = np.vstack([known.points, asked.points]), len(known.points)
    alone = np.zeros(1, np.uint8), offsets_of([len(points)]), np.arange(len(points), dtype="i4")
    twins = topology.coinciding(Cells(points, *alone), slack)
    groups, firsts = twins[:count], twins[count:]
    for point in asked.points[firsts >= count][:1]:
        shown = shown_point(point)
        raise InputError(f"the two time levels are on different meshes: one has no point {shown}")
    sizes = np.bincount(groups, minlength=count)
    rows, several = firsts.astype(np.int64), np.flatnonzero(sizes[firsts] > 1)
    choices = sizes[firsts[several]]
    members = np.argsort(groups, kind="stable")[runs(offsets_of(sizes)[firsts[several]], choices)]
    askers = np.repeat(several, choices)
    gaps = np.abs(known.sides[members] - asked.sides[askers]).sum(axis=1)
    order = np.lexsort((known.corners[members] != asked.corners[askers], gaps, askers))
    rows[several] = members[order[offsets_of(choices)[:-1]]]
    return rows
