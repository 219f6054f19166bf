"""The cuda kernel's queue and launches. Only particles that finish or depart come back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np

from insitu_tune.advection.backend.device_array import device_addresses
from insitu_tune.advection.backend.gpu import Buffer, Gpu, cuda
from insitu_tune.advection.backend.gpu_download import gather
from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels.active_queue import compact
from insitu_tune.advection.kernels.cuda import device_code
from insitu_tune.advection.kernels.cuda.device_code import (
    GpuGrid,
    GpuRefinedGrid,
    GpuUnsteady,
    RingLaunch,
)
from insitu_tune.advection.kernels.cuda.upload import upload, upload_fields
from insitu_tune.advection.kernels.interface import LaunchResult
from insitu_tune.advection.kernels.path_buffer import plan_chunk
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.storage import Fields
from insitu_tune.advection.records import MOVING, POINT, Records, in_pages
from insitu_tune.advection.schedule import particles_to_launch, steps_to_launch

_CHUNK = 1 << 20  # particles in one grid of threads; it fills a GPU and bounds the buffers
_BUFFER_POINTS = 1 << 23
_GRIDS = {"rectilinear": GpuGrid, "refined": GpuRefinedGrid}


class CudaKernel:
    """See `Kernel`. The queue is a ring buffer: a launch takes its head and appends at its tail."""

    def __init__(
        self,
        domain: Domain,
        parameters: IntegrationParameters,
        until: Fields | None,
        device: str,
        threads: int = 1,
    ) -> None:
        self._parameters, grid, own = parameters, domain.mesh, len(domain.fields)
        self._head = self._count = self._capacity = 0
        self._ring, self._leavers, self._points = Buffer(0), Buffer(0), Buffer(0)
        self._arrivals: list[Records] = []
        self._totals = np.zeros(device_code.STEPS + 1, np.int64)  # the counters, as last read
        kind, unsteady = _GRIDS[domain.kind], until is not None
        self._advance_ring = device_code.ring_advancer(kind, unsteady, type(parameters.observer))
        fields = [*domain.fields, *(until or ())]
        with ExitStack() as stack:
            self._gpu = Gpu(device_addresses(fields), domain.node_rank)
            stack.callback(self._gpu.close)
            cuda.synchronize()  # the simulation may still be writing the field, on any stream
            on_gpu = upload_fields(self._gpu, fields)
            levels = [on_gpu[:own], on_gpu[own:]] if unsteady else [on_gpu]
            arrays = grid[:-2]
            addresses = upload(self._gpu, [*arrays, *map(domain.storage_of, levels)])
            sizes = map(len, (grid[2][0], grid.boxes, grid.bin_starts, grid.bin_members, grid.held))
            self._grid = kind._make([*addresses[: len(arrays)], *grid[-2:], *sizes])
            clock = float(parameters.first_step), parameters.per_step
            first, last = addresses[len(arrays)], addresses[-1]
            self._velocity = GpuUnsteady(first, last, *clock) if unsteady else first
            self._counters = self._gpu.allocate(self._totals.nbytes)
            self._counters.write(self._totals)
            stack.pop_all()

    @staticmethod
    def compile(levels: Sequence[Domain], observer: type[Observer], announce: bool) -> None:
        addresses = device_addresses(field for level in levels for field in level.fields)
        advancer = device_code.ring_advancer(_GRIDS[levels[0].kind], len(levels) > 1, observer)
        with closing(Gpu(addresses, levels[0].node_rank)):
            advancer.compile(announce)
            gather.compile(announce)

    @property
    def active(self) -> int:
        return self._count + sum(map(len, self._arrivals))

    def add(self, page: Records) -> None:
        self._arrivals.append(page)

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[LaunchResult]:
        self._upload_arrivals()
        left = particles_to_launch(launch_size, self._count)
        while left:
            count = min(left, _CHUNK)
            yield self._advance(count, steps_to_launch(batch_size, self._parameters.steps))
            left -= count

    def close(self) -> None:
        self._gpu.close()

    def _advance(self, count: int, batch: int) -> LaunchResult:
        parameters, before = self._parameters, self._totals
        batch, most_points = plan_chunk(count, batch, parameters.record_every, _BUFFER_POINTS)
        if most_points * POINT.itemsize > self._points.size:
            self._points.free()
            self._points = self._gpu.allocate(most_points * POINT.itemsize)
        buffers = self._ring, self._leavers, self._points, self._counters
        launch = RingLaunch._make(
            [
                *(buffer.address for buffer in buffers),
                *(self._capacity, self._head, count, self._head + self._count),
                *before[: device_code.STEPS].tolist(),
                *(parameters.step_size, parameters.last_step, batch),
            ]
        )
        self._advance_ring.launch(count, self._grid, self._velocity, parameters.observer, launch)
        self._totals = self._counters.read(np.empty_like(before))
        _, left, recorded, steps = (self._totals - before).tolist()
        self._head = (self._head + count) % self._capacity
        self._count -= left
        _, result = compact(self._leavers.read(np.empty(left, MOVING)), steps)
        return result._replace(points=self._points.read(np.empty(recorded, POINT)))

    def _upload_arrivals(self) -> None:
        if self._arrivals:
            self._make_room(self.active)
        for page in in_pages(self._arrivals):
            for done, place, count in self._spans(self._head + self._count, len(page)):
                self._ring.write(page[done : done + count], place * MOVING.itemsize)
            self._count += len(page)

    def _make_room(self, count: int) -> None:
        """The ring must hold the queue, and the survivors of one chunk behind it."""
        if count + min(count, _CHUNK) <= self._capacity:
            return
        count += count // 2
        capacity, size = count + min(count, _CHUNK), MOVING.itemsize
        ring = self._gpu.allocate(capacity * size)
        if self._capacity:
            for done, place, moved in self._spans(self._head, self._count):
                self._ring.copy_to(ring, moved * size, place * size, done * size)
        self._ring.free()
        self._leavers.free()
        self._ring, self._capacity, self._head = ring, capacity, 0
        self._leavers = self._gpu.allocate(min(count, _CHUNK) * size)

    def _spans(self, first: int, count: int) -> list[tuple[int, int, int]]:
        """Split a run of the ring where it wraps. Return each span's offset, place and length."""
        place = first % self._capacity
        unwrapped = min(count, self._capacity - place)
        spans = (0, place, unwrapped), (unwrapped, 0, count - unwrapped)
        return [span for span in spans if span[2]]
