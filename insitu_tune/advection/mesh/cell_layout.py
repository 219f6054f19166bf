"""Set up a mesh that lists its cells, and keep its values up to date."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh.block_table import BlockTable, for_each_block
from insitu_tune.advection.mesh.cells import search, topology  # noqa: F401  (`search` registers)
from insitu_tune.advection.mesh.cells.averaging import PointAverages
from insitu_tune.advection.mesh.cells.copies import Labelled
from insitu_tune.advection.mesh.cells.extent import Extent
from insitu_tune.advection.mesh.cells.geometry import NEEDED, Cells, Floats, Numbers
from insitu_tune.advection.mesh.cells.groups import Group
from insitu_tune.advection.mesh.cells.halo import Halo, fetch_halo
from insitu_tune.advection.mesh.cells.mesh import CellMesh, Role
from insitu_tune.advection.mesh.cells.pieces import Piece
from insitu_tune.advection.mesh.cells.polytopes import orient_faces
from insitu_tune.advection.mesh.cells.recut import Census
from insitu_tune.advection.mesh.cells.tree import Tree
from insitu_tune.advection.mesh.cells.trilinear import CORNERS
from insitu_tune.advection.mesh.cells.types import HEXAHEDRON, POLYHEDRON, QUAD
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.interface import LOTS, NOWHERE
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.windows import windows_of
from insitu_tune.core.collective import Intracomm, extremes, greatest, together, total
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.notices import warn_once
from insitu_tune.core.runs import offsets_of

_BYTES_A_NODE, _BYTES_A_POINT = 16, 64  # at the least, while the mesh is set up
_TANGLES_SAMPLED = 128  # cells a rank; a wrong order spoils them all
_TOLERANCE = 1e-5  # of the top speed, by which a repeated cell's values may differ


class CellLayout(Layout):
    """The cells that this rank holds, their search structure, and the plan of the halo exchange.

    Attributes:
        counts: The cells in each box of the mesh's outline.
        value_rows: How many values this rank gathers, with the halo's.
        bridged: The ghost points of this rank's cells, and the points that give them their values.
        repeats: Pairs of rows of values, where cells are given twice.
    """

    kind = "cells"
    mesh: CellMesh

    def __init__(
        self, blocks: BlockTable, periods: Sequence[float | None], channel: Intracomm
    ) -> None:
        super().__init__(periods, channel)
        with together(channel):
            compile_all(among=NEEDED)
            pieces = blocks.as_pieces()
            self._own = [piece.signature for piece in pieces]
        self._cut = channel.allgather(self._own)
        self._signatures = [each for own in self._cut for each in own]
        own, sources, extent = self._read(pieces)
        if total(channel, own.ghost_points.any()):
            own = _without_loose_bridges(channel, own, extent)
        _warn_of_tangles(channel, own.cells, extent.flat)
        halo = fetch_halo(channel, own, sources, extent)
        with together(channel):
            self._assemble(halo, sources, sum(piece.size for piece in pieces), extent)
        self.axes = extent.axes(total(channel, (self.mesh.blocks == channel.rank).sum()))
        self.has_repeats = total(channel, self.repeats[0].size) > 0
        self.census = Census.of(channel, self.mesh)

    def _read(self, pieces: Sequence[Piece]) -> tuple[Labelled, NDArray[Any] | None, Extent]:
        """Return this rank's cells and, for values on cells, the row of each one's. Collective."""
        comm = self.channel
        with together(comm):
            groups = for_each_block(pieces, Piece.groups)
        dimensions = _agreed_dimensions(comm, pieces, groups)
        groups = [[g for g in own if g.type.dimensions == dimensions] for own in groups]
        size = sum(_BYTES_A_NODE * len(group.nodes) for own in groups for group in own)
        check_all_fit(comm, size + sum(_BYTES_A_POINT * p.size for p in pieces), "the mesh")
        with together(comm):
            parts = for_each_block(zip(pieces, groups, strict=True), lambda p: p[0].cells(p[1]))
            cells = Cells.joined([cells for cells, _ in parts])
            ghost_points = np.concatenate([np.zeros(0, bool), *(ghosts for _, ghosts in parts)])
            if ghost_points.any():
                cells = cells.only(~cells.have_any(~np.isfinite(cells.points.sum(axis=1))))
            if (cells.kinds == POLYHEDRON).any():
                orient_faces(cells, np.empty(np.diff(cells.offsets).max(), np.int64))
        extent = Extent.of(comm, cells, ghost_points, dimensions, self.periods)
        if extent.flat != NOWHERE:
            cells.points[:, extent.flat] = 0.0
        sources = None
        if total(comm, any(piece.on_cells for piece in pieces)):
            firsts = zip(groups, offsets_of([piece.size for piece in pieces]), strict=False)
            rows = (group.rows + first for own, first in firsts for group in own)
            sources = np.concatenate([np.zeros(0, np.intp), *rows])
        blocks = np.full(cells.size, comm.rank, np.int32)
        return Labelled(cells, blocks, ghost_points), sources, extent

    def _assemble(self, halo: Halo, sources: Any, own_rows: int, extent: Extent) -> None:
        held, comm, self.exchange, self.counts = halo.held, self.channel, halo.exchange, halo.counts
        self.value_rows = own_rows + halo.exchange.size
        twins = topology.coinciding(held.cells, extent.slack)
        dropped, kept = topology.repeated(held.cells, twins, held.blocks)
        is_kept = np.ones(held.cells.size, bool)
        is_kept[dropped] = False
        ghosts = np.flatnonzero(held.ghost_points)
        self.bridged = ghosts, _stand_ins(held, twins)[ghosts] if len(ghosts) else ghosts
        cells, blocks, _ = held.only(is_kept)
        self.averages = None
        if sources is None:
            points = np.flatnonzero(held.cells.only(~is_kept).used_points()) if len(kept) else kept
            self.repeats = points, twins[points]
        else:
            sources = np.append(sources, np.arange(own_rows, self.value_rows))
            self.repeats = sources[dropped], sources[kept]
            joined = topology.joined_points(cells, extent)
            self.averages = PointAverages(cells, joined, sources[is_kept], extent.periods)
        tree = Tree.of(cells) if halo.exchange.size or len(dropped) else halo.tree
        lots = np.zeros((len(Role) * comm.size, 2), np.int64)
        lots[comm.rank, 1] = LOTS
        self.mesh = CellMesh(
            *(extent.frame(), cells, tree, topology.neighbours_of(cells, twins), blocks),
            *(lots, slots_of(lots), halo.outline, np.zeros(1)),
            *(comm.rank, comm.size, extent.flat, extent.slack),
        )

    def fits(self, blocks: BlockTable) -> bool:
        """Whether this rank's blocks have the same points and cells as before, in that order."""
        if blocks.error or blocks.has_plain_blocks:
            return False
        try:
            return [piece.signature for piece in blocks.as_pieces()] == self._own
        except InputError:
            return False

    def matches(self, other: Layout) -> bool:
        is_alike = isinstance(other, CellLayout) and self.census.matches(other.census)
        return is_alike and self.periods == other.periods

    def has_cut_of(self, other: Layout) -> bool:
        """Whether every rank has the same blocks in both, in the same order."""
        return isinstance(other, CellLayout) and self._cut == other._cut

    def has_moved_from(self, other: Layout) -> bool:
        if other is self or not isinstance(other, CellLayout):
            return False
        ours, theirs = self._signatures, other._signatures
        return [c for c, _ in ours] == [c for c, _ in theirs] and set(ours) != set(theirs)

    def bind(self, blocks: BlockTable) -> Values:
        return _GatheredValues(self, blocks.as_pieces(), blocks.swirls)


