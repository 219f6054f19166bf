"""Copy a plan's windows to their holders, each down a pipelined binary tree."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of, inlined
from insitu_tune.advection.mesh.box_sets import grown
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.rectilinear import (
    FIRST_LOT,
    HELD_COLUMNS,
    HIGH,
    LOW,
    WINDOW,
    RectilinearGrid,
)
from insitu_tune.advection.mesh.storage import (
    ADDRESS,
    COLUMNS,
    ITEM_SIZE,
    STRIDES,
    Storage,
    address_at,
    read_value,
    to_storage,
)
from insitu_tune.advection.mesh.windows import SLOT, windows_of
from insitu_tune.advection.parallel.balance.plan import Plan
from insitu_tune.advection.parallel.balance.windows import Cut, Integers
from insitu_tune.core.collective import Request, raise_together, together
from insitu_tune.core.errors import AdvectionError

_TAG = 3
_PIECE = 1 << 16  # points in one message
_Values = NDArray[Any]  # indexed [level, point, component], through one rank's windows in turn
_Arrival = tuple[int, Request, Any, list[int]]  # a piece's owner, receive, values and next ranks


class Copies:
    """The copies that one rank holds for one call. Making them is collective.

    Args:
        windows: Those of all the job's blocks.
        until: The next time level, as a `Kernel` takes it.

    Attributes:
        domain: What to give a kernel: the domain, with the copies after this rank's own blocks.
        until: Likewise.
        size: In bytes.
    """

    def __init__(
        self, domain: Domain, until: StoredFields | None, plan: Plan, cut: Cut, windows: Integers
    ) -> None:
        self._comm, self._plan = domain.channel, plan
        comm, grid = domain.channel, domain.mesh
        levels = [domain.fields] if until is None else [domain.fields, until]
        with together(comm):
            kind, shapes = f"f{cut.point_bytes // 3 // len(levels)}", cut.shapes(windows)
            points, lots = shapes.prod(axis=1), plan.lots_of(comm.rank)[grid.ranks]
            held = np.flatnonzero((points > 0) & (lots[:, 0] >= 0))
            is_own = grid.ranks[held] == comm.rank
            lent, borrowed = held[is_own], held[~is_own]
            lenders = np.bincount(grid.ranks[borrowed], points[borrowed])
            values = {
                owner: np.empty((len(levels), int(lenders[owner]), 3), kind)
                for owner in np.flatnonzero(lenders).tolist()
            }
            self.size = sum(each.nbytes for each in values.values())
            wanted = windows_of(grid.slots[lent].astype(np.int64), grown(windows[lent], 0, 1))
            sources = [fields.readable(wanted) for fields in levels]
            storages = [fields.storage[found[:, SLOT]] for fields, found in sources]
            starts = np.concatenate([[0], np.cumsum(points[lent])])
            table = np.column_stack([windows[lent, LOW:HIGH], shapes[lent], starts[:-1]])
            piece = np.empty((min(_PIECE, starts[-1]), 3), kind)

            corners, boxes = windows[borrowed, LOW:HIGH], grown(windows[borrowed], 0, 1)
            extended = [
                fields.extended(_describe(values, level, shapes[borrowed], corners), boxes, values)
                for level, fields in enumerate(levels)
            ]
            self.domain = copy.copy(domain)
            self.domain.mesh = _holding(grid, windows, lots, lent, borrowed)
            self.domain.fields, self.domain.storage = extended[0], extended[0].storage
            self.until = None if until is None else extended[1]
        self._failure: Exception | None = None
        arriving = self._expect(values)
        for storage in storages:
            self._lend(storage, table, int(starts[-1]), piece)
        self._pass_on(arriving)
        raise_together(comm, self._failure, AdvectionError)

    def _family(self, owner: int) -> tuple[int, list[int]]:
        """Return this rank's parent and children in the tree of that owner's windows."""
        holders = self._plan.holders_of(owner)
        place = holders.index(self._comm.rank)
        return holders[(place - 1) // 2], holders[2 * place + 1 : 2 * place + 3]

    def _expect(self, values: dict[int, _Values]) -> list[_Arrival]:
        """Post every receive, in the order of the sends: a parent's own windows come first."""
        families = {owner: self._family(owner) for owner in values}
        arriving = []
        for owner in sorted(values, key=lambda owner: (families[owner][0] != owner, owner)):
            parent, children = families[owner]
            for level in values[owner]:
                for first in range(0, len(level), _PIECE):
                    piece = level[first : first + _PIECE]
                    arriving.append((owner, self._comm.Irecv(piece, parent, _TAG), piece, children))
        return sorted(arriving, key=lambda each: each[0])

    def _lend(self, storage: Storage, table: Integers, points: int, buffer: NDArray[Any]) -> None:
        children = self._family(self._comm.rank)[1]
        for first in range(0, points, _PIECE):
            piece = buffer[: points - first]
            try:
                PACKERS[piece.itemsize](storage, table, first, piece)
            except Exception as error:  # the children wait for every piece, so go on sending
                self._failure = error
            for request in [self._comm.Isend(piece, child, _TAG) for child in children]:
                request.Wait()

    def _pass_on(self, arriving: list[_Arrival]) -> None:
        sending = []
        for _, request, piece, children in arriving:
            request.Wait()
            sending += [self._comm.Isend(piece, child, _TAG) for child in children]
        for request in sending:
            request.Wait()


