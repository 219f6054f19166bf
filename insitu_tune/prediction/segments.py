"""Split traced routes into segments: the stretches that one rank advects."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of
from insitu_tune.advection.mesh.rectilinear import (
    HIGH,
    RANK,
    RectilinearGrid,
    block_of_cell,
    box_holds,
)
from insitu_tune.advection.parallel.balance.plan import Plan
from insitu_tune.advection.parallel.balance.router import holder_of
from insitu_tune.files.loading import LoadedField, cut_into_blocks
from insitu_tune.prediction.trace import Integers, Trace

_Short = Annotated[NDArray[np.int32], array_of(np.int32)]


class Segments(NamedTuple):
    """Each route's segments in turn, and after them a row for its end.

    Attributes:
        offsets: Route `n` is rows `offsets[n]` up to `offsets[n + 1]`.
        rank: The rank that advects a segment.
        visit: The row of the trace at which it starts; and `step`, the step count there.
    """

    offsets: Annotated[Integers, array_of(np.int64)]
    rank: _Short
    visit: _Short
    step: _Short

    @property
    def routes(self) -> int:
        return len(self.offsets) - 1


def cut_grid(field: LoadedField, blocks: Sequence[int] | None, ranks: int) -> RectilinearGrid:
    """Return the grid that a job of so many ranks would make of the field."""
    shares, axes = cut_into_blocks(field.shape, blocks, ranks), field.domain.axes
    boxes = np.array([(*b.low, *b.high, rank) for rank, own in enumerate(shares) for b in own])
    # The last block along an axis has any cell that wraps round, or that a flat axis is given.
    points = boxes[:, HIGH:RANK]
    boxes[:, HIGH:RANK] = np.where(points == field.shape, [a.cells for a in axes], points - 1)
    return RectilinearGrid.of(axes, boxes, 0)


def split_routes(
    trace: Trace,
    grid: RectilinearGrid,
    most_segments: int,
    planned: tuple[Plan, Integers] | None = None,
    every: int = 0,
) -> Segments:
    """Split as many whole routes as `most_segments` allows.

    Args:
        planned: A plan for `balance`, and each block's window. Default: plain POD.
        every: Also start a segment in the first new cell after every so many steps.
    """
    windows, tables = np.zeros((len(grid.boxes), RANK), np.int64), [np.zeros(0, np.int64)] * 4
    if planned:
        plan, windows = planned
        tables = [plan.pools, plan.starts, plan.holders, plan.stops]
    room = min(trace.offsets[-1] - trace.offsets[0], most_segments)
    rank, visit, step = np.empty((3, room), np.int32)
    segments = Segments(np.zeros(trace.routes + 1, np.int64), rank, visit, step)
    routes = _split(trace, grid, windows, *tables, every, segments)
    return Segments(
        segments.offsets[: routes + 1], *(each[: segments.offsets[routes]] for each in segments[1:])
    )


def _split_routes(
    trace: Trace,
    grid: RectilinearGrid,
    windows: Any,
    pools: Any,
    starts: Any,
    holders: Any,
    stops: Any,
    every: int,
    segments: Segments,
) -> int:
    """Return how many routes fitted in `segments`."""
    shifts, row, block = trace.shifts, 0, 0
    for route in range(len(trace.offsets) - 1):
        last, previous, due = trace.offsets[route + 1] - 1, -1, 0
        for n in range(trace.offsets[route], last + 1):
            visit = trace.visits[n]
            step = visit & ((1 << shifts[3]) - 1)
            j = (visit & ((1 << shifts[1]) - 1)) >> shifts[2]
            cell = visit >> shifts[1], j, (visit & ((1 << shifts[2]) - 1)) >> shifts[3]
            block = block_of_cell(grid, cell, block)
            rank = grid.boxes[block, RANK]
            if box_holds(windows, block, 0, cell):
                rank = holder_of(starts, holders, stops, pools[rank], route)
            # A particle that ends as it enters another rank's cell is not sent there.
            ends = previous >= 0 and visit == trace.visits[last]
            if n == last or (not ends and (rank != previous or 0 < due <= step)):
                if row == len(segments.rank):
                    return route
                segments.rank[row], segments.visit[row], segments.step[row] = rank, n, step
                row, previous, due = row + 1, rank, every and (step // every + 1) * every
        segments.offsets[route + 1] = row
    return len(trace.offsets) - 1


_split = EntryPoint(
    _split_routes,
    Trace,
    RectilinearGrid,
    array_of(np.int64, 2),
    *[array_of(np.int64)] * 4,
    int,
    Segments,
)
