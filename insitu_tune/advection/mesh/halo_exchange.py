"""Fetch small boxes of velocities from whichever ranks hold them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import on_host
from insitu_tune.core.collective import together

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_TAG = 1


class Patch(NamedTuple):
    """A window of one rank's block."""

    rank: int
    block: int
    window: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(range(s.start, s.stop, s.step)) for s in self.window), 3)


class PatchFetcher:
    """A standing order for patches: one message each way between neighbours, a fetch."""

    def __init__(self, comm: Intracomm, wanted: Sequence[Patch]) -> None:
        """Tell the holders what this rank wants. Collective."""
        self._comm = comm
        self._count = len(wanted)
        self._wanted: dict[int, dict[int, Patch]] = defaultdict(dict)
        for place, patch in enumerate(wanted):
            self._wanted[patch.rank][place] = patch
        orders = [list(self._wanted.get(rank, {}).values()) for rank in range(comm.size)]
        self._owed = {rank: order for rank, order in enumerate(comm.alltoall(orders)) if order}

    def fetch(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[np.float64]]:
        """Return the patches' present values, given this rank's components. Collective."""
        comm = self._comm
        values = [np.empty(0)] * self._count
        outgoing, incoming = {}, {}
        with together(comm):
            owed = [patch for order in self._owed.values() for patch in order]
            parts = iter(on_host([part[p.window] for p in owed for part in blocks[p.block]]))
            for rank, order in self._owed.items():
                outgoing[rank], views = _buffer(order)
                for view in views:
                    for index in range(3):
                        view[..., index] = next(parts)
            for rank, patches in self._wanted.items():
                incoming[rank], views = _buffer(list(patches.values()))
                for place, view in zip(patches, views, strict=True):
                    values[place] = view
        requests = [comm.Irecv(buffer, rank, _TAG) for rank, buffer in incoming.items()]
        requests += [comm.Isend(buffer, rank, _TAG) for rank, buffer in outgoing.items()]
        for request in requests:
            request.Wait()
        return values


def _buffer(patches: Sequence[Patch]) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
    """Return one message's memory, and a view of it for each patch."""
    shapes = [patch.shape for patch in patches]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    buffer = np.empty(ends[-1])
    parts = np.split(buffer, ends[:-1])
    return buffer, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
