"""What runs on the GPU. A thread takes `stepping`'s steps, so it gets the cpu kernel's bits."""

from collections.abc import Callable
from typing import Any

from insitu_tune.advection.kernels.scalars import read_float32, read_float64
from insitu_tune.advection.kernels.stepping import advance
from insitu_tune.advection.kernels.trail import put_point
from insitu_tune.advection.records import ACTIVE
from insitu_tune.core.extras import needs_extra

with needs_extra("cuda", "the cuda kernel"):
    import numba_cuda  # noqa: F401  (without it, `numba.cuda` is an older stand-in)
    from numba import cuda

__all__ = ["advance_ring", "advance_ring_in_time", "copy_between_rings", "cuda", "gather"]

_on_gpu: Callable[[Callable[..., None]], Any] = cuda.jit

KEPT, LEFT, STEPS, RECORDED = range(4)  # the tallies of a launch


@_on_gpu
def advance_ring(t: Any, buffers: Any, places: Any, task: Any) -> None:
    advance_ring_in_time(t, buffers, places, task, None)  # a launch cannot pass None


@_on_gpu
def advance_ring_in_time(t: Any, buffers: Any, places: Any, task: Any, later: Any) -> None:
    """Advance `count` particles from `head`, and compact those still active at `tail`."""
    ring, leavers, points, tallies = buffers
    head, count, tail = places
    step_size, last_step, batch, every = task
    for n in range(cuda.grid(1), count, cuda.gridsize(1)):
        particle = ring[(head + n) % len(ring)]
        before = goal = particle["steps"]
        pause_at = before + min(batch, last_step - before)
        particle["status"] = ACTIVE
        while particle["status"] == ACTIVE and goal < pause_at:
            goal += min(every - goal % every, pause_at - goal) if every else pause_at - goal
            advance(t, particle, step_size, last_step, goal, later)
            if every and particle["steps"] == goal and goal % every == 0:
                point, at = points[cuda.atomic.add(tallies, RECORDED, 1)], particle["position"]
                put_point(point, particle["id"], goal, at[0], at[1], at[2])
        cuda.atomic.add(tallies, STEPS, particle["steps"] - before)
        if particle["status"] == ACTIVE:
            ring[(tail + cuda.atomic.add(tallies, KEPT, 1)) % len(ring)] = particle
        else:
            leavers[cuda.atomic.add(tallies, LEFT, 1)] = particle


@_on_gpu
def copy_between_rings(rings: Any, first: int, count: int, place: int) -> None:
    source, target = rings
    for n in range(cuda.grid(1), count, cuda.gridsize(1)):
        target[(place + n) % len(target)] = source[(first + n) % len(source)]


@_on_gpu
def gather(address: int, strides: Any, item_size: int, values: Any) -> None:
    """Copy a strided 3-D array, given by its address, into `values`."""
    _, across, deep = values.shape
    for n in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        i, j, k = n // (across * deep), n // deep % across, n % deep
        source = address + i * strides[0] + j * strides[1] + k * strides[2]
        values[i, j, k] = read_float32(source) if item_size == 4 else read_float64(source)
