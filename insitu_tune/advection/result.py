"""What an advection call returns."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import FINISHED, STATUS_NAMES, Records
from insitu_tune.core.collective import together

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
        return np.array(STATUS_NAMES)[self.status_codes]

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


class Result:
    """The outcome of `advect` on one rank.

    Attributes:
        local: The particles that ended on this rank, in no set order.
        local_counters: This rank's counters.
        counters: The sums over all ranks.
    """

    def __init__(self, local: Particles, local_counters: Counters, comm: Intracomm) -> None:
        self.local = local
        self.local_counters = local_counters
        self._comm = comm
        sums = np.empty(4)
        comm.Allreduce(np.array(astuple(local_counters), np.float64), sums)
        self.counters = Counters(int(sums[0]), int(sums[1]), int(sums[2]), float(sums[3]))

    def gather(self) -> Particles | None:
        """Return all particles on rank 0, sorted by id, and None elsewhere. Collective."""
        from mpi4py import MPI

        comm, local = self._comm, self.local
        counts = comm.gather(len(local)) or []
        mine: list[Any] = [local.ids, local.positions, local.steps, local.status_codes]
        with together(comm):
            columns: list[Any] = [np.empty((sum(counts), *c.shape[1:]), c.dtype) for c in mine]
        for part, column in zip(mine, columns, strict=True):
            # Counting in particles, not bytes, keeps 2 billion of them within MPI's limit.
            row = MPI.BYTE.Create_contiguous(part.itemsize * (3 if part.ndim == 2 else 1)).Commit()
            comm.Gatherv([part, len(local), row], [column, counts, row] if counts else None)
            row.Free()
        with together(comm):
            order = np.argsort(columns[0], kind="stable")
            for index, column in enumerate(columns):
                columns[index] = column[order]
        return Particles(*columns) if comm.rank == 0 else None
