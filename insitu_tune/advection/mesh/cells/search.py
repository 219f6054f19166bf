"""Find a point's cell in a `CellMesh`, and interpolate there. Compiled code.

The cell that is found depends on the point alone. A point well inside a cell is in no other, so a
walk from the last cell may find it. For a point near a face, the tree gives all the cells that hold
it, and the one in which it is deepest wins. A depth is a signed distance from the nearest face, as
a share of the cell.
"""

from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.mesh import interface
from insitu_tune.advection.mesh.cells import polytopes, trilinear
from insitu_tune.advection.mesh.cells.geometry import (
    Cells,
    around,
    bounds_of,
    centre_of,
    dot,
    linked_for_cells,
    meet,
    minus,
    node_range,
    plus,
    times,
    widths,
)
from insitu_tune.advection.mesh.cells.mesh import (
    REACH,
    CellMesh,
    asking,
    next_to_ask,
    point_in,
)
from insitu_tune.advection.mesh.cells.tree import next_leaf, places_in
from insitu_tune.advection.mesh.cells.trilinear import MIDDLE, NO_FACE, invert, nearest_face
from insitu_tune.advection.mesh.cells.types import POLYGON
from insitu_tune.advection.mesh.interface import NOWHERE, Location, Point, lot_of
from insitu_tune.advection.mesh.rectilinear import PERIOD
from insitu_tune.advection.mesh.storage import ADDRESS, Storage

MARGIN = 1e-4  # of a cell: a point that is deeper is well inside
MOST_HOPS = 32  # of a walk, after which the tree is quicker
WALK_ITERATIONS, _ITERATIONS = 6, 40  # of Newton's method
_HALVINGS = 10  # that find where a line leaves a cell
_THINNEST = 256  # a cell counts as at most so many times thinner than its bounds


@inlined
def neighbour(mesh: CellMesh, cell: Any, face: int) -> int:
    return (
        NOWHERE if face == NO_FACE else as_index(mesh.neighbours[mesh.cells.offsets[cell] + face])
    )


@inlined
def holds_lot(mesh: CellMesh, block: int, particle_id: int) -> Any:
    return mesh.lots[block, 0] <= lot_of(particle_id) < mesh.lots[block, 1]


@inlined
def _has_halo(mesh: CellMesh, cell: int) -> Any:
    """Whether this rank holds every cell that is near this one."""
    block = mesh.blocks[cell]
    return mesh.slots[block] != NOWHERE or block % mesh.size == mesh.rank


@inlined
def _at(mesh: CellMesh, cell: int, place: Point, is_doubtful: bool) -> Location:
    return Location(as_index(mesh.blocks[cell]), (cell, NOWHERE, NOWHERE), place, is_doubtful)


@linked_for_cells(tuple[float, Point], Cells, int, Point, int, float, int)
def _fit(
    cells: Cells, cell: int, point: Point, flat: int, slack: float, starts: int
) -> tuple[float, Point]:
    """Return a point's depth in a cell, or -inf outside; and its parametric coordinates there.

    For a polygon or a polyhedron, the point stands for those coordinates. Newton's method starts
    from the middle, and then from near `starts` of the corners.
    """
    kind = cells.kinds[cell]
    if kind >= POLYGON:
        return polytopes.depth_in(cells, cell, point, flat, slack), point
    shape, place = trilinear.shape_of(cells, cell, flat), MIDDLE
    for start in range(-1, starts):
        if start >= 0:
            place = 0.1 + 0.8 * (start & 1), 0.1 + 0.4 * (start & 2), 0.1 + 0.2 * (start & 4)
        place, has_converged = invert(shape, point, place, _ITERATIONS)
        depth = nearest_face(kind, place)[1]
        if has_converged and depth >= 0:
            return depth, place
        if has_converged:
            within = trilinear.clamped(kind, place)
            gap = trilinear.evaluate(trilinear.relative_to(shape[0], point), within)[0]
            if dot(gap, gap) <= slack * slack:
                return depth, place if depth > -0.01 else within  # as beside a pyramid's tip
    return -np.inf, place


