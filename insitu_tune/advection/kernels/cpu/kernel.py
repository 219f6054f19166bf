"""The cpu kernel's queue and launches. `lockstep.py` takes the steps."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from insitu_tune.advection.backend.device_array import device_addresses
from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.velocities import SteadyVelocity, UnsteadyVelocity
from insitu_tune.advection.kernels.active_queue import ActiveQueue, compact
from insitu_tune.advection.kernels.cpu.lanes import LANES
from insitu_tune.advection.kernels.cpu.lockstep import page_advancer
from insitu_tune.advection.kernels.interface import LaunchResult
from insitu_tune.advection.kernels.path_buffer import PathBuffer, plan_chunk
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.storage import Fields
from insitu_tune.advection.records import PAGE, Records
from insitu_tune.core.errors import InputError

_CACHE_LINE = 64
_BUFFER_POINTS = 1 << 18
# A long launch reports back after each chunk of a second or two, so that it can be stopped.
_CHUNK_WORK, _SHORTEST_CHUNK = 1 << 25, 2048  # steps: of a whole page, and of one particle


class CpuKernel:
    """See `Kernel`. Within a launch, particles pass freely between this rank's blocks."""

    needs_whole_blocks: ClassVar[bool] = False
    _joined_size = PAGE // 4  # smaller pages are joined up to this many particles

    def __init__(
        self,
        domain: Domain,
        parameters: IntegrationParameters,
        until: Fields | None,
        device: str,
        threads: int = 1,
    ) -> None:
        if domain.device_address is not None or device_addresses(until or ()):
            raise InputError('a field that is on a GPU needs kernel="cuda"')
        self._domain, self._parameters, self._observer = domain, parameters, parameters.observer
        next_storage = None if until is None else domain.storage_of(until)
        velocity = parameters.velocity(domain.storage, next_storage)
        self._queue, self._points = ActiveQueue(self._joined_size), PathBuffer()
        memory = np.zeros(LANES.itemsize + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        lanes = memory[start : start + LANES.itemsize].view(LANES)
        method = domain.mesh, velocity, self._observer
        compiled = page_advancer(type(velocity), type(self._observer)).compile()
        self._advance_page = partial(
            compiled, *method, parameters.step_size, parameters.last_step, lanes
        )

    @staticmethod
    def compile(levels: Sequence[Domain], observer: type[Observer], announce: bool) -> None:
        velocity = UnsteadyVelocity if len(levels) > 1 else SteadyVelocity
        page_advancer(velocity, observer).compile(announce)

    @property
    def active(self) -> int:
        return self._queue.count

    def add(self, page: Records) -> None:
        self._queue.put(page)

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[LaunchResult]:
        points, every = self._points, self._parameters.record_every
        for page in self._queue.take(launch_size):
            left = batch_size or self._parameters.steps
            while left and len(page):
                steps = left
                if steps > _SHORTEST_CHUNK:
                    steps = min(steps, max(_CHUNK_WORK // len(page), _SHORTEST_CHUNK))
                if every:
                    steps, most_points = plan_chunk(len(page), steps, every, _BUFFER_POINTS)
                    points.reserve(most_points)
                page, result = compact(page, self._advance(page, steps))
                left -= steps
                yield result._replace(points=points.take()) if points.count else result
            self._queue.put(page)

    def close(self) -> None:
        self._queue = ActiveQueue(0)

    def _advance(self, page: Records, batch: int) -> int:
        """Advance each particle in place by at most `batch` steps. Return the steps taken."""
        steps, points = self._advance_page(page, batch, self._points.room)
        self._points.count += points
        return int(steps)
