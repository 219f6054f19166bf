"""What runs on the GPU. A thread calls `rk4.advance`, so it gets the cpu kernel's bits.

A launch passes addresses and sizes, from which the threads make their arrays. NVIDIA's compilers
fuse `a * b + c` unasked, so a step must write any such sum as `fma`, or its bits would differ.
"""

from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.backend.gpu import cuda
from insitu_tune.advection.backend.gpu_jit import GpuFunction, gpu_array
from insitu_tune.advection.backend.jit import dispatched, inlined, variants
from insitu_tune.advection.integrate.observers import NO_RECORD, Observer
from insitu_tune.advection.integrate.rk4 import advance
from insitu_tune.advection.integrate.velocities import SteadyVelocity, UnsteadyVelocity, Velocity
from insitu_tune.advection.kernels.path_buffer import put_point
from insitu_tune.advection.mesh.rectilinear import BINS, HELD_COLUMNS, RANK, SLACK, RectilinearGrid
from insitu_tune.advection.mesh.refined import RATIO, RefinedGrid
from insitu_tune.advection.mesh.storage import COLUMNS
from insitu_tune.advection.records import ACTIVE, MOVING, POINT

KEPT, LEFT, RECORDED, STEPS = range(4)  # the counters, which are not reset between launches
_MOVING_SIZE, _POINT_SIZE = MOVING.itemsize, POINT.itemsize


class GpuGrid(NamedTuple):
    """A `RectilinearGrid` on the GPU: the addresses of its arrays, its numbers, and its sizes."""

    frame: int
    counts: int
    coords: int
    boxes: int
    bin_starts: int
    bin_members: int
    slots: int
    held: int
    first_block: int
    block_count: int
    coord_count: int
    box_count: int
    start_count: int
    member_count: int
    held_count: int


class GpuRefinedGrid(GpuGrid):
    """A `RefinedGrid`. Its `scales` take the place of `coords`."""


class GpuUnsteady(NamedTuple):
    """An `UnsteadyVelocity`, with addresses for its storage."""

    storage: int
    next_storage: int
    first_step: float
    per_step: float


class RingLaunch(NamedTuple):
    """Advance so many `particles` from `head` of the ring, and compact the active ones at `tail`.

    Attributes:
        ring: An address, as are `leavers`, `points` and `counters`.
        kept: With `left` and `recorded`, the counters before this launch.
    """

    ring: int
    leavers: int
    points: int
    counters: int
    capacity: int
    head: int
    particles: int
    tail: int
    kept: int
    left: int
    recorded: int
    step_size: float
    last_step: int
    batch: int


@variants
def ring_advancer(grid: type[GpuGrid], unsteady: bool, observer: type[Observer]) -> GpuFunction:
    """Return the GPU's entry point for these kinds of grid, velocity and observer."""
    function, velocity = (_unsteady, GpuUnsteady) if unsteady else (_steady, int)
    return GpuFunction(function, grid, velocity, observer, RingLaunch)


def _steady(grid: GpuGrid, address: int, observer: Observer, launch: RingLaunch) -> None:
    storage = gpu_array(address, (grid.held_count, 3, COLUMNS), np.int64)
    _advance_ring(_unpack(grid), SteadyVelocity(storage), observer, launch)


def _unsteady(grid: GpuGrid, given: GpuUnsteady, observer: Observer, launch: RingLaunch) -> None:
    first = gpu_array(given.storage, (grid.held_count, 3, COLUMNS), np.int64)
    second = gpu_array(given.next_storage, (grid.held_count, 3, COLUMNS), np.int64)
    velocity = UnsteadyVelocity(first, second, given.first_step, given.per_step)
    _advance_ring(_unpack(grid), velocity, observer, launch)


@dispatched
def _unpack(grid: GpuGrid) -> Any:
    raise NotImplementedError


@_unpack.register(GpuGrid)
def _unpack_rectilinear(grid: GpuGrid) -> Any:
    return _as(RectilinearGrid, grid, gpu_array(grid.coords, (3, grid.coord_count), np.float64))


@_unpack.register(GpuRefinedGrid)
def _unpack_refined(grid: GpuGrid) -> Any:
    return _as(RefinedGrid, grid, gpu_array(grid.coords, (grid.box_count, RATIO + 3), np.int64))


@inlined
def _as(kind: Any, grid: GpuGrid, places: Any) -> Any:
    return kind(
        gpu_array(grid.frame, (SLACK + 1, 3), np.float64),
        gpu_array(grid.counts, (BINS + 1, 3), np.int64),
        places,
        gpu_array(grid.boxes, (grid.box_count, RANK + 1), np.int64),
        gpu_array(grid.bin_starts, (grid.start_count,), np.int64),
        gpu_array(grid.bin_members, (grid.member_count,), np.int32),
        gpu_array(grid.slots, (grid.box_count,), np.int32),
        gpu_array(grid.held, (grid.held_count, HELD_COLUMNS), np.int64),
        grid.first_block,
        grid.block_count,
    )


@inlined
def _advance_ring(mesh: Any, velocity: Velocity, observer: Observer, launch: RingLaunch) -> None:
    counters, last_step = gpu_array(launch.counters, (STEPS + 1,), np.int64), launch.last_step
    for n in range(cuda.grid(1), launch.particles, cuda.gridsize(1)):
        source = launch.ring + (launch.head + n) % launch.capacity * _MOVING_SIZE
        particle = gpu_array(source, (1,), MOVING)[0]
        before = particle["steps"]
        pause_at = before + min(launch.batch, last_step - before)
        particle["status"] = ACTIVE
        while particle["status"] == ACTIVE and particle["steps"] < pause_at:
            sequence = advance(
                mesh, velocity, observer, particle, launch.step_size, last_step, pause_at
            )
            if sequence != NO_RECORD:
                row = cuda.atomic.add(counters, RECORDED, 1) - launch.recorded
                point = gpu_array(launch.points + row * _POINT_SIZE, (1,), POINT)[0]
                put_point(point, particle["id"], sequence, particle["position"])
        cuda.atomic.add(counters, STEPS, particle["steps"] - before)
        if particle["status"] == ACTIVE:
            row = cuda.atomic.add(counters, KEPT, 1) - launch.kept
            target = launch.ring + (launch.tail + row) % launch.capacity * _MOVING_SIZE
        else:
            row = cuda.atomic.add(counters, LEFT, 1) - launch.left
            target = launch.leavers + row * _MOVING_SIZE
        _copy_particle(source, target)


@inlined
def _copy_particle(source: int, target: int) -> None:
    """Copy 8 bytes at a time. numba would assign a record byte by byte."""
    shape = (_MOVING_SIZE // 8,)
    old, new = gpu_array(source, shape, np.int64), gpu_array(target, shape, np.int64)
    for n in range(_MOVING_SIZE // 8):
        new[n] = old[n]