@inlined
def _search(mesh: CellMesh, point: Point, block: int) -> Location:
    """Search the tree. The result is `outside` if another rank may have a better cell."""
    cells, tree, box = mesh.cells, mesh.tree, around(point, mesh.slack)
    best, deepest, best_place, is_sure = NOWHERE, -np.inf, point, False
    for starts in (0, 8):
        node = next_leaf(tree, 0, box)
        while node < len(tree.links):
            for n in places_in(tree, node):
                cell = as_index(tree.order[n])
                if not meet(bounds_of(cells, cell), box):
                    continue
                depth, place = _fit(cells, cell, point, mesh.flat, mesh.slack, starts)
                # Where cells overlap, the block that the sender chose must stand.
                if depth > MARGIN and mesh.blocks[cell] == block:
                    return _at(mesh, cell, place, False)
                if depth > -np.inf:
                    is_sure |= depth > MARGIN or _has_halo(mesh, cell)
                    is_tie = depth == deepest and centre_of(cells, cell) < centre_of(cells, best)
                    if depth > deepest or is_tie:
                        best, deepest, best_place = cell, depth, place
            node = next_leaf(tree, node + 1, box)
        if best != NOWHERE:
            return _at(mesh, best, best_place, not is_sure)
    return Location(NOWHERE, (NOWHERE, NOWHERE, NOWHERE), point, False)


@linked_for_cells(Location, CellMesh, Point, int, int)
def _find_held(mesh: CellMesh, point: Point, block: int, cell: int) -> Location:
    """Walk from `cell`, or else search. The result's second index is the walk's last cell."""
    cells, last = mesh.cells, NOWHERE
    for _ in range(MOST_HOPS):
        if cell == NOWHERE:
            break
        kind, last = cells.kinds[cell], cell
        if kind >= POLYGON:
            if meet(bounds_of(cells, cell), around(point, 0.0)) and (
                polytopes.depth_in(cells, cell, point, mesh.flat, 0.0) > MARGIN
            ):
                return _at(mesh, cell, point, False)
            break
        shape = trilinear.shape_of(cells, cell, mesh.flat)
        place, has_converged = invert(shape, point, MIDDLE, WALK_ITERATIONS)
        face, depth = nearest_face(kind, place)
        if has_converged and depth > MARGIN:
            return _at(mesh, cell, place, False)
        cell = neighbour(mesh, cell, face) if depth < -MARGIN else NOWHERE
    found = _search(mesh, point, block)
    return Location(found.block, (found.cell[0], last, NOWHERE), found.point, found.outside)


@linked_for_cells(int, CellMesh, int, Point, Point)
def _cell_before_hole(mesh: CellMesh, cell: int, start: Point, end: Point) -> int:
    """Follow a line from inside `cell`. Return the cell from which it leaves the mesh, if any."""
    cells, way, done, end = mesh.cells, minus(end, start), 0.0, point_in(mesh, end)
    depth, place = _fit(cells, cell, end, mesh.flat, mesh.slack, 0)
    wrap = minus(minus(end, point_in(mesh, start)), way)
    is_direct = dot(wrap, wrap) <= dot(way, way) and cells.kinds[cell] < POLYGON
    if depth == -np.inf and is_direct:  # mostly the line ends in a neighbour
        beside = neighbour(mesh, cell, nearest_face(cells.kinds[cell], place)[0])
        if beside != NOWHERE:
            depth = _fit(cells, beside, end, mesh.flat, mesh.slack, 0)[0]
    for _ in range(MOST_HOPS):
        if depth > -np.inf:
            break
        inside, done = done, 1.0
        for _ in range(_HALVINGS):
            middle = (inside + done) / 2
            probe = point_in(mesh, plus(start, times(middle, way)))
            is_in = _fit(cells, cell, probe, mesh.flat, mesh.slack, 0)[0] > -np.inf
            inside, done = (middle, done) if is_in else (inside, middle)
        found = _find_held(
            mesh, point_in(mesh, plus(start, times(done, way))), as_index(mesh.blocks[cell]), cell
        )
        if found.block == NOWHERE:
            return cell
        if found.cell[0] == cell:  # only a tangled cell is both left and found
            break
        cell = found.cell[0]
        depth = 0.0 if done == 1 else _fit(cells, cell, end, mesh.flat, mesh.slack, 0)[0]
    return NOWHERE


@inlined
def _note_jump(mesh: CellMesh, last: int, cell: int, point: Point) -> None:
    """Set `jumps` if a hole lies between the last cell of a walk and the point's own."""
    a, start = bounds_of(mesh.cells, last), centre_of(mesh.cells, last)
    for axis in range(3):
        if 0 < mesh.frame[PERIOD, axis] < 2 * abs(point[axis] - start[axis]):
            return
    if not meet(a, bounds_of(mesh.cells, cell)):
        before = _cell_before_hole(mesh, last, start, point)
        if before != NOWHERE and _has_halo(mesh, before):
            mesh.jumps[0] = 1.0


