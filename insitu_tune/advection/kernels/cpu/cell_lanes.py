"""The lanes on a mesh that lists its cells. Compiled code.

A lane has its cell's trilinear maps. After each stage all lanes invert theirs together, and those
that are outside walk on to a neighbour. A lane that is on a face, or meets a polytope or a face
with no neighbour, needs the scalar fallback.
"""

from typing import Any

import numpy as np

from insitu_tune.advection.backend import simd
from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.integrate.rk4 import STAGES
from insitu_tune.advection.integrate.velocities import UnsteadyVelocity
from insitu_tune.advection.kernels.cpu import lanes as base
from insitu_tune.advection.kernels.cpu.lanes import (
    GEOMETRY,
    NEXT_VALUES,
    STAGE_POSITION,
    VALUES,
    Moved,
    lowest,
)
from insitu_tune.advection.mesh.cells import search, trilinear
from insitu_tune.advection.mesh.cells.geometry import dot, minus, node_range
from insitu_tune.advection.mesh.cells.mesh import CellMesh, coordinate_in
from insitu_tune.advection.mesh.cells.search import MARGIN
from insitu_tune.advection.mesh.cells.types import POLYGON
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.advection.mesh.storage import ADDRESS, Storage
from insitu_tune.advection.records import Records

# Rows: the maps of x, y and z, the rest of `shape_of`, the `slants`, and the place in the cell.
_MAPS, _ACCEPTED, _SLANTS, _PLACE = GEOMETRY, GEOMETRY + 24, GEOMETRY + 25, GEOMETRY + 27
_ALL = (1 << simd.WIDTH) - 1

base.coordinate.register(CellMesh, coordinate_in)
base.weight.register(
    CellMesh, lambda _, values, axis, first: simd.load(values, _PLACE + axis, first)
)
base.leaving.register(CellMesh, lambda mesh, values, axis, first, position: 0)


@base.component.register(CellMesh)
def _component(_mesh: CellMesh, values: Any, row: int, first: int, place: Any) -> Any:
    return trilinear.value_and_slopes(_load_map(values, row, first), place)[0]


@base.update_cells.register(CellMesh)
def _update_cells(
    mesh: CellMesh,
    storage: Storage,
    unsteady: UnsteadyVelocity | None,
    lanes: Any,
    page: Records,
    stage: int,
    busy: int,
    moved: Moved,
    fallback: int,
) -> tuple[int, int]:
    changed = entering = moved[0]  # only lanes that have just been loaded
    rest = ((1 << busy) - 1 if stage else entering) & ~fallback
    for _ in range(search.MOST_HOPS):
        _prefetch_cells(mesh, storage, lanes, entering)
        fallback |= _read_shapes(mesh, lanes, entering)
        rest = _invert(lanes["values"], rest & ~fallback)
        entering = _walk(mesh, lanes, rest)
        fallback, changed, rest = fallback | (rest ^ entering), changed | entering, entering
        if not rest:
            break
    fallback, crossed = fallback | rest, 0
    rest = changed & ~fallback
    while rest:
        lane, bit = lowest(rest), rest & -rest
        cell = lanes["cell"][0, lane]
        _store_maps(
            lanes, VALUES, lane, trilinear.maps_of(mesh.cells, cell, storage[0, 0, ADDRESS])
        )
        if unsteady is not None:
            maps = trilinear.maps_of(mesh.cells, cell, unsteady.next_storage[0, 0, ADDRESS])
            _store_maps(lanes, NEXT_VALUES, lane, maps)
        block = as_index(mesh.blocks[cell])
        if block != lanes["block"][lane]:
            lanes["block"][lane], crossed = block, crossed | bit
            if stage == STAGES or not search.holds_lot(
                mesh, block, page[lanes["particle"][lane]]["id"]
            ):
                fallback |= bit
        rest ^= bit
    return fallback, crossed


@inlined
def _read_shapes(mesh: CellMesh, lanes: Any, entering: int) -> int:
    """Copy in the shapes of these lanes' cells. Return the lanes whose cells have no such map."""
    values, cells, unfit = lanes["values"], mesh.cells, 0
    while entering:
        lane = lowest(entering)
        cell = np.uint64(lanes["cell"][0, lane])
        if cells.kinds[cell] >= POLYGON:
            unfit |= entering & -entering
        else:
            maps, values[_ACCEPTED, lane] = trilinear.shape_of(cells, cell, mesh.flat)
            _store_maps(lanes, _MAPS, lane, maps)
            values[_SLANTS, lane], values[_SLANTS + 1, lane] = trilinear.slants(cells.kinds[cell])
        entering &= entering - 1
    return unfit


