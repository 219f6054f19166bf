"""Give other ranks copies of some cells, once; and their values, in every call."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.cells.geometry import Cells, Flags, Floats, Numbers
from insitu_tune.core.collective import Intracomm, together

_TAG = 4


class Labelled(NamedTuple):
    """Cells, with the block of each; and which of their points have no value of their own."""

    cells: Cells
    blocks: Numbers
    ghost_points: Flags

    @classmethod
    def joined(cls, parts: Sequence["Labelled"]) -> "Labelled":
        if len(parts) == 1:
            return parts[0]
        cells, blocks, ghost_points = zip(*parts, strict=True)
        return cls(Cells.joined(cells), np.concatenate(blocks), np.concatenate(ghost_points))

    def only(self, chosen: Flags) -> "Labelled":
        return Labelled(self.cells.only(chosen), self.blocks[chosen], self.ghost_points)


class ValueExchange:
    """Fills the rows that copies have in an array of values. It holds none itself.

    Attributes:
        size: The rows that this rank receives.
    """

    def __init__(
        self, comm: Intracomm, sent: Mapping[int, NDArray[Any]], counts: Mapping[int, int]
    ) -> None:
        self._comm, self._sent, self._counts = comm, sent, counts
        self.size = sum(counts.values())

    def fill(self, values: Floats) -> None:
        """Send this rank's rows, and receive into the last `size`, in rank order. Collective."""
        comm, first, requests = self._comm, len(values) - self.size, []
        with together(comm):
            outgoing = {rank: values.take(rows, axis=0) for rank, rows in self._sent.items()}
        for rank, count in self._counts.items():
            requests.append(comm.Irecv(values[first : first + count], rank, _TAG))
            first += count
        requests += [comm.Isend(rows, rank, _TAG) for rank, rows in outgoing.items()]
        for request in requests:
            request.Wait()


def send_copies(
    comm: Intracomm,
    own: Labelled,
    chosen: Mapping[int, NDArray[np.intp]],
    sources: NDArray[Any] | None = None,
) -> tuple[dict[int, Labelled], ValueExchange]:
    """Send each rank the cells that are `chosen` for it. Return those that arrive. Collective.

    Args:
        sources: For values on cells, the row of each cell's.
    """
    parcels: list[Labelled | None] = [None] * comm.size
    sent = {}
    with together(comm):
        for rank, rows in chosen.items():
            if len(rows):
                is_chosen = np.zeros(own.cells.size, bool)
                is_chosen[rows] = True
                cells, points = own.cells.only(is_chosen).compacted()
                parcels[rank] = Labelled(cells, own.blocks[rows], own.ghost_points[points])
                sent[rank] = points if sources is None else sources[rows]
    arrived = {rank: part for rank, part in enumerate(comm.alltoall(parcels)) if part}
    counts = {
        rank: len(part.cells.points) if sources is None else part.cells.size
        for rank, part in arrived.items()
    }
    return arrived, ValueExchange(comm, sent, counts)
