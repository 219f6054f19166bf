"""The blocks of all ranks, joined into one field."""

import copy
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import (
    broadcast,
    copied,
    copy_size,
    device_addresses,
)
from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.block import Block, Interior, interior
from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.halo import HaloBlocks, find_halo
from insitu_tune.advection.mesh.overlap import check_overlap as check_shared_points
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK, RectilinearGrid
from insitu_tune.advection.mesh.storage import ITEM_SIZE, Fields, Storage, describe_storage
from insitu_tune.core.boxes import Box
from insitu_tune.core.collective import Intracomm, or_world, together, total
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit

_ZERO = np.zeros(1)


class Domain:
    """The field that all ranks' blocks form: every cell whose corners are all in some block.

    Make one to advect through the same arrays many times: it keeps views of them, and
    so sees their new values. Making one is collective; it needs no closing.

    Args:
        blocks: This rank's blocks, of which there may be none.
        comm: The ranks that take part. Default: the world.
        period: The length after which each axis wraps, or None where it does not.
        check_overlap: Compare the points that blocks share. Turn this off if the
            arrays are not filled yet; one rank is enough.
        spare_memory: The most bytes that this rank may spend on copies, with `balance`. Default:
            as many as the field takes on the rank that has most of it.

    Attributes:
        channel: The engine's private duplicate of `comm`.
        fields: The three components of each of this rank's blocks, and then of its halo blocks.
        mesh: The geometry, for compiled code. `tables` is its name in release 0.1.
        storage: Where the values of `fields` lie, for compiled code.
        balance_history: What `balance` remembers of earlier calls on this layout.
    """

    def __init__(
        self,
        blocks: Iterable[Block],
        *,
        comm: Intracomm | None = None,
        period: Sequence[float | None] | None = None,
        check_overlap: bool = True,
        spare_memory: float | None = None,
    ) -> None:
        self.comm = or_world(comm)
        private = private_comms(self.comm)
        self.channel = channel = private.comm
        node = private.node
        self.node_rank, self.node_size = node.rank, node.size
        with together(channel):
            interiors = _interiors(blocks)
            periods = checked_periods(period)
            self.spare_memory = checked_spare_memory(spare_memory)
            if channel.rank == 0:
                compile_all(announce=True)  # first, so that the others find it in the cache
        self.balance_history: dict[object, Any] = {}
        self._conversions = [each for block in interiors for each in block.conversions]
        spans = [block.spans for block in interiors]
        described = channel.allgather(
            (periods, bool(check_overlap), spans, bool(self._conversions))
        )
        all_periods, checks, all_spans, conversions = zip(*described, strict=True)
        self._has_conversions = any(conversions)
        with together(channel):
            compile_all()
            if any(theirs != periods for theirs in all_periods):
                raise InputError("period differs between ranks")
            block_map = BlockMap(list(all_spans), periods)
            self._blocks = [_three_components(block, block_map.axes) for block in interiors]
        if all(checks) and (block_map.block_count > 1 or any(periods)):
            check_shared_points(block_map, self._blocks, channel)
        self._block_map, self.axes = block_map, block_map.axes
        self._halo = HaloBlocks(find_halo(block_map, channel.rank), channel)
        self._has_halo = total(channel, len(self._halo.cells)) > 0
        extents = map(block_map.extent, block_map.numbers_on(channel.rank))
        cells = [extent.points.grown(0, -1) for extent in extents] + self._halo.cells
        own = np.array([(*box.low, *box.high, channel.rank) for box in cells], np.int64)
        boxes = np.vstack(channel.allgather(own.reshape(-1, RANK + 1)))
        self.fields = self._blocks + self._halo.fields
        self.device_address = next(iter(device_addresses(self._blocks)), None)
        with together(channel):
            self.mesh = self.tables = RectilinearGrid.of(self.axes, boxes, channel.rank)
            self.storage = self.storage_of(self.fields)

    @property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lowest and the highest corner of the domain's box."""
        low, high = np.transpose([axis.bounds for axis in self.axes])
        return low, high

    @property
    def item_size(self) -> int:
        """The bytes of the widest value in this rank's blocks."""
        return int(self.storage[: len(self._blocks), :, ITEM_SIZE].max(initial=4))

    def refresh(self) -> None:
        """Bring halo cells and converted blocks up to date, as `advect` does. Collective."""
        self._convert()
        if self._has_halo:
            self._halo.refill(self._blocks)

    refill_seams = refresh  # its name in release 0.1

    def storage_of(self, fields: Fields) -> Storage:
        """Describe arrays that are on the same blocks as `self.fields`."""
        return describe_storage(fields, self.mesh.held[:, LOW:HIGH])

    def _convert(self) -> None:
        if self._has_conversions:
            with together(self.channel):
                for conversion in self._conversions:
                    conversion.refresh()

    def copy(self) -> Self:
        """Return a domain that keeps the present values, in host memory. Collective."""
        self.refresh()
        frozen, size = copy.copy(self), sum(copy_size(part) for f in self.fields for part in f)
        check_all_fit(self.comm, size, "a copy of the field")
        with together(self.channel):
            parts = copied([part for field in self.fields for part in field])
            frozen.fields = [parts[first : first + 3] for first in range(0, len(parts), 3)]
            frozen.storage = self.storage_of(frozen.fields)
        frozen._blocks = frozen.fields[: len(self._blocks)]
        frozen._has_halo, frozen.device_address = False, None
        frozen._has_conversions, frozen._conversions = False, []
        return frozen

    def has_grid_of(self, other: "Domain") -> bool:
        """Whether the two lie on one grid, however each is cut."""
        return all(map(Axis.matches, self.axes, other.axes))

    def as_level(self, blocks: "Domain | Iterable[Block]") -> "Domain":
        """Return the domain of another time level of this one. Collective."""
        if not isinstance(blocks, Domain):
            period = [axis.period or None for axis in self.axes]
            blocks = Domain(blocks, comm=self.comm, period=period, spare_memory=self.spare_memory)
        if blocks.channel != self.channel:
            raise InputError("the two time levels were set up on different communicators")
        if not self.has_grid_of(blocks):
            raise InputError("the two time levels must have the same grid and periods")
        return blocks

    def fields_on(self, other: "Domain") -> Fields:
        """Return the present values on the blocks of another cut of the grid. Collective."""
        if np.array_equal(self.mesh.boxes, other.mesh.boxes):
            self.refresh()
            return self.fields
        boxes = map(Box.from_row, other.mesh.own_boxes.tolist())
        wanted = ((box, list(self._block_map.around(box.grown(0, 1)).values())) for box in boxes)
        copies = HaloBlocks(wanted, self.channel)
        self._convert()
        copies.refill(self._blocks)
        return copies.fields


