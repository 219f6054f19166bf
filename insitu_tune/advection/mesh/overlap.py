"""Check that blocks agree on the points that they share."""

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.box_sets import Boxes, Indices, common, shapes
from insitu_tune.advection.mesh.fields import StoredFields
from insitu_tune.advection.mesh.halo import WindowFetcher
from insitu_tune.advection.mesh.windows import SHAPE, STEP, PackedBoxes, Windows, copy_windows
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError

_MOST_POINTS = 65_536  # compared for one pair of blocks; larger overlaps are sampled
_SPEED_POINTS = 4096  # sampled for a block's largest speed
_TOLERANCE = 1e-5  # of that speed: round-off must not stop a simulation


def check_overlap(block_map: BlockMap, fields: StoredFields, comm: Intracomm) -> None:
    """Raise on every rank if two blocks differ on a face or a volume. Collective."""
    with together(comm):
        own, other, shared = _overlaps(block_map, comm.rank)
        steps = _steps(shared, _MOST_POINTS)
        wanted = block_map.windows(other, shared, steps)
        packed = PackedBoxes(wanted[:, SHAPE:STEP])
        theirs, storage = packed.allocate()
    WindowFetcher(comm, block_map.ranks[other], wanted, packed.windows).fetch(fields, storage)
    with together(comm), np.errstate(all="ignore"):
        ours, starts = _values(fields, block_map.windows(own, shared, steps))
        differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        if not differ.any():
            return
        errors = np.maximum.reduceat(np.where(differ, np.abs(ours - theirs), 0), starts)
        doubtful = np.flatnonzero(~(errors <= _TOLERANCE * _largest(ours, starts)))
        blocks, which = np.unique(own[doubtful], return_inverse=True)
        points = block_map.points[blocks]
        samples = block_map.windows(blocks, points, _steps(points, _SPEED_POINTS))
        speeds = _largest(*_values(fields, samples))[which]
        if len(wrong := doubtful[~(errors[doubtful] <= _TOLERANCE * speeds)]):
            first, second = (
                f"block {block_map.slots[number]} of rank {block_map.ranks[number]}"
                for number in (own[wrong[0]], other[wrong[0]])
            )
            raise InputError(
                f"the blocks do not fit together: {first} and {second} hold different velocities "
                "at points that they share; mark stale layers as ghosts, and check any period"
            )


def _overlaps(block_map: BlockMap, rank: int) -> tuple[Indices, Indices, Boxes]:
    """Return the pairs that `rank` compares: its own block, the other, and their shared points."""
    numbers = block_map.numbers_on(rank)
    rows, other = block_map.around(block_map.points[numbers])
    chosen = (other < numbers[rows]) | (other >= block_map.block_count)
    own, other = numbers[rows[chosen]], other[chosen]
    shared = common(block_map.points[own], block_map.points[other])
    chosen = (shapes(shared) == 1).sum(axis=1) <= 1
    return own[chosen], other[chosen], shared[chosen]


def _steps(boxes: Boxes, most_points: int) -> Indices:
    """Return the least step that leaves at most so many points of each box."""
    steps, sizes = np.ones(len(boxes), np.int64), shapes(boxes)
    large = np.arange(len(boxes))
    while len(large := large[(-(-sizes[large] // steps[large, None])).prod(1) > most_points]):
        steps[large] += 1
    return steps


def _values(fields: StoredFields, windows: Windows) -> tuple[NDArray[np.float64], Indices]:
    """Return the values in all the windows, and where each one's start."""
    packed = PackedBoxes(windows[:, SHAPE:STEP])
    (values, storage), (fields, windows) = packed.allocate(), fields.readable(windows)
    copy_windows(fields.storage, windows, storage, packed.windows)
    return values, packed.starts[:-1]


def _largest(values: NDArray[np.float64], starts: Indices) -> NDArray[np.float64]:
    return np.maximum.reduceat(np.where(np.isfinite(values), np.abs(values), 0), starts)
