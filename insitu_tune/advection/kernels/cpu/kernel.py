"""The cpu kernel's queue and launches. `lockstep.py` takes the steps; `slices.py` shares them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

from insitu_tune.advection.backend.device_array import device_addresses
from insitu_tune.advection.integrate.observers import Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.parts import StepControl
from insitu_tune.advection.integrate.velocities import SteadyVelocity, UnsteadyVelocity
from insitu_tune.advection.kernels.active_queue import ActiveQueue, compact
from insitu_tune.advection.kernels.cpu.lockstep import page_advancer
from insitu_tune.advection.kernels.cpu.slices import (
    ThreadedAdvancer,
    is_worth_sharing,
    new_lanes,
)
from insitu_tune.advection.kernels.interface import LaunchResult
from insitu_tune.advection.kernels.path_buffer import PathBuffer, plan_chunk
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.storage import Fields
from insitu_tune.advection.records import PAGE, Records
from insitu_tune.advection.schedule import steps_to_launch
from insitu_tune.core.errors import InputError

_BUFFER_POINTS = 1 << 18
# A long launch reports back after each chunk of a second or two, so that it can be stopped.
_CHUNK_WORK, _SHORTEST_CHUNK = 1 << 25, 2048  # steps: of a whole page, and of one particle
_SPLIT_STEP_COST = 256  # in plain steps, for the length of a chunk


class CpuKernel:
    """See `Kernel`. Within a launch, particles pass freely between this rank's blocks."""

    _joined_size = PAGE // 4  # smaller pages are joined up to this many particles
    _control: ClassVar[type[StepControl] | None] = None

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
        method = domain.mesh, velocity, self._observer
        compiled = page_advancer(
            type(domain.mesh), type(velocity), type(self._observer), self._control
        ).compile()
        control = self._control.of(domain, parameters) if self._control else None
        self._advance_page = partial(
            compiled, *method, control, parameters.step_size, parameters.last_step
        )
        self._step_cost = _SPLIT_STEP_COST if parameters.courant else 1
        self._lanes, self._threads = new_lanes(), threads
        self._threaded: ThreadedAdvancer | None = None  # until a chunk is large enough to share

    @classmethod
    def compile(cls, levels: Sequence[Domain], observer: type[Observer], announce: bool) -> None:
        velocity = UnsteadyVelocity if len(levels) > 1 else SteadyVelocity
        page_advancer(type(levels[0].mesh), velocity, observer, cls._control).compile(announce)

    @property
    def active(self) -> int:
        return self._queue.count

    def add(self, page: Records) -> None:
        self._queue.put(page)

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[LaunchResult]:
        points, every = self._points, self._parameters.record_every
        batch = steps_to_launch(batch_size, self._parameters.steps) or 1  # a seed must be found
        pages = self._queue.take(launch_size)
        if self._threads > 1 and min(launch_size or PAGE + 1, self._queue.count) > PAGE:
            pages = self._shared().look_ahead(pages, partial(self._chunk_steps, left=batch))
        for page in pages:
            left = batch
            while left and len(page):
                steps = self._chunk_steps(len(page), left)
                if every:
                    points.reserve(len(page) * -(-steps // every))
                page, result = compact(page, self._advance(page, steps))
                left -= steps
                yield result._replace(points=points.take()) if points.count else result
            self._queue.put(page)

    def close(self) -> None:
        if self._threaded:
            self._threaded.close()
        self._queue, self._threaded = ActiveQueue(0), None

    def _chunk_steps(self, particles: int, left: int) -> int:
        """Return the steps of a page's next chunk, which do not depend on the threads."""
        if left * self._step_cost > _SHORTEST_CHUNK:
            left = min(left, max(_CHUNK_WORK // particles, _SHORTEST_CHUNK) // self._step_cost)
        every = self._parameters.record_every
        return plan_chunk(particles, left, every, _BUFFER_POINTS)[0] if every else left

    def _shared(self) -> ThreadedAdvancer:
        if self._threaded is None:
            every = self._parameters.record_every
            self._threaded = ThreadedAdvancer(self._advance_page, self._lanes, self._threads, every)
        return self._threaded

    def _advance(self, page: Records, batch: int) -> int:
        """Advance each particle in place by at most `batch` steps. Return the steps taken."""
        if self._threads > 1 and is_worth_sharing(len(page), batch):
            steps, recorded = self._shared().advance(page, batch)
            self._points.adopt(recorded)
            return steps
        steps, points = self._advance_page(self._lanes, page, batch, self._points.room)
        self._points.count += points
        return int(steps)


class SplitStepKernel(CpuKernel):
    """The cpu kernel for a call with `courant`, stop conditions or curved coordinates.

    It is compiled apart, so that a plain call pays for none of these.
    """

    _control = StepControl
