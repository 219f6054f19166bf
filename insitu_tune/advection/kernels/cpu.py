"""The `cpu` kernel: one core, float64, the caller's arrays read in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from insitu_tune.advection.kernels import Integration, Outcome
from insitu_tune.advection.kernels.lanes import LANES
from insitu_tune.advection.kernels.lockstep import advance_page
from insitu_tune.advection.kernels.pages import PageQueue, take_out
from insitu_tune.advection.records import PAGE, Records
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.advection.domain import Domain

_CACHE_LINE = 64


class CpuKernel:
    """See `Kernel`. Within a launch, particles pass freely between this rank's boxes."""

    def __init__(
        self, domain: Domain, integration: Integration, joined_size: int = PAGE // 4
    ) -> None:
        if domain.device_address is not None:
            raise InputError('a field that is on a GPU needs kernel="cuda"')
        self._tables = domain.tables
        self._integration = integration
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
        for page in self._queue.take(launch_size):
            steps = self._advance(page, batch_size or self._integration.steps)
            active, outcome = take_out(page, steps)
            self._queue.put(active)
            yield outcome

    def close(self) -> None:
        self._queue = PageQueue(0)

    def _advance(self, page: Records, batch: int) -> int:
        """Advance each particle in place by at most `batch` steps. Return the steps taken."""
        steps, step_size = self._integration
        return advance_page(self._tables, page, self._lanes, step_size, steps, batch)
