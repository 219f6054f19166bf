"""The blocks of all ranks, joined into one field."""

import copy
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh import regrid
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.layout_choice import layout_of
from insitu_tune.advection.mesh.refined_layout import RefinedLayout, RefinedValues
from insitu_tune.advection.mesh.storage import Fields, Storage, describe_storage
from insitu_tune.core.collective import Intracomm, or_world, together, total
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit


class Domain:
    """The field that all ranks' blocks form.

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
        kind: "rectilinear", "refined" (AMR), or "cells" (curvilinear or unstructured).
        axes: Of the grid, or its coarsest level. For "cells", of an even lattice over the bounds.
        channel: The engine's private duplicate of `comm`.
        fields: The three components of each of this rank's blocks, and then of its halo blocks.
        layout: What does not depend on the arrays. See `on_layout`.
        mesh: The geometry, for compiled code. `tables` is its name in release 0.1.
        storage: Where the values of `fields` lie, for compiled code.
    """

    def __init__(
        self,
        blocks: Iterable[AnyBlock] | BlockTable,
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
            if table.error:  # raised itself, it would form a cycle that keeps the arrays alive
                raise copy.copy(table.error)
            periods = checked_periods(period)
            spare_memory, is_unchecked = checked_spare_memory(spare_memory), not check_overlap
            if channel.rank == 0:
                compile_all(announce=True)  # first, so that the others find it in the cache
        layout = layout_of(table, periods, channel)
        with together(channel):
            self._take(layout, table, comm, spare_memory)
        if not total(channel, is_unchecked):
            self._values.check_overlap()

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
        self._hold(layout, layout.bind(blocks))

    def _hold(self, layout: Layout, values: Values) -> None:
        self.layout, self.kind, self.axes = layout, layout.kind, layout.axes
        self.mesh = self.tables = layout.mesh
        self._values, self.fields, self.storage = values, values.fields, values.fields.storage
        self.device_address = next(iter(self.fields.device_addresses), None)

    @property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lowest and the highest corner of the domain's box."""
        low, high = np.transpose([axis.bounds for axis in self.axes])
        return low, high

    @property
    def item_size(self) -> int:
        """The bytes of the widest value in this rank's blocks."""
        return self._values.item_size

    def refresh(self) -> None:
        """Bring halo cells and converted blocks up to date, as `advect` does. Collective."""
        self._values.refresh()

    refill_seams = refresh  # its name in release 0.1

    def storage_of(self, fields: Fields) -> Storage:
        """Describe arrays that are on the same blocks as `self.fields`."""
        if isinstance(fields, StoredFields):
            return fields.storage
        return describe_storage(fields, self.fields.corners)

    def copy(self) -> Self:
        """Return a domain that keeps the present values, in host memory. Collective."""
        self.refresh()
        frozen = copy.copy(self)
        check_all_fit(self.comm, self._values.copy_size(), "a copy of the field")
        with together(self.channel):
            frozen._hold(self.layout, self._values.copy())
        return frozen

    def coarsest(self) -> Self:
        """Return the domain of a refined mesh's coarsest level, or else this one."""
        if not (isinstance(self.layout, RefinedLayout) and isinstance(self._values, RefinedValues)):
            return self
        coarse = copy.copy(self)
        coarse._hold(self.layout.grids[0], self._values.of_levels[0])
        return coarse

    def has_grid_of(self, other: "Domain") -> bool:
        """Whether the two lie on one grid, however each is cut or refined; or on the same cells."""
        return self.layout.matches(other.layout)

    def has_moved_from(self, other: "Domain") -> bool:
        """Whether the two have the same cells, on other points."""
        return self.layout.has_moved_from(other.layout)

    def as_level(self, blocks: "Domain | Iterable[AnyBlock]") -> "Domain":
        """Return the domain of another time level of this one. Collective."""
        if not isinstance(blocks, Domain):
            period = self.layout.periods
            blocks = Domain(blocks, comm=self.comm, period=period, spare_memory=self.spare_memory)
        if blocks.channel != self.channel:
            raise InputError("the two time levels were set up on different communicators")
        if self.has_moved_from(blocks):
            raise InputError(
                "the mesh's points have moved between the two time levels; "
                "pathlines on a moving mesh are not supported"
            )
        if not self.has_grid_of(blocks):
            same = "mesh, cut in the same way," if self.kind == "cells" else "grid"
            raise InputError(f"the two time levels must have the same {same} and periods")
        return blocks

    def fields_on(self, other: "Domain") -> StoredFields:
        """Return the present values on the blocks of another time level. Collective."""
        self.refresh()
        return regrid.fields_on(self.layout, self._values, other.layout)


def as_domain(blocks: Domain | Iterable[AnyBlock], comm: Intracomm | None = None) -> Domain:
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
