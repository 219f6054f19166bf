"""The blocks of all ranks, joined into one field."""

import copy
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh.axes import Axis
from insitu_tune.advection.mesh.block import Block
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.halo import HaloExchange
from insitu_tune.advection.mesh.layout import Layout
from insitu_tune.advection.mesh.overlap import check_overlap as check_shared_points
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW
from insitu_tune.advection.mesh.storage import (
    ITEM_SIZE,
    Fields,
    Storage,
    describe_storage,
    to_storage,
)
from insitu_tune.core.collective import Intracomm, or_world, together, total
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit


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
        layout: What does not depend on the arrays. See `on_layout`.
        mesh: The geometry, for compiled code. `tables` is its name in release 0.1.
        storage: Where the values of `fields` lie, for compiled code.
    """

    def __init__(
        self,
        blocks: Iterable[Block] | BlockTable,
        *,
        comm: Intracomm | None = None,
        period: Sequence[float | None] | None = None,
        check_overlap: bool = True,
        spare_memory: float | None = None,
    ) -> None:
        comm = or_world(comm)
        channel = private_comms(comm).comm
        with together(channel):
            table = BlockTable.of(blocks)
            if table.error:
                raise table.error
            periods = checked_periods(period)
            spare_memory, is_unchecked = checked_spare_memory(spare_memory), not check_overlap
            if channel.rank == 0:
                compile_all(announce=True)  # first, so that the others find it in the cache
        layout = Layout(table, periods, channel)
        with together(channel):
            self._take(layout, table, comm, spare_memory)
        if layout.has_neighbours and not total(channel, is_unchecked):
            check_shared_points(layout.block_map, self.fields, channel)

    @classmethod
    def on_layout(
        cls, layout: Layout, blocks: BlockTable, comm: Intracomm, spare_memory: float | None
    ) -> Self:
        """Make a domain with an earlier one's layout and `comm`, and with no communication.

        Before it is used, the ranks must agree that the layout `fits` the blocks of every one.
        """
        domain = cls.__new__(cls)
        domain._take(layout, blocks, comm, checked_spare_memory(spare_memory))
        return domain

    def _take(
        self, layout: Layout, blocks: BlockTable, comm: Intracomm, spare_memory: float | None
    ) -> None:
        private = private_comms(comm)
        self.comm, self.channel, self.spare_memory = comm, private.comm, spare_memory
        self.node_rank, self.node_size = private.node.rank, private.node.size
        self.layout, self.axes = layout, layout.block_map.axes
        self.mesh = self.tables = layout.mesh
        self._conversions = blocks.conversions if layout.has_conversions else None
        self._halo, self._first_halo = layout.halo, len(blocks)
        rows, on_gpu = blocks.components(self.axes)
        storage, halo_values = to_storage(rows, self.mesh.own_boxes[: len(rows), LOW:HIGH]), None
        if layout.halo:
            halo_values, halo_storage = layout.halo.allocate()
            storage = np.concatenate([storage, halo_storage])
        self._hold(StoredFields(storage, layout.windows, (blocks, halo_values), on_gpu))

    def _hold(self, fields: StoredFields) -> None:
        self.fields, self.storage = fields, fields.storage
        self.device_address = next(iter(fields.device_addresses), None)

    @property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lowest and the highest corner of the domain's box."""
        low, high = np.transpose([axis.bounds for axis in self.axes])
        return low, high

    @property
    def item_size(self) -> int:
        """The bytes of the widest value in this rank's blocks."""
        return int(self.storage[: self._first_halo, :, ITEM_SIZE].max(initial=4))

    def refresh(self) -> None:
        """Bring halo cells and converted blocks up to date, as `advect` does. Collective."""
        self._convert()
        if self._halo:
            self._halo.fetch(self.fields, self.storage[self._first_halo :])

    refill_seams = refresh  # its name in release 0.1

    def storage_of(self, fields: Fields) -> Storage:
        """Describe arrays that are on the same blocks as `self.fields`."""
        if isinstance(fields, StoredFields):
            return fields.storage
        return describe_storage(fields, self.mesh.held[:, LOW:HIGH])

    def _convert(self) -> None:
        if self._conversions is not None:
            with together(self.channel):
                for conversion in self._conversions:
                    conversion.refresh()

    def copy(self) -> Self:
        """Return a domain that keeps the present values, in host memory. Collective."""
        self.refresh()
        frozen = copy.copy(self)
        check_all_fit(self.comm, self.fields.copy_size(), "a copy of the field")
        with together(self.channel):
            frozen._hold(self.fields.copy())
        frozen._halo = frozen._conversions = None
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

    def fields_on(self, other: "Domain") -> StoredFields:
        """Return the present values on the blocks of another cut of the grid. Collective."""
        if self.layout is other.layout or np.array_equal(self.mesh.boxes, other.mesh.boxes):
            self.refresh()
            return self.fields
        exchange = HaloExchange(self.layout.block_map, other.mesh.own_boxes, self.channel)
        with together(self.channel):
            values, storage = exchange.allocate()
        self._convert()
        exchange.fetch(self.fields, storage)
        return StoredFields(storage, exchange.windows, values)


def as_domain(blocks: Domain | Iterable[Block], comm: Intracomm | None = None) -> Domain:
    return blocks if isinstance(blocks, Domain) else Domain(blocks, comm=comm)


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
