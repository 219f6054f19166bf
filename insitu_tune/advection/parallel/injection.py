"""Turn seeds into moving particles, ordered so that neighbours in space run together."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.kernels import Integration, Kernel, Outcome
from insitu_tune.advection.kernels.jit import TABLES, array_of, compiled, inlined
from insitu_tune.advection.kernels.locating import is_finite, is_own, locate
from insitu_tune.advection.kernels.pages import take_out
from insitu_tune.advection.kernels.vectors import prefetch
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, NOWHERE, RANK, Tables
from insitu_tune.advection.records import (
    ACTIVE,
    DEPARTED,
    DONE,
    INVALID,
    MOVING,
    NO_POINTS,
    OUTSIDE,
    PAGE,
    Records,
    as_points,
)

_LOOK_AHEAD = 16  # seeds; in their new order each is a cache miss
_TILES = 40  # along each axis; their number fits 16 bits, which numpy sorts by radix


class Share(NamedTuple):
    """The seeds that one rank knows of.

    Attributes:
        ids: If None, they count up from `first_id`.
        replicated: Every rank has these seeds, so each releases only its own.
    """

    positions: NDArray[np.float64]
    ids: NDArray[np.int64] | None = None
    first_id: int = 0
    replicated: bool = False


class Release:
    """The seeds that one rank sets going; `count` says how many."""

    def __init__(self, tables: Tables, share: Share, rank: int) -> None:
        self._tables, self._share = tables, share
        self._boxes, tiles = _place(tables, share.positions)
        if share.replicated:
            own = np.flatnonzero(_ranks(tables, self._boxes).clip(min=0) == rank)
            self._order = own[np.argsort(tiles[own], kind="stable")]
        else:
            self._order = np.argsort(tiles, kind="stable")
        self.count = len(self._order)

    def into(
        self, kernel: Kernel, integration: Integration, starts_paths: bool = False
    ) -> Iterator[Outcome]:
        """Hand `kernel` the seeds that it can advect, and yield the rest. Works once."""
        counts = integration.first_step, integration.steps
        share, order, boxes = self._share, self._order, self._boxes
        del self._order, self._boxes  # the loop needs the memory more
        for first in range(0, self.count, PAGE):
            rows = order[first : first + PAGE]
            ids = rows + share.first_id if share.ids is None else share.ids[rows]
            page = np.empty(len(rows), MOVING)
            _fill(self._tables, page, rows, ids, share.positions, boxes, *counts)
            starts = as_points(page) if starts_paths else NO_POINTS
            active, outcome = take_out(page, steps=0)
            if len(active):
                kernel.add(active)
            yield outcome._replace(points=starts) if len(starts) else outcome


def owners(tables: Tables, positions: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the rank that owns each position, or `NOWHERE`."""
    return _ranks(tables, _place(tables, np.ascontiguousarray(positions))[0])


def _ranks(tables: Tables, boxes: NDArray[np.int32]) -> NDArray[np.int64]:
    return np.where(boxes == NOWHERE, NOWHERE, tables.boxes[boxes, RANK])


def _place(
    tables: Tables, positions: NDArray[np.float64]
) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
    """Return each position's box, and its tile within the space of this rank's boxes."""
    own = tables.own_boxes if len(tables.storage) else tables.boxes
    boxes, tiles = np.empty(len(positions), np.int32), np.zeros(len(positions), np.uint16)
    _place_each(tables, positions, own, boxes, tiles)
    return boxes, tiles


@inlined
def _frame(boxes: Any, axis: int) -> tuple[int, float]:
    """The first cell of the boxes along an axis, and the tiles to a cell."""
    low, high = boxes[0, LOW + axis], boxes[0, HIGH + axis]
    for box in range(1, len(boxes)):
        low, high = min(low, boxes[box, LOW + axis]), max(high, boxes[box, HIGH + axis])
    return low, _TILES / max(high - low, 1)


_POSITIONS = array_of(np.float64, 2, readonly=True)
_INDICES = array_of(np.int64)


@compiled(TABLES, _POSITIONS, array_of(np.int64, 2), array_of(np.int32), array_of(np.uint16))
def _place_each(t: Tables, positions: Any, own: Any, boxes: Any, tiles: Any) -> None:
    frames = _frame(own, 0), _frame(own, 1), _frame(own, 2)
    for n in range(len(positions)):
        point = positions[n, 0], positions[n, 1], positions[n, 2]
        boxes[n] = NOWHERE
        if is_finite(point):
            box, cell, _, beyond = locate(t, point, NOWHERE)
            if not beyond:
                boxes[n] = box
                tile = 0
                for axis in range(3):
                    along = int((cell[axis] - frames[axis][0]) * frames[axis][1])
                    tile = tile * _TILES + min(max(along, 0), _TILES - 1)
                tiles[n] = tile


@compiled(TABLES, array_of(MOVING), _INDICES, _INDICES, _POSITIONS, array_of(np.int32), int, int)
def _fill(
    t: Tables,
    page: Records,
    rows: Any,
    ids: Any,
    positions: Any,
    boxes: Any,
    first_step: int,
    last_step: int,
) -> None:
    for n in range(len(page)):
        particle, row = page[n], rows[n]
        ahead = rows[min(n + _LOOK_AHEAD, len(rows) - 1)]
        prefetch(np.int64(positions.ctypes.data) + ahead * positions.strides[0])
        prefetch(np.int64(boxes.ctypes.data) + ahead * boxes.strides[0])
        for axis in range(3):
            particle["position"][axis] = particle["probe"][axis] = positions[row, axis]
            particle["slopes"][axis] = 0.0
        particle["id"] = ids[n]
        particle["steps"], particle["stage"] = first_step, 0
        particle["box"] = boxes[row]
        if boxes[row] == NOWHERE:
            particle["status"] = OUTSIDE if is_finite(particle["position"]) else INVALID
        elif first_step == last_step:
            particle["status"] = DONE
        else:
            particle["status"] = ACTIVE if is_own(t, boxes[row]) else DEPARTED
