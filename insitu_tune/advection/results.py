"""What an advection call returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.parallel.delivery import PARCEL, gather_columns
from insitu_tune.advection.paths import Paths, offsets_of
from insitu_tune.advection.records import FINISHED, Records, status_names
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import together, total
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@dataclass(frozen=True, eq=False)
class Particles:
    """Particles at the end of their paths.

    Attributes:
        ids: The ids of their seeds.
        positions: `(n, 3)`; unwrapped on periodic axes.
        steps: The whole steps that each took.
        status_codes: `status` as one byte each, in the order of its list there.
    """

    ids: NDArray[np.int64]
    positions: NDArray[np.float64]
    steps: NDArray[np.int64]
    status_codes: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def status(self) -> NDArray[np.str_]:
        """Why each ended: "done", "left_domain", "stalled", "invalid" or "outside"."""
        return status_names(self.status_codes)

    def take(self, which: NDArray[Any]) -> Self:
        """Return those that a mask or a list of rows picks."""
        return type(self)(*(column[which] for column in self._columns()))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def pages(self) -> Iterator[Records]:
        """Undo `collect`."""
        for first in range(0, len(self), PARCEL):
            page = np.empty(min(PARCEL, len(self) - first), FINISHED)
            for name, column in zip(FINISHED.names or (), self._columns(), strict=True):
                page[name] = column[first : first + PARCEL]
            yield page

    def _columns(self) -> list[NDArray[Any]]:
        return [self.ids, self.positions, self.steps, self.status_codes]

    @classmethod
    def collect(cls, pages: list[Records]) -> Self:
        """Build from pages of finished records, emptying the list as it goes."""
        end = sum(map(len, pages))
        columns = {name: np.empty(end, FINISHED[name]) for name in FINISHED.names or ()}
        while pages:
            page = pages.pop()
            for name, column in columns.items():
                column[end - len(page) : end] = page[name]
            end -= len(page)
        return cls(*columns.values())


@dataclass
class Counters:
    """What a call cost.

    Attributes:
        steps: RK4 steps taken.
        launches: Kernel launches.
        messages: Messages of particles sent.
        comm_seconds: Time spent sending, receiving and waiting for other ranks.
    """

    steps: int = 0
    launches: int = 0
    messages: int = 0
    comm_seconds: float = 0.0

    def __add__(self, other: Counters) -> Counters:
        return Counters(
            **{name: value + getattr(other, name) for name, value in vars(self).items()}
        )


class Result:
    """The outcome of `advect` on one rank.

    Attributes:
        local: The particles that ended on this rank, in no set order.
        local_counters: This rank's counters.
        counters: The sums over all ranks.
        paths: If they were recorded, those whose id, modulo the ranks, is this rank.
        backward: After a call in both directions, the backward half; `local` is the forward one.
        start_time: When the particles set out: 0, unless `Tracers` were told.
        duration: The time that a particle travelled if it took all its steps; negative if backward.
        frozen: Whether that was in one field, and not through time levels.
        channel: The engine's communicator.
    """

    def __init__(
        self,
        local: Particles,
        local_counters: Counters,
        comm: Intracomm,
        *,
        start_time: float = 0.0,
        duration: float = 0.0,
        frozen: bool = True,
    ) -> None:
        self.local = local
        self.local_counters = local_counters
        self.channel = comm
        sums = np.empty(4)
        comm.Allreduce(np.array([*vars(local_counters).values()], np.float64), sums)
        self.counters = Counters(int(sums[0]), int(sums[1]), int(sums[2]), float(sums[3]))
        self.paths: Paths | None = None
        self.backward: Result | None = None
        self.start_time, self.duration, self.frozen = start_time, duration, frozen

    def gather(self) -> Particles | None:
        """Return all particles on rank 0, sorted by id, and None elsewhere. Collective."""
        columns = gather_columns(self.channel, self.local._columns(), "particles")
        with together(self.channel):
            order = np.argsort(columns[0], kind="stable")
            for index, column in enumerate(columns):
                columns[index] = column[order]
        return Particles(*columns) if self.channel.rank == 0 else None

    def gather_paths(self, most: int | None = None) -> Paths | None:
        """Return the paths on rank 0, and None elsewhere. Collective.

        Args:
            most: Of more paths than about this many, gather only an even sample.
        """
        comm, paths = self.channel, self.paths
        if paths is None:
            raise InputError("no paths were recorded; give advect record_every=")
        in_all = total(comm, len(paths))
        with together(comm):
            if most is not None and in_all > as_count(most, "most", 1):
                count = -(-len(paths) * most // in_all)
                paths = paths.take(np.arange(count) * len(paths) // max(count, 1))
        columns: list[Any] = [paths.ids, paths.sizes, paths.status_codes]
        columns.append(paths.backward_status_codes)
        ids, sizes, *status = gather_columns(comm, [c for c in columns if c is not None], "paths")
        positions, times = gather_columns(comm, [paths.positions, paths.times], "points of paths")
        with together(comm):
            paths = Paths(ids, offsets_of(sizes), positions, times, *status)
            paths = paths.take(np.argsort(ids)) if comm.size > 1 else paths
        return paths if comm.rank == 0 else None
