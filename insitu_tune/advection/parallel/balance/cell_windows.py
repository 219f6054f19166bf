"""Balancing on a mesh that lists its cells. A rank's window is the cells centred in its box.

The plan is made as for a grid, on a nominal lattice over the bounds. The copies' cells are sent
once for each plan, and a rank that borrows sets its search up anew. Their values go in every call.
"""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of
from insitu_tune.advection.mesh.cell_layout import as_array, as_fields, slots_of
from insitu_tune.advection.mesh.cells import topology
from insitu_tune.advection.mesh.cells.copies import Labelled, send_copies
from insitu_tune.advection.mesh.cells.geometry import Floats
from insitu_tune.advection.mesh.cells.halo import reach_of
from insitu_tune.advection.mesh.cells.mesh import CellMesh, Role
from insitu_tune.advection.mesh.cells.tree import Tree
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.advection.mesh.rectilinear import END, PERIOD, RANK, START
from insitu_tune.advection.parallel.balance.plan import Plan
from insitu_tune.advection.parallel.balance.router import Router, holder_of
from insitu_tune.advection.parallel.balance.windows import Cut, Integers, are_inside, sums
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import TooLargeError

_LATTICE = 1 << 20  # cells along each axis
_BORDER = 1.5  # a window comes with the cells round it, and takes about so many times its bytes


def on_lattice(mesh: CellMesh, points: Floats) -> Integers:
    """Return the lattice's cell nearest each point."""
    start, end, periods = mesh.frame[[START, END, PERIOD]]
    with np.errstate(all="ignore"):
        shares = (points - start) / np.where(np.arange(3) == mesh.flat, np.inf, end - start)
        shares = np.nan_to_num(np.where(periods > 0, shares % 1, shares)).clip(0, 1)
    return np.asarray(shares * (_LATTICE - 1), np.int64)


def _bytes_of(mesh: CellMesh, levels: int) -> int:
    arrays = *mesh.cells, *mesh.tree, mesh.neighbours, mesh.blocks
    return sum(array.nbytes for array in arrays) + levels * mesh.cells.points.nbytes


@dataclass(frozen=True)
class CellCut(Cut):
    """A `Cut` whose blocks are the boxes of the mesh's outline, taken to be evenly filled.

    Attributes:
        shares: The bytes of all the cells that each rank holds.
        counts: The cells in each block.
    """

    levels: int = 1
    shares: Any = None
    counts: Any = None

    @classmethod
    def of_levels(cls, domain: Domain, levels: int) -> Self:
        """Collective."""
        mesh, layout = domain.mesh, domain.layout
        shares = np.array(domain.channel.allgather(_bytes_of(mesh, levels)), float)
        corners = on_lattice(mesh._replace(frame=_unwrapped(mesh)), mesh.outline.boxes.points)
        blocks = np.column_stack(
            [corners.reshape(-1, 6) + np.repeat([0, 1], 3), mesh.outline.ranks]
        )
        counts = layout.counts  # type: ignore[attr-defined]
        return cls(blocks, np.zeros(3, np.int64), 1, False, None, levels, shares, counts)

    def bytes_by_rank(self, windows: Integers, ranks: int) -> Floats:
        parts = (self.shapes(windows) / self.shapes(self.blocks)).prod(axis=1)
        held, wanted = (sums(self.blocks[:, RANK], self.counts * p, ranks) for p in (1, parts))
        return np.asarray(self.shares * np.minimum(_BORDER * wanted / held.clip(min=1), 1))


def _unwrapped(mesh: CellMesh) -> Floats:
    frame = mesh.frame.copy()
    frame[PERIOD] = 0.0
    return frame


