"""Halo cells, whose corners lie in several blocks, and the exchange that fills them."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.box_sets import (
    Boxes,
    Groups,
    Indices,
    common,
    grown,
    shapes,
    subtract,
)
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.advection.mesh.windows import (
    SHAPE,
    STEP,
    PackedBoxes,
    Windows,
    copy_windows,
    windows_of,
)
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.runs import offsets_of

_TAG = 1


class _Messages:
    """One message for each rank, of so many `windows` each, in one array."""

    def __init__(self, windows: Windows, counts: Indices) -> None:
        self.boxes = PackedBoxes(windows[:, SHAPE:STEP])
        edges = self.boxes.starts[offsets_of(counts)]
        self.parts = {r: slice(*edges[r : r + 2]) for r in np.flatnonzero(counts).tolist()}


class WindowFetcher:
    """Fetches the same windows again and again, with one message each way between neighbours.

    It holds no values, and serves any arrays that have the same points.
    """

    def __init__(self, comm: Intracomm, ranks: Indices, wanted: Windows, places: Windows) -> None:
        """Tell `ranks` what this rank wants of their blocks, to put in `places`. Collective."""
        self._comm, is_own = comm, ranks == comm.rank
        remote = np.flatnonzero(~is_own)
        remote = remote[np.argsort(ranks[remote], kind="stable")]
        counts = np.bincount(ranks[remote], minlength=comm.size)
        edges = pairwise(offsets_of(counts).tolist())
        orders = comm.alltoall([wanted[remote[a:b]] if b > a else () for a, b in edges])
        self._own_places, self._remote_places = places[is_own], places[remote]
        self._read = np.vstack([wanted[is_own], *filter(len, orders)])  # its own, then the others'
        owed = self._read[len(self._own_places) :]
        self._outgoing = _Messages(owed, np.array([*map(len, orders)]))
        self._incoming = _Messages(self._remote_places, counts)

    def fetch(self, fields: StoredFields, target: Storage) -> None:
        """Copy the windows' present values to `target`, given this rank's blocks. Collective."""
        comm, own = self._comm, len(self._own_places)
        outgoing, incoming = self._outgoing, self._incoming
        with together(comm):
            fields, windows = fields.readable(self._read)
            sent, sent_storage = outgoing.boxes.allocate()
            received, received_storage = incoming.boxes.allocate()
            copy_windows(fields.storage, windows[own:], sent_storage, outgoing.boxes.windows)
        requests = [comm.Irecv(received[part], r, _TAG) for r, part in incoming.parts.items()]
        requests += [comm.Isend(sent[part], r, _TAG) for r, part in outgoing.parts.items()]
        copy_windows(fields.storage, windows[:own], target, self._own_places)
        for request in requests:
            request.Wait()
        copy_windows(received_storage, incoming.boxes.windows, target, self._remote_places)


class HaloExchange:
    """A plan to fill boxes of cells on this rank from the blocks that hold their points.

    Attributes:
        windows: The whole of each box.
    """

    def __init__(self, block_map: BlockMap, cells: Boxes, comm: Intracomm) -> None:
        """Collective."""
        with together(comm):
            points = grown(cells, 0, 1)
            self._boxes = PackedBoxes(shapes(points), points[:, :3])
            self.windows = self._boxes.windows
            numbers, held = _around(block_map, points)
            parts = subtract(points, held, np.arange(len(points)), inside=True)
            sources = numbers[parts.holes]
            wanted = block_map.windows(sources, parts.boxes)
            places = windows_of(parts.origins, parts.boxes)
        self.fetch = WindowFetcher(comm, block_map.ranks[sources], wanted, places).fetch

    def allocate(self) -> tuple[NDArray[np.float64], Storage]:
        """Return memory for the boxes, and its storage. Points that no block holds stay NaN."""
        values, storage = self._boxes.allocate()
        values.fill(np.nan)
        return values, storage


def find_halo(block_map: BlockMap, rank: int) -> Boxes:
    """Return the cells that only several blocks complete, and whose lowest corner `rank` has."""
    own = block_map.points[block_map.numbers_on(rank)]
    _, held = _around(block_map, grown(own, 0, 1))
    # The cells that start at a block's points have the same indices as the points.
    grid = np.array([[0, 0, 0, *(axis.cells for axis in block_map.axes)]])
    inner = Groups(grown(own, 0, -1), np.arange(len(own) + 1))
    shell = subtract(common(own, grid), inner, np.arange(len(own)))
    cells = subtract(shell.boxes, held._replace(boxes=grown(held.boxes, 0, -1)), shell.origins)
    count = len(cells.boxes)
    missing = subtract(grown(cells.boxes, 0, 1), held, shell.origins[cells.origins]).grouped(count)
    spoilt = missing._replace(boxes=grown(missing.boxes, 1, 0))
    return subtract(cells.boxes, spoilt, np.arange(count)).boxes


def _around(block_map: BlockMap, points: Boxes) -> tuple[Indices, Groups]:
    """Return the numbers and the points of the blocks and images that meet each box."""
    rows, numbers = block_map.around(points)
    starts = np.searchsorted(rows, np.arange(len(points) + 1))
    return numbers, Groups(block_map.points.take(numbers, axis=0), starts)