@linked_for_cells(Location, CellMesh, Point, int, int)
def _find_cell(mesh: CellMesh, point: Point, block: int, hint: int) -> Location:
    """Find a point's cell, or else return the `ASKED` block of the next rank that may have it."""
    point = point_in(mesh, point)
    found = _find_held(mesh, point, block, hint)
    if found.block != NOWHERE and not found.outside:
        if found.cell[1] != NOWHERE and found.cell[1] != found.cell[0] and not mesh.jumps[0]:
            _note_jump(mesh, found.cell[1], found.cell[0], point)
        return found
    rank = next_to_ask(mesh, point, mesh.rank if block == asking(mesh, mesh.rank) else -1)
    if rank == mesh.rank and block % mesh.size == rank:
        rank = next_to_ask(mesh, point, rank)
    return Location(asking(mesh, rank), (NOWHERE, NOWHERE, NOWHERE), point, False)


interface.find_cell.register(
    CellMesh, lambda mesh, point, block, hint: _find_cell(mesh, point, block, hint[0])
)
interface.find_block.register(CellMesh, lambda _, missed: missed)
interface.asks_other_ranks.register(CellMesh, lambda _: True)


@interface.steps_here.register(CellMesh)
def _steps_here(mesh: CellMesh, location: Location, particle_id: int) -> bool:
    return location.cell[0] != NOWHERE and holds_lot(mesh, location.block, particle_id)


@interface.interpolate.register(CellMesh)
def _interpolate(mesh: CellMesh, storage: Storage, location: Location) -> Point:
    cells, cell, address = mesh.cells, location.cell[0], storage[0, 0, ADDRESS]
    if cells.kinds[cell] >= POLYGON:
        return polytopes.value_in(cells, cell, location.point, mesh.flat, address)
    value: Point = trilinear.evaluate(trilinear.maps_of(cells, cell, address), location.point)[0]
    return value


@inlined
def _measures(mesh: CellMesh, cell: int) -> Any:
    """Return what `_in_cells` needs: a cell's kind, the widths of its bounds, and its Jacobian."""
    kind, zero = mesh.cells.kinds[cell], (0.0, 0.0, 0.0)
    jacobian = zero, zero, zero
    if kind < POLYGON:
        jacobian = trilinear.evaluate(trilinear.shape_of(mesh.cells, cell, mesh.flat)[0], MIDDLE)[1]
    return kind, widths(bounds_of(mesh.cells, cell)), jacobian


@inlined
def _in_widths(sizes: Point, way: Point) -> float:
    most = 0.0
    for axis in range(3):
        if abs(way[axis]) > most * sizes[axis]:
            most = abs(way[axis]) / sizes[axis]
    return most


@inlined
def _in_cells(measures: Any, way: Point) -> float:
    """Return the most of a cell that a vector spans: from any face, or along any axis."""
    kind, sizes, jacobian = measures
    (r, s, t), (a, b) = trilinear.solve(jacobian, way), trilinear.slants(kind)
    in_widths, across = _in_widths(sizes, way), max(abs(r), abs(s), abs(t), abs(r + a * s + b * t))
    return min(across, _THINNEST * in_widths) if in_widths < across < np.inf else in_widths


@interface.cells_between.register(CellMesh)
def _cells_between(mesh: CellMesh, start: Point, end: Point, near: Location) -> float:
    return _in_cells(_measures(mesh, near.cell[0]), minus(end, start))


@interface.crossing_rate.register(CellMesh)
def _crossing_rate(mesh: CellMesh, storage: Storage, location: Location, scales: Point) -> float:
    most, measures = 0.0, _measures(mesh, location.cell[0])
    for n in node_range(mesh.cells, location.cell[0]):
        if mesh.cells.nodes[n] >= 0:
            x, y, z = polytopes.vector_at(storage[0, 0, ADDRESS], mesh.cells.nodes[n])
            most = max(most, _in_cells(measures, (scales[0] * x, scales[1] * y, scales[2] * z)))
    return most


@interface.meets_wall.register(CellMesh)
def _meets_wall(mesh: CellMesh, start: Point, end: Point, at_start: Location) -> bool:
    """Follow the line across the faces, unless it is longer than the halo is sure to reach."""
    cell = at_start.cell[0]
    if _in_widths(widths(bounds_of(mesh.cells, cell)), minus(end, start)) > REACH:
        return False
    return _cell_before_hole(mesh, cell, start, end) != NOWHERE


interface.leeway.register(CellMesh, lambda _: float(_THINNEST))