@inlined
def _invert(values: Any, wanted: int) -> int:
    """Do as `trilinear.invert` in these lanes. Return those that are not well inside their cell.

    The vectors take each iteration in turn, so that the processor can overlap them.
    """
    active, outside = wanted, 0
    for iteration in range(search.WALK_ITERATIONS + 1):
        rest = active
        while rest:
            first = as_index(lowest(rest)) & -simd.WIDTH
            own = rest >> first & _ALL
            rest ^= own << first
            x, y = _load_map(values, _MAPS, first), _load_map(values, _MAPS + 8, first)
            maps = x, y, _load_map(values, _MAPS + 16, first)
            maps = trilinear.relative_to(maps, _load_three(values, STAGE_POSITION, first))
            old = _load_three(values, _PLACE, first)
            place = _chosen(0 if iteration else own, trilinear.MIDDLE, old)
            residual, jacobian = trilinear.evaluate(maps, place)
            if iteration:
                accepted = simd.load(values, _ACCEPTED, first)
                done = own & ~simd.outside(0.0, dot(residual, residual), accepted)
                outside |= (done & _near_or_past_faces(values, first, place)) << first
                active, own = active ^ done << first, own ^ done
            if own:
                r, s, t = _chosen(own, minus(place, trilinear.solve(jacobian, residual)), old)
                simd.store(values, _PLACE, first, r)
                simd.store(values, _PLACE + 1, first, s)
                simd.store(values, _PLACE + 2, first, t)
        if not active:
            break
    return outside | active


@inlined
def _near_or_past_faces(values: Any, first: int, place: Any) -> Any:
    (r, s, t), a, b = (
        place,
        simd.load(values, _SLANTS, first),
        simd.load(values, _SLANTS + 1, first),
    )
    lanes = simd.outside(MARGIN, r, 1.0) | simd.outside(0.0, r + a * s + b * t, 1 - MARGIN)
    return lanes | simd.outside(MARGIN, s, 1 - MARGIN) | simd.outside(MARGIN, t, 1 - MARGIN)


@inlined
def _prefetch_cells(mesh: CellMesh, storage: Storage, lanes: Any, entering: int) -> None:
    """Ask for all the lanes' nodes, and then for their points, so that the cache misses overlap."""
    cells, rest = mesh.cells, entering
    while rest:
        first = 4 * cells.offsets[np.uint64(lanes["cell"][0, lowest(rest)])]
        simd.prefetch(as_index(cells.nodes.ctypes.data) + first)
        simd.prefetch(as_index(mesh.neighbours.ctypes.data) + first)
        rest &= rest - 1
    while entering:
        for n in node_range(cells, lanes["cell"][0, lowest(entering)]):
            simd.prefetch(as_index(cells.points.ctypes.data) + 24 * cells.nodes[n] + 8)
            simd.prefetch(storage[0, 0, ADDRESS] + 24 * cells.nodes[n] + 8)
        entering &= entering - 1


@inlined
def _walk(mesh: CellMesh, lanes: Any, outside: int) -> int:
    """Move these lanes across the face that they are furthest behind. Return those that could."""
    at, walked = lanes["values"], 0
    while outside:
        lane = lowest(outside)
        cell = np.uint64(lanes["cell"][0, lane])
        place = at[_PLACE, lane], at[_PLACE + 1, lane], at[_PLACE + 2, lane]
        face, depth = trilinear.nearest_face(mesh.cells.kinds[cell], place)
        beside = search.neighbour(mesh, cell, face)
        if depth < -MARGIN and beside != NOWHERE:
            lanes["cell"][0, lane] = beside
            simd.prefetch(as_index(mesh.cells.offsets.ctypes.data) + 8 * beside)
            simd.prefetch(as_index(mesh.cells.kinds.ctypes.data) + beside)
            simd.prefetch(as_index(mesh.blocks.ctypes.data) + 4 * beside)
            walked |= outside & -outside
        outside &= outside - 1
    return walked


@inlined
def _chosen(bits: int, new: Any, old: Any) -> Any:
    r, s = simd.where(bits, new[0], old[0]), simd.where(bits, new[1], old[1])
    return r, s, simd.where(bits, new[2], old[2])


@inlined
def _load_three(values: Any, row: int, first: int) -> Any:
    x, y = simd.load(values, row, first), simd.load(values, row + 1, first)
    return x, y, simd.load(values, row + 2, first)


@inlined
def _load_map(values: Any, row: int, first: int) -> Any:
    last = simd.load(values, row + 6, first), simd.load(values, row + 7, first)
    return _load_three(values, row, first) + _load_three(values, row + 3, first) + last


@inlined
def _store_maps(lanes: Any, row: int, lane: Any, maps: Any) -> None:
    _store_map(lanes["values"], row, lane, maps[0])
    _store_map(lanes["values"], row + 8, lane, maps[1])
    _store_map(lanes["values"], row + 16, lane, maps[2])


@inlined
def _store_map(values: Any, row: int, lane: Any, c: Any) -> None:
    values[row, lane], values[row + 1, lane], values[row + 2, lane] = c[0], c[1], c[2]
    values[row + 3, lane], values[row + 4, lane], values[row + 5, lane] = c[3], c[4], c[5]
    values[row + 6, lane], values[row + 7, lane] = c[6], c[7]
