"""Put a time level on the blocks of another, which is cut or refined in another way.

Between refined meshes, a point takes its value from the finest level that has it and is no finer
than the point's own. A coarser level is interpolated.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.box_sets import Boxes, shapes
from insitu_tune.advection.mesh.cell_layout import CellLayout, as_array, as_fields
from insitu_tune.advection.mesh.cells.recut import PointValues, values_on
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.grid_layout import GridLayout
from insitu_tune.advection.mesh.halo import HaloExchange
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.refined import OFFSET, RATIO
from insitu_tune.advection.mesh.refined_layout import RefinedLayout, RefinedValues
from insitu_tune.advection.mesh.windows import CORNER, SHAPE, STEP, PackedBoxes
from insitu_tune.core.collective import together

_ABSENT = -1.2345678e307  # not NaN, which marks a wall


class _Level(NamedTuple):
    """A level of refinement. Its point `i` is at `start + i * spacing`, in the coarsest cells."""

    layout: GridLayout
    fields: StoredFields
    start: NDArray[np.float64]
    spacing: NDArray[np.float64]


def fields_on(layout: Layout, values: Values, other: Layout) -> StoredFields:
    """Return refreshed values on the blocks of a layout that `matches` theirs. Collective."""
    if layout is other:
        return values.fields
    if isinstance(layout, CellLayout):
        if layout.has_cut_of(other):
            return values.fields
        with together(layout.channel):
            known = PointValues.of(layout.mesh, as_array(values.fields))
        return as_fields(values_on(layout.channel, other.mesh, known))
    if layout.kind == other.kind and all(
        np.array_equal(getattr(layout.mesh, name, 0), getattr(other.mesh, name, 0))
        for name in ("boxes", "scales")
    ):
        return values.fields
    if isinstance(layout, GridLayout) and isinstance(other, GridLayout):
        exchange = HaloExchange(layout.block_map, other.mesh.own_boxes, layout.channel)
        with together(layout.channel):
            memory, storage = exchange.allocate()
        exchange.fetch(values.fields, storage)
        return StoredFields(storage, exchange.windows, memory)
    return _resampled(_levels(layout, values), other)


def _levels(layout: Any, values: Values) -> list[_Level]:
    if not isinstance(values, RefinedValues):
        return [_Level(layout, values.fields, np.zeros(3), np.ones(3))]
    unit = layout.scales[0].ratio
    return [
        _Level(grid, own.fields, scale.offset / unit, scale.ratio / unit)
        for grid, own, scale in zip(layout.grids, values.of_levels, layout.scales, strict=True)
    ]


def _resampled(levels: Sequence[_Level], onto: Any) -> StoredFields:
    comm, windows = onto.channel, onto.windows
    with together(comm):
        firsts, counts = windows[:, CORNER:SHAPE], windows[:, SHAPE:STEP]
        starts, spacings = firsts.astype(float), np.ones(firsts.shape)
        if isinstance(onto, RefinedLayout):
            scales = onto.mesh.scales[onto.mesh.first_block :][: len(windows)]
            spacings = scales[:, RATIO:] / onto.scales[0].ratio
            starts = scales[:, OFFSET:RATIO] / onto.scales[0].ratio + firsts * spacings
        packed = PackedBoxes(counts, firsts)
        memory, storage = packed.allocate()
        memory.fill(np.nan)
    for level in levels:
        lows, steps = (starts - level.start) / level.spacing, spacings / level.spacing
        cells = [axis.cells for axis in level.layout.axes]
        ends = np.floor(lows + 1e-6), np.ceil(lows + (counts - 1) * steps - 1e-6)
        low = ends[0].clip(0, np.subtract(cells, 1))
        boxes = np.hstack([low, ends[1].clip(low + 1, cells)]).astype(np.int64)
        rows = np.flatnonzero((steps < 1.5).all(axis=1))  # the boxes that are no coarser
        fetched = _fetched(level, boxes[rows])
        with together(comm):
            for row, source in zip(rows, fetched, strict=True):
                target = memory[packed.starts[row] : packed.starts[row + 1]].reshape(
                    *counts[row], 3
                )
                places = [
                    lows[row, a] - boxes[row, a] + steps[row, a] * np.arange(counts[row, a])
                    for a in range(3)
                ]
                found, is_known = _interpolated(source, places, extrapolates=level is levels[0])
                np.copyto(target, found, where=is_known[..., None])
    return StoredFields(storage, packed.windows, memory)


def _fetched(level: _Level, cells: Boxes) -> list[NDArray[np.float64]]:
    """Return the level's values at the points of each box, or `_ABSENT`. Collective."""
    exchange = HaloExchange(level.layout.block_map, cells, level.layout.channel)
    with together(level.layout.channel):
        memory, storage = exchange.allocate()
        memory.fill(_ABSENT)
    exchange.fetch(level.fields, storage)
    counts = shapes(cells) + 1
    parts = np.split(memory, 3 * counts.prod(axis=1).cumsum())
    return [part.reshape(*shape, 3) for part, shape in zip(parts, counts, strict=False)]


@np.errstate(all="ignore")
def _interpolated(values: Any, places: Sequence[Any], extrapolates: bool) -> tuple[Any, Any]:
    """Return the values at fractional indices along each axis, and where all that they need is."""
    is_known = values[..., 0] != _ABSENT
    for axis, place in enumerate(places):
        place = np.where(np.abs(place - place.round()) < 1e-6, place.round(), place)
        last, shape = values.shape[axis] - 1, [-1 if a == axis else 1 for a in range(3)]
        is_inside = (place >= 0) & (place <= last)
        low = np.where(is_inside, np.floor(place), place.clip(0, last - 1)).astype(np.intp)
        high, weights = low + (place != low), (place - low).reshape(*shape, 1)
        first = values.take(low, axis)
        values = first + weights * (values.take(high, axis) - first)
        is_known = is_known.take(low, axis) & is_known.take(high, axis)
        is_known &= (is_inside | extrapolates).reshape(shape)
    return values, is_known
