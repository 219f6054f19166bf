"""Copy a plan's windows to their holders, each down a pipelined binary tree."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import EntryPoint, array_of, inlined
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.storage import (
    ADDRESS,
    ITEM_SIZE,
    PACKED,
    STRIDES,
    Storage,
    address_at,
    read_value,
)
from insitu_tune.advection.mesh.windows import CORNER, SHAPE, SLOT
from insitu_tune.advection.parallel.balance.copy_layout import FIRST_POINT, CopyLayout
from insitu_tune.core.collective import Request, raise_together, together
from insitu_tune.core.errors import AdvectionError

_TAG = 3
_PIECE = 1 << 16  # points in one message
_Values = NDArray[Any]  # indexed [level, point, component], through one rank's windows in turn
_Arrival = tuple[int, Request, Any, list[int]]  # a piece's owner, receive, values and next ranks


class Copies:
    """The copies that one rank holds for one call. Making them is collective.

    Args:
        item_size: The bytes of a copied value.
        until: The next time level, as a `Kernel` takes it.

    Attributes:
        domain: What to give a kernel: the domain, with the copies after this rank's own blocks.
        until: Likewise.
        size: In bytes.
    """

    def __init__(
        self, domain: Domain, until: StoredFields | None, layout: CopyLayout, item_size: int
    ) -> None:
        self._comm, self._layout = domain.channel, layout
        levels = [domain.fields, *domain.watched, *([] if until is None else [until])]
        with together(self._comm):
            values = {
                owner: np.empty((len(levels), points, 3), f"f{item_size}")
                for owner, points in layout.borrowed_points.items()
            }
            self.size = sum(each.nbytes for each in values.values())
            sources = [fields.readable(layout.lent) for fields in levels]
            storages = [fields.storage[found[:, SLOT]] for fields, found in sources]
            piece = np.empty((min(_PIECE, layout.lent_points), 3), f"f{item_size}")
            extended = [
                fields.extended(self._describe(values, n, item_size), layout.borrowed_boxes, values)
                for n, fields in enumerate(levels)
            ]
            self.domain = copy.copy(domain)
            self.domain.mesh = layout.mesh
            self.domain.fields, self.domain.storage = extended[0], extended[0].storage
            self.domain.watched = extended[1 : 1 + len(domain.watched)]
            self.until = None if until is None else extended[-1]
        self._failure: Exception | None = None
        arriving = self._expect(values)
        for storage in storages:
            self._lend(storage, piece)
        self._pass_on(arriving)
        raise_together(self._comm, self._failure, AdvectionError)

    def _describe(self, values: dict[int, _Values], level: int, item_size: int) -> Storage:
        addresses = np.array([each[level].ctypes.data for each in values.values()], np.int64)
        storage = self._layout.storage.copy()
        storage[:, :, :PACKED] *= item_size
        storage[:, :, ADDRESS] += addresses[self._layout.arrays, None]
        return storage

    def _expect(self, values: dict[int, _Values]) -> list[_Arrival]:
        """Post every receive, in the order of the sends: a parent's own windows come first."""
        tree_links = self._layout.tree_links
        arriving = []
        for owner in sorted(values, key=lambda owner: (tree_links[owner][0] != owner, owner)):
            parent, children = tree_links[owner]
            for level in values[owner]:
                for first in range(0, len(level), _PIECE):
                    piece = level[first : first + _PIECE]
                    arriving.append((owner, self._comm.Irecv(piece, parent, _TAG), piece, children))
        return sorted(arriving, key=lambda each: each[0])

    def _lend(self, storage: Storage, buffer: NDArray[Any]) -> None:
        table, points = self._layout.lent_table, self._layout.lent_points
        children = self._layout.tree_links[self._comm.rank][1]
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


def _pack(storage: Storage, table: Any, first: int, piece: Any) -> None:
    """Fill `piece` from point `first` on, with the windows of a `CopyLayout.lent_table`."""
    slot, done = np.searchsorted(table[:, FIRST_POINT], first, side="right") - 1, 0
    while done < len(piece):
        window = table[slot]
        line, k = divmod(first + done - window[FIRST_POINT], window[SHAPE + 2])
        i, j = divmod(line, window[SHAPE + 1])
        if i == window[SHAPE]:
            slot += 1
            continue
        count = min(window[SHAPE + 2] - k, len(piece) - done)
        index = window[CORNER] + i, window[CORNER + 1] + j, window[CORNER + 2] + k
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
