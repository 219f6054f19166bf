"""The halo exchange: fetch windows of velocities from whichever ranks hold them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import on_host
from insitu_tune.core.collective import Intracomm, together

_TAG = 1


class BlockWindow(NamedTuple):
    """A window of one rank's block."""

    rank: int
    block: int
    slices: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(range(s.start, s.stop, s.step)) for s in self.slices), 3)


class WindowFetcher:
    """Fetches the same windows again and again, with one message each way between neighbours."""

    def __init__(self, comm: Intracomm, wanted: Sequence[BlockWindow]) -> None:
        """Tell the holders what this rank wants. Collective."""
        self._comm = comm
        self._count = len(wanted)
        self._wanted: dict[int, dict[int, BlockWindow]] = defaultdict(dict)
        for place, window in enumerate(wanted):
            self._wanted[window.rank][place] = window
        orders = [list(self._wanted.get(rank, {}).values()) for rank in range(comm.size)]
        self._owed = {rank: order for rank, order in enumerate(comm.alltoall(orders)) if order}

    def fetch(self, blocks: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[np.float64]]:
        """Return the windows' present values, given this rank's components. Collective."""
        comm = self._comm
        values = [np.empty(0)] * self._count
        outgoing, incoming = {}, {}
        with together(comm):
            owed = [window for order in self._owed.values() for window in order]
            parts = iter(on_host([part[p.slices] for p in owed for part in blocks[p.block]]))
            for rank, order in self._owed.items():
                outgoing[rank], views = _buffer(order)
                for view in views:
                    for index in range(3):
                        view[..., index] = next(parts)
            for rank, windows in self._wanted.items():
                incoming[rank], views = _buffer(list(windows.values()))
                for place, view in zip(windows, views, strict=True):
                    values[place] = view
        requests = [comm.Irecv(buffer, rank, _TAG) for rank, buffer in incoming.items()]
        requests += [comm.Isend(buffer, rank, _TAG) for rank, buffer in outgoing.items()]
        for request in requests:
            request.Wait()
        return values


def _buffer(
    windows: Sequence[BlockWindow],
) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
    """Return one message's memory, and a view of it for each window."""
    shapes = [window.shape for window in windows]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    buffer = np.empty(ends[-1])
    parts = np.split(buffer, ends[:-1])
    return buffer, [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
