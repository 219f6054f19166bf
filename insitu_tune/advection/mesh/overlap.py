"""Check that blocks agree on the points that they share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import on_host
from insitu_tune.advection.mesh.block_map import BlockMap
from insitu_tune.advection.mesh.halo import BlockWindow, WindowFetcher
from insitu_tune.core.boxes import Box
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError

_MOST_POINTS = 65_536  # compared for one pair of blocks; larger overlaps are sampled
_TOLERANCE = 1e-5  # of a block's largest speed: round-off must not stop a simulation


def check_overlap(
    block_map: BlockMap, blocks: Sequence[Sequence[NDArray[Any]]], comm: Intracomm
) -> None:
    """Raise on every rank if two blocks differ on a face or a volume. Collective."""
    pairs, wanted = [], []
    for number in block_map.numbers_on(comm.rank):
        own = block_map.extent(number)
        for other_number, other in block_map.around(own.points).items():
            shared = own.points.common(other.points)
            across_wrap = other_number >= block_map.block_count
            if (other_number < number or across_wrap) and shared.shape.count(1) <= 1:
                stride = _stride(shared, _MOST_POINTS)
                pairs.append((own, other, shared, stride))
                wanted.append(
                    BlockWindow(other.rank, other.block, shared.within(other.points, stride))
                )
    fetched = WindowFetcher(comm, wanted).fetch(blocks)
    with together(comm):
        windows = [(own.block, shared.within(own.points, step)) for own, _, shared, step in pairs]
        values = _values(blocks, windows)
        for (own, other, _, _), ours, theirs in zip(pairs, values, fetched, strict=True):
            if np.array_equal(ours, theirs):
                continue
            sample = own.points.within(own.points, _stride(own.points, 4096))
            speed = max(_largest(ours), _largest(*_values(blocks, [(own.block, sample)])))
            if not np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * speed, equal_nan=True):
                raise InputError(
                    f"the blocks do not fit together: block {own.block} of rank {own.rank} and "
                    f"block {other.block} of rank {other.rank} hold different velocities at "
                    "points that they share; mark stale layers as ghosts, and check any period"
                )


def _stride(box: Box, most_points: int) -> int:
    stride = 1
    while math.prod(-(-points // stride) for points in box.shape) > most_points:
        stride += 1
    return stride


def _values(
    blocks: Sequence[Sequence[NDArray[Any]]], windows: list[tuple[int, tuple[slice, ...]]]
) -> Iterator[NDArray[Any]]:
    """Yield the vectors in each window of a numbered block."""
    parts = on_host([part[window] for block, window in windows for part in blocks[block]])
    return (np.stack(parts[first : first + 3], axis=-1) for first in range(0, len(parts), 3))


def _largest(values: NDArray[Any]) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0.0))
