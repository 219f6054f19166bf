"""What runs on the GPU. A thread takes `stepping`'s steps, so it gets the cpu kernel's bits.

Kernels take addresses and sizes, from which they make their arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.kernels.cuda_device import cuda
from insitu_tune.advection.kernels.cuda_jit import gpu_array, on_gpu
from insitu_tune.advection.kernels.jit import inlined
from insitu_tune.advection.kernels.stepping import advance
from insitu_tune.advection.kernels.trail import put_point
from insitu_tune.advection.mesh.rectilinear import BINS, PACKED, RANK, SLACK, Later, Tables
from insitu_tune.advection.records import ACTIVE, MOVING, POINT

KEPT, LEFT, RECORDED, STEPS = range(4)  # the tallies, which count on through a call
# Columns of the windows that `gather` reads. The last of the four axes is a value's words.
FIRST_WORD, SOURCE, SHAPE, STRIDES, WINDOW_COLUMNS = 0, 1, 2, 6, 10
WORD = np.dtype(np.uint32)

_MOVING_SIZE, _POINT_SIZE = MOVING.itemsize, POINT.itemsize


class GpuTables(NamedTuple):
    """`Tables` on the GPU: the addresses of its arrays, and those of their sizes that vary."""

    addresses: tuple[int, ...]
    coord_count: int
    box_count: int
    start_count: int
    member_count: int
    own_count: int
    first_box: int


class Launch(NamedTuple):
    """Advance so many `particles` from `head` of the ring; compact the active ones at `tail`.

    Attributes:
        ring: An address, as are `leavers`, `points` and `tallies`.
        before: The tallies `KEPT`, `LEFT` and `RECORDED` so far.
    """

    ring: int
    leavers: int
    points: int
    tallies: int
    capacity: int
    head: int
    particles: int
    tail: int
    before: tuple[int, ...]


_TABLES = GpuTables((0,) * 7, 0, 0, 0, 0, 0, 0)
_LAUNCH = Launch(0, 0, 0, 0, 0, 0, 0, 0, (0, 0, 0))
_TASK = 0.0, 0, 0, 0  # the step size, the last step, the most steps now, and those between points


@on_gpu(_TABLES, _LAUNCH, _TASK)
def advance_ring(tables: GpuTables, launch: Launch, task: Any) -> None:
    _advance_ring(_unpack(tables), launch, task, None)  # a launch cannot pass None


@on_gpu(_TABLES, _LAUNCH, _TASK, (0, 0.0, 0.0))
def advance_ring_in_time(tables: GpuTables, launch: Launch, task: Any, later: Any) -> None:
    """`later` is a `Later`, with the address of its storage."""
    storage = gpu_array(later[0], (tables.own_count, 3, PACKED + 1), np.int64)
    _advance_ring(_unpack(tables), launch, task, Later(storage, later[1], later[2]))


@inlined
def _unpack(tables: GpuTables) -> Tables:
    frame, counts, coords, boxes, bin_starts, bin_members, storage = tables.addresses
    return Tables(
        gpu_array(frame, (SLACK + 1, 3), np.float64),
        gpu_array(counts, (BINS + 1, 3), np.int64),
        gpu_array(coords, (3, tables.coord_count), np.float64),
        gpu_array(boxes, (tables.box_count, RANK + 1), np.int64),
        gpu_array(bin_starts, (tables.start_count,), np.int64),
        gpu_array(bin_members, (tables.member_count,), np.int32),
        gpu_array(storage, (tables.own_count, 3, PACKED + 1), np.int64),
        tables.first_box,
    )


@inlined
def _advance_ring(t: Tables, launch: Launch, task: Any, later: Later | None) -> None:
    step_size, last_step, batch, every = task
    tallies = gpu_array(launch.tallies, (STEPS + 1,), np.int64)
    for n in range(cuda.grid(1), launch.particles, cuda.gridsize(1)):
        source = launch.ring + (launch.head + n) % launch.capacity * _MOVING_SIZE
        particle = gpu_array(source, (1,), MOVING)[0]
        before = goal = particle["steps"]
        pause_at = before + min(batch, last_step - before)
        particle["status"] = ACTIVE
        while particle["status"] == ACTIVE and goal < pause_at:
            goal += min(every - goal % every, pause_at - goal) if every else pause_at - goal
            advance(t, particle, step_size, last_step, goal, later)
            if every and particle["steps"] == goal and goal % every == 0:
                row = cuda.atomic.add(tallies, RECORDED, 1) - launch.before[RECORDED]
                point = gpu_array(launch.points + row * _POINT_SIZE, (1,), POINT)[0]
                at = particle["position"]
                put_point(point, particle["id"], goal, at[0], at[1], at[2])
        cuda.atomic.add(tallies, STEPS, particle["steps"] - before)
        if particle["status"] == ACTIVE:
            row = cuda.atomic.add(tallies, KEPT, 1) - launch.before[KEPT]
            target = launch.ring + (launch.tail + row) % launch.capacity * _MOVING_SIZE
        else:
            row = cuda.atomic.add(tallies, LEFT, 1) - launch.before[LEFT]
            target = launch.leavers + row * _MOVING_SIZE
        _copy_particle(source, target)


@inlined
def _copy_particle(source: int, target: int) -> None:
    """Copy 8 bytes at a time. numba would assign a record byte by byte."""
    shape = (_MOVING_SIZE // 8,)
    old, new = gpu_array(source, shape, np.int64), gpu_array(target, shape, np.int64)
    for n in range(_MOVING_SIZE // 8):
        new[n] = old[n]


@on_gpu(0, 0, 0, 0, 0)
def gather(table: int, rows: int, first: int, count: int, target: int) -> None:
    """Number the words of many strided windows in one sequence, and copy `count` from `first`."""
    windows = gpu_array(table, (rows, WINDOW_COLUMNS), np.int64)
    words = gpu_array(target, (count,), WORD)
    for n in range(cuda.grid(1), count, cuda.gridsize(1)):
        row, last = 0, rows - 1
        while row < last:
            middle = (row + last + 1) >> 1
            if windows[middle, FIRST_WORD] <= first + n:
                row = middle
            else:
                last = middle - 1
        rest, source = first + n - windows[row, FIRST_WORD], windows[row, SOURCE]
        for axis in range(3, -1, -1):
            rest, index = divmod(rest, windows[row, SHAPE + axis])
            source += index * windows[row, STRIDES + axis]
        words[n] = gpu_array(source, (1,), WORD)[0]