def _holding(
    grid: RectilinearGrid, windows: Integers, lots: Integers, lent: Integers, borrowed: Integers
) -> RectilinearGrid:
    """Return the grid of a rank that shares the windows of these blocks."""
    slots = grid.slots.copy()
    slots[borrowed] = len(grid.held) + np.arange(len(borrowed))
    held = np.vstack([grid.held, np.empty((len(borrowed), HELD_COLUMNS), np.int64)])
    held[slots[borrowed], :WINDOW] = windows[borrowed]
    for blocks in (lent, borrowed):
        held[slots[blocks], WINDOW:FIRST_LOT] = windows[blocks]
        held[slots[blocks], FIRST_LOT:] = lots[blocks]
    return grid._replace(slots=slots, held=held)


def _describe(
    values: dict[int, _Values], level: int, shapes: Integers, corners: Integers
) -> Storage:
    """Describe the borrowed windows. One layer serves both sides of a flat axis."""
    rows = np.zeros((len(shapes), 3, COLUMNS), np.int64)
    if values:
        parts = [each[level] for each in values.values()]
        size, points = parts[0].itemsize, shapes.prod(axis=1)
        firsts, part_firsts = points.cumsum() - points, np.cumsum([0, *map(len, parts)])[:-1]
        origins = np.array([part.ctypes.data for part in parts]) - 3 * size * part_firsts
        addresses = origins[np.searchsorted(part_firsts, firsts, "right") - 1] + 3 * size * firsts
        strides = points[:, None] // shapes.cumprod(axis=1) * (shapes > 1) * 3 * size
        rows[:, :, ADDRESS] = addresses[:, None] + size * np.arange(3)
        rows[:, :, STRIDES:ITEM_SIZE], rows[:, :, ITEM_SIZE] = strides[:, None], size
    return to_storage(rows, corners)


def _pack(storage: Storage, table: Any, first: int, piece: Any) -> None:
    """Fill `piece` from point `first` on. A window's row has its corner, shape and first point."""
    slot, done = np.searchsorted(table[:, 6], first, side="right") - 1, 0
    while done < len(piece):
        window = table[slot]
        line, k = divmod(first + done - window[6], window[5])
        i, j = divmod(line, window[4])
        if i == window[3]:
            slot += 1
            continue
        count = min(window[5] - k, len(piece) - done)
        index = window[0] + i, window[1] + j, window[2] + k
        for component in range(3):
            address = address_at(storage, slot, component, index)
            stride = storage[slot, component, STRIDES + 2]
            if storage[slot, component, ITEM_SIZE] == 4:  # tested once, and not for each value
                _read_line(address, stride, 4, piece, done, count, component)
            else:
                _read_line(address, stride, 8, piece, done, count, component)
        done += count


@inlined
def _read_line(
    address: int, stride: int, size: int, piece: Any, first: int, count: int, component: int
) -> None:
    for n in range(count):
        piece[np.uint64(first + n), component] = read_value(address + n * stride, size)


PACKERS = {
    size: EntryPoint(_pack, Storage, array_of(np.int64, 2), int, array_of(f"f{size}", 2))
    for size in (4, 8)
}
