"""The blocks of all ranks, joined into one field."""

import copy
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import compile_all
from insitu_tune.advection.mesh import regrid
from insitu_tune.advection.mesh.block_table import BlockTable
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.coordinates import CYLINDRICAL, NAMES, Chart, checked_coordinates
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.layout import Layout, Values
from insitu_tune.advection.mesh.layout_choice import layout_of
from insitu_tune.advection.mesh.refined_layout import RefinedLayout, RefinedValues
from insitu_tune.advection.mesh.scalars import scalar_blocks, scalar_names
from insitu_tune.advection.mesh.storage import Fields, Storage, describe_storage
from insitu_tune.core.collective import Intracomm, differ, extremes, or_world, together, total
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
        coordinates: "cartesian"; "cylindrical", with the axes R, φ in radians and Z; or
            "geographic", with longitude and latitude in degrees and z in metres. The velocity has
            its physical components. An angle that goes all round needs no `period`.

    Attributes:
        kind: "rectilinear", "refined" (AMR), or "cells" (curvilinear or unstructured).
        scalars: A domain for each scalar, by name. See `add_scalar`.
        watched: The scalars that a call's thresholds read, on the blocks of `fields`.
        chart: The coordinates, for compiled code.
        axes: Of the grid, or its coarsest level. For "cells", of an even lattice over the bounds.
        channel: The engine's private duplicate of `comm`.
        fields: The three components of each of this rank's blocks, and then of its halo blocks.
        layout: What does not depend on the arrays. See `on_layout`.
        values: This rank's velocities on that layout.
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
        coordinates: str = "cartesian",
    ) -> None:
        comm = or_world(comm)
        channel = private_comms(comm).comm
        with together(channel):
            given = [blocks] if isinstance(blocks, AnyBlock) else blocks
            given = list(given) if isinstance(given, Iterator) else given
            table = BlockTable.of(given)
            if table.error:  # raised itself, it would form a cycle that keeps the arrays alive
                raise copy.copy(table.error)
            listed = list(given) if isinstance(given, Iterable) else []
            periods, names = checked_periods(period), scalar_names(listed)
            coordinates = checked_coordinates(coordinates)
            spare_memory, is_unchecked = checked_spare_memory(spare_memory), not check_overlap
            if channel.rank == 0:
                compile_all(announce=True)  # first, so that the others find it in the cache
        unchecked, with_scalars, system = extremes(
            channel, 1 if is_unchecked else None, len(names) or None, NAMES.index(coordinates)
        )
        if differ(system):
            raise InputError("coordinates differ between ranks")
        layout = layout_of(table, periods, channel)
        chart = Chart.of(coordinates, layout.axes, is_grid := layout.kind != "cells")
        if turn := chart.closing_period(layout.axes, is_grid):
            periods = [turn if axis == chart.angle else each for axis, each in enumerate(periods)]
            layout = layout_of(table, periods, channel)
        is_polar_plane = layout.axes[2].flat and not layout.axes[1].flat
        if chart.system == CYLINDRICAL and is_polar_plane and not periods[1]:
            raise InputError(
                "the field is a plane whose second axis, φ, does not go all round; give a plane "
                "of R and Z one point along φ, as in velocity[:, None], and a sector its period"
            )
        with together(channel):
            self._take(layout, table, comm, spare_memory, coordinates)
        if not unchecked:
            self.values.check_overlap()
        for name in sorted(set().union(*channel.allgather(names))) if with_scalars else ():
            with _naming_scalar(name), together(channel):
                own = scalar_blocks(listed, name)
            self.add_scalar(name, own)

    @classmethod
    def on_layout(
        cls,
        layout: Layout,
        blocks: BlockTable,
        comm: Intracomm,
        spare_memory: float | None,
        coordinates: str = "cartesian",
    ) -> Self:
        """Make a domain with an earlier one's layout and `comm`, and with no communication.

        Before it is used, the ranks must agree that the layout `fits` the blocks of every one.
        """
        domain = cls.__new__(cls)
        domain._take(layout, blocks, comm, checked_spare_memory(spare_memory), coordinates)
        return domain

    def _take(
        self,
        layout: Layout,
        blocks: BlockTable,
        comm: Intracomm,
        spare_memory: float | None,
        coordinates: str,
    ) -> None:
        private = private_comms(comm)
        self.comm, self.channel, self.spare_memory = comm, private.comm, spare_memory
        self.node_rank, self.node_size = private.node.rank, private.node.size
        self.coordinates, blocks.swirls = coordinates, coordinates == "cylindrical"
        self.chart = Chart.of(coordinates, layout.axes, layout.kind != "cells")
        self.scalars: dict[str, Domain] = {}
        self.watched: Sequence[StoredFields] = ()
        self._hold(layout, layout.bind(blocks))

    def _hold(self, layout: Layout, values: Values) -> None:
        self.layout, self.kind, self.axes = layout, layout.kind, layout.axes
        self.mesh = self.tables = layout.mesh
        self.values, self.fields, self.storage = values, values.fields, values.fields.storage
        self.device_address = next(iter(self.fields.device_addresses), None)

    def with_values(self, layout: Layout, values: Values) -> Self:
        """Return a domain on the same ranks, with the same scalars, that has these values."""
        other = copy.copy(self)
        other._hold(layout, values)
        return other

    @property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The lowest and the highest corner of the domain's box."""
        low, high = np.transpose([axis.bounds for axis in self.axes])
        return low, high

    @property
    def long_axis(self) -> int:
        """An axis that is not flat. A scalar is read as the component along it."""
        return next(number for number, axis in enumerate(self.axes) if not axis.flat)

    def add_scalar(
        self, name: str, blocks: Iterable[AnyBlock] | BlockTable, earlier: Layout | None = None
    ) -> None:
        """Add a scalar from blocks whose velocity is `(values, values, values)`. Collective.

        Such a scalar may lie on other points than the velocity, such as the cells' centres. It then
        gets a layout of its own, or the `earlier` layout if that fits.
        """
        with _naming_scalar(name):
            with together(self.channel):
                table = BlockTable.of(blocks)
            for layout in filter(None, [self.layout, earlier]):
                if not total(self.channel, not layout.fits(table)):
                    with together(self.channel):
                        scalar = Domain.on_layout(layout, table, self.comm, None)
                    break
            else:
                periods = self.layout.periods
                scalar = Domain(table, comm=self.comm, period=periods, check_overlap=False)
        self.scalars = self.scalars | {name: scalar}

    def keeping(self, names: Iterable[str]) -> Self:
        """Return the same field, with no scalars but these."""
        kept = copy.copy(self)
        kept.scalars = {name: self.scalars[name] for name in names if name in self.scalars}
        return kept

    @property
    def item_size(self) -> int:
        """The bytes of the widest value in this rank's blocks."""
        return self.values.item_size

    def refresh(self) -> None:
        """Bring halo cells and converted blocks up to date, as `advect` does. Collective."""
        self.values.refresh()

    refill_seams = refresh  # its name in release 0.1

    def storage_of(self, fields: Fields) -> Storage:
        """Describe arrays that are on the same blocks as `self.fields`."""
        if isinstance(fields, StoredFields):
            return fields.storage
        return describe_storage(fields, self.fields.corners)

    def copy(self) -> Self:
        """Return a domain that keeps the present values, in host memory. Collective."""
        self.refresh()
        check_all_fit(self.comm, self.values.copy_size(), "a copy of the field")
        with together(self.channel):
            frozen = self.with_values(self.layout, self.values.copy())
        frozen.scalars = {name: scalar.copy() for name, scalar in self.scalars.items()}
        return frozen

    def coarsest(self) -> Self:
        """Return the domain of a refined mesh's coarsest level, or else this one."""
        if not (isinstance(self.layout, RefinedLayout) and isinstance(self.values, RefinedValues)):
            return self
        return self.with_values(self.layout.grids[0], self.values.of_levels[0])

    def has_grid_of(self, other: "Domain") -> bool:
        """Whether the two lie on one grid, however each is cut or refined; or on the same cells."""
        return self.layout.matches(other.layout)

    def has_moved_from(self, other: "Domain") -> bool:
        """Whether the two have the same cells, on other points."""
        return self.layout.has_moved_from(other.layout)

    def as_level(self, blocks: "Domain | Iterable[AnyBlock]") -> "Domain":
        """Return the domain of another time level of this one. Collective."""
        if not isinstance(blocks, Domain):
            alike: Any = {"spare_memory": self.spare_memory, "coordinates": self.coordinates}
            blocks = Domain(blocks, comm=self.comm, period=self.layout.periods, **alike)
        if blocks.coordinates != self.coordinates:
            raise InputError(f"one time level is {self.coordinates}, and one {blocks.coordinates}")
        if blocks.channel != self.channel:
            raise InputError("the two time levels were set up on different communicators")
        if self.has_moved_from(blocks):
            raise InputError(
                "the mesh's points have moved between the two time levels; "
                "pathlines on a moving mesh are not supported"
            )
        if not self.has_grid_of(blocks):
            same = "mesh" if self.kind == "cells" else "grid"
            raise InputError(f"the two time levels must have the same {same} and periods")
        return blocks

    def fields_on(self, other: "Domain") -> StoredFields:
        """Return the present values on the blocks of another time level. Collective."""
        self.refresh()
        return regrid.fields_on(self.layout, self.values, other.layout)


@contextmanager
def _naming_scalar(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cause = re.sub("velocit(y|ies)(?!'s)", "values", str(error))
        raise type(error)(f"the scalar {name!r}: {cause}") from None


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
