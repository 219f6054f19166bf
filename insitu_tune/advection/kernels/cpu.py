"""The `cpu` kernel: one core, float64, the caller's arrays read in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from insitu_tune.advection.backend.device_array import device_address
from insitu_tune.advection.kernels import Integration, Outcome
from insitu_tune.advection.kernels.lanes import LANES
from insitu_tune.advection.kernels.lockstep import advance_page, trace_page, trace_page_in_time
from insitu_tune.advection.kernels.pages import PageQueue, take_out
from insitu_tune.advection.kernels.trail import Trail
from insitu_tune.advection.mesh.rectilinear import Later, describe_storage
from insitu_tune.advection.records import PAGE, Records
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.advection.mesh.domain import Domain

_CACHE_LINE = 64
_TRAIL_POINTS = 1 << 18
# A long launch reports back after each leg of a second or two, so that it can be stopped.
_LEG_WORK, _SHORTEST_LEG = 1 << 25, 2048  # steps: of a whole page, and of one particle


class CpuKernel:
    """See `Kernel`. Within a launch, particles pass freely between this rank's boxes."""

    def __init__(
        self, domain: Domain, integration: Integration, joined_size: int = PAGE // 4
    ) -> None:
        level = integration.later
        if domain.device_address is not None or (level and device_address(level.fields)):
            raise InputError('a field that is on a GPU needs kernel="cuda"')
        self._tables = domain.tables
        self._integration = integration
        self._later = level and Later(
            describe_storage(level.fields, domain.tables.own_boxes),
            float(integration.first_step),
            level.per_step,
        )
        self._trail = Trail(integration.record_every, _TRAIL_POINTS)
        self._queue = PageQueue(joined_size)
        memory = np.zeros(LANES.itemsize + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        self._lanes = memory[start : start + LANES.itemsize].view(LANES)

    @property
    def in_hand(self) -> int:
        return self._queue.count

    def add(self, page: Records) -> None:
        self._queue.put(page)

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[Outcome]:
        trail, batch = self._trail, batch_size or self._integration.steps
        for page in self._queue.take(launch_size):
            left = batch
            while left and len(page):
                leg = (
                    left
                    if left <= _SHORTEST_LEG
                    else min(left, max(_LEG_WORK // len(page), _SHORTEST_LEG))
                )
                if trail.every:
                    leg = trail.start_leg(len(page), leg)
                page, outcome = take_out(page, self._advance(page, leg))
                left -= leg
                yield outcome._replace(points=trail.end_leg()) if trail.count else outcome
            self._queue.put(page)

    def close(self) -> None:
        self._queue = PageQueue(0)

    def _advance(self, page: Records, batch: int) -> int:
        """Advance each particle in place by at most `batch` steps. Return the steps taken."""
        integration, trail = self._integration, self._trail
        task = integration.step_size, integration.steps, batch
        if not (trail.every or self._later):
            return advance_page(self._tables, page, self._lanes, task)
        work = self._tables, page, self._lanes, task, (trail.room, trail.every)
        steps, points = trace_page_in_time(*work, self._later) if self._later else trace_page(*work)
        trail.count += points
        return steps
