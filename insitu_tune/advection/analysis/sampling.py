"""Sample scalars at any points, on whichever ranks hold them.

It is done after the steps, so every kernel has it, and a call that samples nothing pays nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of, variants
from insitu_tune.advection.backend.scalars import as_index
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.interface import (
    NOWHERE,
    asks_other_ranks,
    interpolate,
    is_finite,
    locate,
    steps_here,
)
from insitu_tune.advection.mesh.rectilinear import CELLS_PER_UNIT, START
from insitu_tune.advection.mesh.refined import OFFSET, RATIO, RefinedGrid
from insitu_tune.advection.mesh.regrid import fields_on
from insitu_tune.advection.mesh.scalars import check_known, checked_names
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.advection.mesh.windows import CORNER, SHAPE, SLOT, STEP, PackedBoxes
from insitu_tune.advection.parallel.delivery import Parcel, deliver
from insitu_tune.advection.records import ROUND_RECORDS, Records, join
from insitu_tune.advection.seeds import checked_positions
from insitu_tune.core.collective import check_agreed, together, total
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits

_Floats = NDArray[np.float64]
# A point that another rank must look up. Its `point` comes back as the vector there.
_QUERY = np.dtype([("point", "f8", 3), ("row", "i8"), ("rank", "i4"), ("block", "i4")])
_BYTES_A_POINT = 120


def sample_at(domain: Domain, positions: ArrayLike, names: Sequence[str]) -> dict[str, _Floats]:
    """Return scalars, or "speed", at this rank's positions; NaN outside the mesh. Collective."""
    with together(domain.channel):
        names, points = checked_names(names), checked_positions(positions, domain)
        check_known(names, domain.scalars)
    check_agreed(domain.channel, "the names", names)
    for name in names:
        domain.scalars.get(name, domain).refresh()
    return dict(zip(names, Sampler([domain], names).at(points).T.copy(), strict=True))


class Sampler:
    """Samples the named scalars of one or two time levels, which the caller has refreshed.

    Making one and using it are collective.
    """

    def __init__(self, levels: Sequence[Domain], names: Sequence[str]) -> None:
        self.names, self._domain = names, levels[0]
        self._sources = [[_on_host(each.scalars.get(n, each)) for each in levels] for n in names]

    def at(self, positions: _Floats, weights: _Floats | None = None) -> _Floats:
        """Return a column for each name. `weights` say how far each time is to the next level."""
        domain = self._domain
        with together(domain.channel):
            count = len(positions)
            check_fits(count * (_BYTES_A_POINT + 8 * len(self.names)), f"sampling {count:,} points")
            columns, positions = np.empty((count, len(self.names))), domain.chart.on_mesh(positions)
        for column, name, sources in zip(columns.T, self.names, self._sources, strict=True):
            found = [_vectors_at(each, _within(each, domain, positions)) for each in sources]
            with together(domain.channel), np.errstate(all="ignore"):
                if len(found) > 1 and weights is not None:
                    found[0] += weights[:, None] * (found[1] - found[0])
                if name in domain.scalars:
                    column[:] = found[0][:, sources[0].long_axis]
                else:
                    column[:] = np.sqrt(np.square(found[0]).sum(axis=1))
        return columns


def beside_velocity(scalar: Domain, domain: Domain) -> StoredFields:
    """Return a refreshed scalar's values, on the host, at the velocity's points. Collective."""
    scalar = _on_host(scalar)
    if domain.has_grid_of(scalar):
        return fields_on(scalar.layout, scalar.values, domain.layout)
    if domain.kind == "cells":
        raise InputError("a threshold's scalar must be on the same cells as the velocity")
    with together(domain.channel):
        windows = domain.fields.windows
        points = [_points_of(domain, window) for window in windows]
        packed = PackedBoxes(windows[:, SHAPE:STEP], windows[:, CORNER:SHAPE])
        (values, storage), positions = packed.allocate(), np.vstack([np.empty((0, 3)), *points])
    found = _vectors_at(scalar, _within(scalar, domain, positions))
    values.reshape(-1, 3)[:] = found[:, scalar.long_axis, None]
    return StoredFields(storage, packed.windows, values)