def as_domain(blocks: Domain | Iterable[Block], comm: Intracomm | None = None) -> Domain:
    return blocks if isinstance(blocks, Domain) else Domain(blocks, comm=comm)


def _interiors(blocks: Iterable[Block]) -> list[Interior]:
    if isinstance(blocks, Block):
        blocks = [blocks]
    if isinstance(blocks, np.ndarray) or not isinstance(blocks, Iterable):
        raise InputError(f"blocks must be a list of Block, not {type(blocks).__name__}")
    interiors = []
    for number, block in enumerate(blocks):
        try:
            interiors.append(interior(block))
        except InputError as error:
            raise type(error)(f"block {number}: {error}") from error
    return interiors


def checked_periods(period: Any) -> list[float | None]:
    """Return a length, or None, for each of the three axes."""
    lengths = [None] * 3 if period is None else list(period) if np.iterable(period) else []
    usable = [p is None or (isinstance(p, Real) and 0 < float(p) < math.inf) for p in lengths]
    if len(lengths) not in (2, 3) or not all(usable):
        raise InputError(f"period must have a positive length or None for each axis, not {period}")
    return [None if p is None else float(p) for p in (*lengths, None)[:3]]


def checked_spare_memory(size: object) -> float | None:
    if size is None:
        return None
    if isinstance(size, bool) or not isinstance(size, Real) or not float(size) >= 0:
        raise InputError(f"spare_memory must be a number of bytes, 0 or more, not {size!r}")
    return float(size)


def _three_components(block: Interior, axes: Sequence[Axis]) -> list[NDArray[Any]]:
    """Stretch a 2-D field over the one cell of its flat axis, with no flow along it."""
    along = [index for index, axis in enumerate(axes) if not axis.flat]
    if len(block.components) < len(along):
        raise InputError("a 3-D field needs three velocity components, but a block has two")
    if len(along) == 3:
        return block.components
    # Two components are x and y, unless the field extends along z.
    places = along if len(block.components) == 2 and not axes[2].flat else range(3)
    given = dict(zip(places, block.components, strict=False))
    shape = [2 if axis.flat else span.points for axis, span in zip(axes, block.spans, strict=True)]
    return [broadcast(given[index] if index in along else _ZERO, shape) for index in range(3)]
