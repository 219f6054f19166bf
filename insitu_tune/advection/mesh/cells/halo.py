"""Fetch the other ranks' cells that are near this rank's own."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.cells.copies import Labelled, ValueExchange, send_copies
from insitu_tune.advection.mesh.cells.extent import Extent
from insitu_tune.advection.mesh.cells.geometry import Cells, Floats
from insitu_tune.advection.mesh.cells.mesh import REACH, Outline
from insitu_tune.advection.mesh.cells.tree import Tree
from insitu_tune.advection.mesh.rectilinear import END, PERIOD, START
from insitu_tune.core.collective import Intracomm, together

_OUTLINE_BOXES = 64  # of a rank


class Halo(NamedTuple):
    """A rank's cells, followed by its halo's.

    Attributes:
        tree: Of the rank's own cells.
        counts: The cells in each box of `outline`.
    """

    held: Labelled
    exchange: ValueExchange
    tree: Tree
    outline: Outline
    counts: NDArray[np.int64]


def reach_of(cells: Cells, frame: Floats, slack: float) -> Floats:
    """Return the box round each cell in which a rank that samples it holds all others.

    A box that passes a periodic side is followed by its image.
    """
    boxes = cells.boxes(REACH)
    boxes += np.repeat([-4 * slack, 4 * slack], 3)
    for axis in np.flatnonzero(frame[PERIOD]):
        shift = np.tile(np.eye(3)[axis], 2) * frame[PERIOD, axis]
        below, above = boxes[:, axis] < frame[START, axis], boxes[:, axis + 3] > frame[END, axis]
        boxes = np.vstack([boxes, boxes[below] + shift, boxes[above] - shift])
    return boxes


def fetch_halo(
    comm: Intracomm, own: Labelled, sources: NDArray[Any] | None, extent: Extent
) -> Halo:
    """Fetch the halo, by sending `reach_of` the own cells to the ranks it meets. Collective."""
    with together(comm):
        tree = Tree.of(own.cells)
    boxes, counts = zip(*comm.allgather(tree.outline(_OUTLINE_BOXES)), strict=True)
    wanted: list[Floats | None] = [None] * comm.size
    with together(comm):
        ranks = np.repeat(np.arange(comm.size, dtype=np.int32), list(map(len, boxes)))
        all_boxes = Cells.of_boxes(np.vstack(boxes))
        outline = Outline(all_boxes, Tree.of(all_boxes, 2), ranks)
        if comm.size > 1 and own.cells.size:
            reach = reach_of(own.cells, extent.frame(), extent.slack)
            whole = np.append(reach[:, :3].min(axis=0), reach[:, 3:].max(axis=0))
            near = ranks[outline.tree.meeting(all_boxes, whole[None])[0]]
            for rank in set(near.tolist()) - {comm.rank}:
                theirs = Cells.of_boxes(boxes[rank])
                wanted[rank] = reach[Tree.of(theirs, 2).meeting(theirs, reach)[1]]
    asked = comm.alltoall(wanted)
    with together(comm):
        chosen = {
            rank: np.flatnonzero(tree.meeting(own.cells, theirs)[0])
            for rank, theirs in enumerate(asked)
            if theirs is not None
        }
    arrived, exchange = send_copies(comm, own, chosen, sources)
    with together(comm):
        held = Labelled.joined([own, *arrived.values()])
    return Halo(held, exchange, tree, outline, np.concatenate(counts))