def _points_of(domain: Domain, window: NDArray[np.int64]) -> _Floats:
    """Return the positions of the points of one of a grid's slots, in C order."""
    mesh, lines = domain.mesh, []
    for a, axis in enumerate(domain.axes):
        indices = window[CORNER + a] + np.arange(window[SHAPE + a])
        if isinstance(mesh, RefinedGrid):
            offset, ratio = mesh.scales[mesh.first_block + window[SLOT], [OFFSET + a, RATIO + a]]
            line = mesh.frame[START, a] + (offset + ratio * indices) / mesh.frame[CELLS_PER_UNIT, a]
        else:
            line = axis.coords[indices]
        lines.append(line if axis.period else line.clip(*axis.bounds))
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 3)


def _on_host(source: Domain) -> Domain:
    """Return the domain, or a copy in host memory if any rank has it on a GPU. Collective."""
    if total(source.channel, source.device_address is not None):
        return source.keeping(()).copy()
    return source


def _within(source: Domain, domain: Domain, positions: _Floats) -> _Floats:
    """Clamp positions to the source's box: a grid of cell centres is smaller than the domain."""
    if source.layout is domain.layout:
        return positions
    moved = positions.copy()
    for column, inner, outer in zip(moved.T, source.axes, domain.axes, strict=True):
        if not (inner.period or inner.flat):
            low, high = outer.bounds
            is_in = (column >= low - outer.slack) & (column <= high + outer.slack)
            np.copyto(column, column.clip(*inner.bounds), where=is_in)
    return moved


def _vectors_at(source: Domain, positions: _Floats) -> _Floats:
    """Look each point up here, and pass it on while it is another rank's. Collective."""
    comm, mesh = source.channel, source.mesh
    with together(comm):
        look_up, vectors = _look_up(type(mesh)), np.array(positions, order="C")
        blocks = np.full(len(vectors), comm.rank if asks_other_ranks(mesh) else NOWHERE, np.int32)
        look_up(mesh, source.storage, vectors, blocks)
        rows = np.flatnonzero(blocks != NOWHERE)
        asked = np.empty(len(rows), _QUERY)
        asked["point"], asked["block"] = vectors[rows], blocks[rows]
        asked["row"], asked["rank"] = rows, comm.rank

    def addressed(queries: Records) -> Iterator[Parcel]:
        for first in range(0, len(queries), ROUND_RECORDS):
            page = queries[first : first + ROUND_RECORDS]
            yield np.where(page["block"] == NOWHERE, page["rank"], mesh.ranks[page["block"]]), page

    def receive(page: Records) -> None:
        is_answer = page["block"] == NOWHERE
        vectors[page["row"][is_answer]] = page["point"][is_answer]
        page = page[~is_answer]
        points, found = page["point"].copy(), page["block"].copy()
        look_up(mesh, source.storage, points, found)
        page["point"], page["block"] = points, found
        onward.append(page)

    while total(comm, len(asked)):
        onward = [asked[:0]]
        deliver(comm, _QUERY, addressed(asked), receive)
        with together(comm):
            asked = join(onward)
    return vectors


@variants
def _look_up(mesh: type) -> EntryPoint:
    return EntryPoint(_look_up_here, mesh, Storage, array_of(np.float64, 2), array_of(np.int32))


def _look_up_here(mesh: Any, storage: Storage, points: Any, blocks: Any) -> None:
    """Replace each point with its vector and its block with `NOWHERE`; or name the next block."""
    for n in range(len(points)):
        point, block = (points[n, 0], points[n, 1], points[n, 2]), as_index(blocks[n])
        vector, blocks[n] = (np.nan, np.nan, np.nan), NOWHERE
        if is_finite(point):
            location = locate(mesh, point, block, (NOWHERE, NOWHERE, NOWHERE))
            if location.block != NOWHERE and not location.outside:
                if not steps_here(mesh, location, 0):
                    blocks[n] = location.block
                    continue
                vector = interpolate(mesh, storage, location)
        points[n, 0], points[n, 1], points[n, 2] = vector