class ValuesOnPoints(Values):
    """A float64 vector for each point that a rank holds."""

    def __init__(self, on_points: Floats) -> None:
        super().__init__(as_fields(on_points), on_points.itemsize)
        self._on_points = on_points

    def copy(self) -> Values:
        return ValuesOnPoints(self._on_points.copy())


class _GatheredValues(ValuesOnPoints):
    """Values that each call copies from the caller's arrays, and from the other ranks."""

    def __init__(self, layout: CellLayout, pieces: Sequence[Piece], swirls: bool) -> None:
        self._layout, self._pieces, self._swirls = layout, pieces, swirls
        self._samples = [piece.sample_of_points() for piece in pieces]
        if layout.mesh.flat == NOWHERE and any(len(piece.velocity) < 3 for piece in pieces):
            raise InputError("a 3-D field needs three velocity components, but a block has two")
        super().__init__(np.empty(layout.mesh.cells.points.shape))

    def refresh(self) -> None:
        self._gather()

    def check_overlap(self) -> None:
        layout = self._layout
        if not layout.has_repeats:
            return
        given = self._gather()
        with np.errstate(all="ignore"):
            speed = np.abs(given, where=np.isfinite(given), out=np.zeros_like(given)).max(initial=0)
            errors = np.abs(given[layout.repeats[0]] - given[layout.repeats[1]])
        speed = greatest(layout.channel, np.array([speed]))[0]
        if total(layout.channel, (errors > _TOLERANCE * speed).any()):
            raise InputError(
                "the blocks do not fit together: two hold different velocities on a cell that "
                "they share; mark stale cells as ghosts"
            )

    def _gather(self) -> Floats:
        """Fill the points' values. Return the values as given, on points or cells. Collective."""
        layout, flat = self._layout, self._layout.mesh.flat
        with together(layout.channel):
            if [piece.sample_of_points() for piece in self._pieces] != self._samples:
                raise InputError(
                    "the mesh's points have moved since its Domain was made; "
                    "a moving mesh needs a new Domain each time"
                )
            given = np.empty((layout.value_rows, 3)) if layout.averages else self._on_points
            given[layout.bridged[0]] = np.nan
            starts = offsets_of([piece.size for piece in self._pieces])
            for piece, first in zip(self._pieces, starts, strict=False):
                piece.fill(own := given[first : first + piece.size])
                if len(piece.velocity) == 2 and flat < 2:  # they are along the mesh's own axes
                    own[:, flat + 1 :] = own[:, flat:2]
                if flat != NOWHERE and not (self._swirls and flat == 1 and len(piece.velocity) > 2):
                    own[:, flat] = 0.0
        layout.exchange.fill(given)
        given[layout.bridged[0]] = given[layout.bridged[1]]
        if layout.averages:
            layout.averages.fill(given, self._on_points)
        return given


