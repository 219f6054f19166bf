"""The domain as plain arrays, for compiled code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import address_of
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.core.boxes import BoxIndex

# Rows of `Tables.frame`
START, END, SPACING, CELLS_PER_UNIT, PERIOD, TURNS_PER_UNIT, SLACK = range(7)
# Rows of `Tables.counts`
CELLS, BIN_WIDTH, BINS = range(3)
# Columns of `Tables.boxes`
LOW, HIGH, RANK = 0, 3, 6
# Columns of `Tables.storage`
ADDRESS, STRIDES, ITEM_SIZE, PACKED = 0, 1, 4, 5

NOWHERE = -1  # the box of a point that is outside the domain


class Tables(NamedTuple):
    """All that a kernel knows of the domain. A box is a block or a seam.

    Attributes:
        frame: A column an axis.
        counts: A column an axis.
        coords: A row an axis, padded to one length.
        boxes: A row for each box of the job, in rank order: its cells and its rank.
        bin_starts: With `bin_members`, the `BoxIndex` of `boxes`.
        storage: For each box of this rank and each component, where the values lie.
            The address is that of global point (0, 0, 0); strides are in bytes.
            `PACKED` says that a point's three components are adjacent.
        first_box: The row of `boxes` that `storage[0]` belongs to.
    """

    frame: NDArray[np.float64]
    counts: NDArray[np.int64]
    coords: NDArray[np.float64]
    boxes: NDArray[np.int64]
    bin_starts: NDArray[np.int64]
    bin_members: NDArray[np.int32]
    storage: NDArray[np.int64]
    first_box: int

    @property
    def own_boxes(self) -> NDArray[np.int64]:
        return self.boxes[self.first_box : self.first_box + len(self.storage)]


class Later(NamedTuple):
    """A second time level on the same boxes, which each step after the first blends in more."""

    storage: NDArray[np.int64]
    first_step: float
    per_step: float


def build_tables(
    axes: Sequence[Axis],
    boxes: NDArray[np.int64],
    rank: int,
    fields: Sequence[Sequence[NDArray[Any]]],
) -> Tables:
    """Describe the job's `boxes`, given the three components of each of this rank's."""
    columns = [_frame_column(axis) for axis in axes]
    cells = [axis.cells for axis in axes]
    coords = np.zeros((3, max(cells) + 1))
    for row, axis in zip(coords, axes, strict=True):
        row[: axis.cells + 1] = axis.coords
    index = BoxIndex(boxes, cells)
    first_box = int(np.searchsorted(boxes[:, RANK], rank))
    return Tables(
        frame=np.ascontiguousarray(np.transpose(columns)),
        counts=np.array([cells, index.width, index.bins], np.int64),
        coords=coords,
        boxes=boxes,
        bin_starts=index.starts,
        bin_members=index.members,
        storage=describe_storage(fields, boxes[first_box : first_box + len(fields)]),
        first_box=first_box,
    )


def describe_storage(
    fields: Sequence[Sequence[Any]], boxes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Make `Tables.storage`. The caller keeps `fields` alive while it is in use."""
    rows = [[(address_of(c), *c.strides, c.itemsize, 0) for c in field] for field in fields]
    storage = np.array(rows, np.int64).reshape(len(fields), 3, PACKED + 1)
    strides = storage[:, :, STRIDES:ITEM_SIZE]
    storage[:, :, ADDRESS] -= (strides * boxes[:, None, LOW:HIGH]).sum(axis=2)
    change = np.diff(storage, axis=1)
    adjacent = change[:, :, ADDRESS] == storage[:, 1:, ITEM_SIZE]
    packed = adjacent.all(axis=1) & ~change[:, :, STRIDES:].any(axis=(1, 2))
    storage[:, :, PACKED] = packed[:, None]
    return storage


def _frame_column(axis: Axis) -> list[float]:
    start, end = axis.coords[0], axis.coords[-1]
    turns = 1 / axis.period if axis.period else 0.0
    return [start, end, axis.spacing, axis.cells / (end - start), axis.period, turns, axis.slack]
