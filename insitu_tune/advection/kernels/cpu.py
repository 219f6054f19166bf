"""The `cpu` kernel: one core, float64, the caller's arrays read in place."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from insitu_tune.advection.kernels import Integration
from insitu_tune.advection.kernels.lanes import LANES
from insitu_tune.advection.kernels.lockstep import advance_page
from insitu_tune.advection.kernels.pages import HostKernel
from insitu_tune.advection.records import PAGE, Records

if TYPE_CHECKING:
    from insitu_tune.advection.domain import Domain

_CACHE_LINE = 64


class CpuKernel(HostKernel):
    """Within a launch, particles pass freely between this rank's boxes."""

    def __init__(
        self, domain: Domain, integration: Integration, joined_size: int = PAGE // 4
    ) -> None:
        super().__init__(domain, integration, joined_size)
        memory = np.zeros(LANES.itemsize + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        self._lanes = memory[start : start + LANES.itemsize].view(LANES)

    def _advance(self, page: Records, batch: int) -> int:
        steps, step_size = self._integration
        return advance_page(self._tables, page, self._lanes, step_size, steps, batch)