def as_fields(on_points: Floats) -> StoredFields:
    """Describe the values as one block of points in a row."""
    window = windows_of(np.zeros(1, np.int64), np.array([[0, 0, 0, len(on_points), 1, 1]]))
    return StoredFields.of([on_points[:, axis, None, None] for axis in range(3)], window)


def as_array(fields: StoredFields) -> Floats:
    """The reverse of `as_fields`."""
    return np.lib.stride_tricks.as_strided(x := fields[0][0], (len(x), 3), (24, 8))


def slots_of(lots: NDArray[np.int64]) -> Numbers:
    return np.where(lots[:, 0] < lots[:, 1], 0, NOWHERE).astype(np.int32)


def _agreed_dimensions(comm: Intracomm, pieces: Sequence[Piece], groups: list[list[Group]]) -> int:
    """Return the most dimensions that any cell of the job has. Collective."""
    most = max((group.type.dimensions for own in groups for group in own), default=None)
    homes = [int(piece.on_cells) for piece in pieces]
    found, lowest, highest = extremes(
        comm, most, min(homes, default=None), max(homes, default=None)
    )
    if not (found and lowest and highest):
        raise InputError("no rank holds a cell of two or three dimensions that is not a ghost")
    if lowest[0] != highest[1]:
        raise InputError("some blocks have their values on points, and others on cells")
    curved = {g.type.name for own in groups for g in own if g.type.has_orders}
    if (names := sorted(set().union(*comm.allgather(curved)))) and comm.rank == 0:
        warn_once(
            f"the mesh has cells of higher order ({', '.join(names)}); only their corners are used"
        )
    return found[1]


def _warn_of_tangles(comm: Intracomm, cells: Cells, flat: int) -> None:
    """Warn if the points of most quads or hexahedra are not in VTK's order. Collective.

    In such a cell, the Jacobian has both signs among the corners.
    """
    kind = HEXAHEDRON if flat == NOWHERE else QUAD
    rows = np.flatnonzero(cells.kinds == kind)
    rows = rows[:: 1 + len(rows) // _TANGLES_SAMPLED]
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


def _stand_ins(held: Labelled, twins: Numbers) -> NDArray[np.intp]:
    """Return for each point one at the same place that has a value; or else the point itself."""
    found, real = np.full(len(twins), NOWHERE), np.flatnonzero(~held.ghost_points)
    found[twins[real]] = real
    return np.where(found[twins] == NOWHERE, np.arange(len(twins)), found[twins])


def _without_loose_bridges(comm: Intracomm, own: Labelled, extent: Extent) -> Labelled:
    """Drop the cells with a ghost point that no block has. Collective."""
    held = fetch_halo(comm, own, None, extent).held
    with together(comm):
        stand_ins = _stand_ins(held, topology.coinciding(held.cells, extent.slack))
        return own.only(~own.cells.have_any(held.ghost_points[stand_ins[: len(own.ghost_points)]]))