class CellCopyLayout:
    """One rank's part in a plan, with the borrowed cells. Making it is collective.

    Attributes:
        mesh: With the borrowed cells, and their points after those that the rank held before.
        size: The bytes that those add.
    """

    def __init__(self, domain: Domain, plan: Plan, cut: CellCut, memory: float) -> None:
        comm, mesh, self.plan = domain.channel, domain.mesh, plan
        with together(comm):
            centres = on_lattice(mesh, mesh.cells.centres())
            is_lent = are_inside(centres, plan.boxes[mesh.blocks])
            blocks = (mesh.blocks + is_lent * Role.LENT * comm.size).astype(np.int32)
            held = Labelled(mesh.cells, blocks, np.zeros(len(mesh.cells.points), bool))
            reach = reach_of(
                mesh.cells.only(is_lent & (mesh.blocks == comm.rank)), mesh.frame, mesh.slack
            )
            rows = np.flatnonzero(mesh.tree.meeting(mesh.cells, reach)[0])
        chosen = dict.fromkeys(plan.holders_of(comm.rank)[1:], rows)
        arrived, self.exchange = send_copies(comm, held, chosen)
        with together(comm):
            lots = mesh.lots.copy()
            lots[Role.LENT * comm.size :] = plan.lots_of(comm.rank).clip(min=0)
            self.mesh = mesh._replace(blocks=blocks, lots=lots, slots=slots_of(lots))
            if arrived:
                self.mesh = _with_copies(self.mesh, {comm.rank: held} | arrived)
            self.size = _bytes_of(self.mesh, cut.levels) - _bytes_of(mesh, cut.levels)
            self._levels = cut.levels
            if self.size > memory:
                raise TooLargeError("the copies are larger than was estimated")

    def suits(self, cut: CellCut, memory: float) -> bool:
        return cut.levels == self._levels and self.size <= memory


def _with_copies(mesh: CellMesh, parts: dict[int, Labelled]) -> CellMesh:
    """Add the borrowed cells. Of duplicates the owner's is kept, which is sure to have values."""
    held = Labelled.joined([*parts.values()])
    is_halo = np.concatenate([part.blocks % mesh.size != rank for rank, part in parts.items()])
    twins, is_kept = topology.coinciding(held.cells, mesh.slack), np.ones(len(is_halo), bool)
    is_kept[topology.repeated(held.cells, twins, is_halo)[0]] = False
    cells, blocks, _ = held.only(is_kept)
    neighbours = topology.neighbours_of(cells, twins)
    return mesh._replace(cells=cells, blocks=blocks, tree=Tree.of(cells), neighbours=neighbours)


class CellCopies:
    """The values of the cells that one rank borrows, as in `Copies`. Making them is collective."""

    def __init__(self, domain: Domain, until: StoredFields | None, layout: CellCopyLayout) -> None:
        self.size, self.domain = layout.size, copy.copy(domain)
        self.domain.mesh, self.domain.fields = layout.mesh, _extended(domain, domain.fields, layout)
        self.domain.storage = self.domain.fields.storage
        self.domain.watched = [_extended(domain, each, layout) for each in domain.watched]
        self.until = None if until is None else _extended(domain, until, layout)


def _extended(domain: Domain, fields: StoredFields, layout: CellCopyLayout) -> StoredFields:
    with together(domain.channel):
        values = as_array(fields)
        if layout.exchange.size:
            values = np.concatenate([values, np.empty((layout.exchange.size, 3))])
    layout.exchange.fill(values)
    return as_fields(values)


class CellRouter(Router):
    """The `Router` for a mesh that lists its cells."""

    def __init__(self, comm: Intracomm, mesh: CellMesh, plan: Plan) -> None:
        self._comm, self._grid, self._plan = comm, mesh, plan

    def _ranks(self, ids: Any, positions: Any, blocks: Any) -> Integers:
        """A seed goes to a holder if it is in the box of the first rank that may have its cell."""
        mesh, plan = self._grid, self._plan
        is_lent = blocks >= Role.LENT * mesh.size
        if (blocks == NOWHERE).any():
            blocks = mesh.place(positions)[0]
            boxes = plan.boxes[blocks % mesh.size]
            is_lent = (blocks != NOWHERE) & are_inside(on_lattice(mesh, positions), boxes)
        ranks = np.where(blocks == NOWHERE, NOWHERE, blocks % mesh.size).astype(np.int64)
        find_holders(plan.pools, plan.starts, plan.holders, plan.stops, ids, is_lent, ranks)
        return ranks


def _find_holders(
    pools: Any, starts: Any, holders: Any, stops: Any, ids: Any, is_lent: Any, ranks: Any
) -> None:
    for n in range(len(ids)):
        if is_lent[n]:
            ranks[n] = holder_of(starts, holders, stops, pools[ranks[n]], ids[n])


_INTEGERS = array_of(np.int64)
find_holders = EntryPoint(_find_holders, *[_INTEGERS] * 5, array_of(np.bool_), _INTEGERS)
