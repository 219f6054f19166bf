"""The `viskores` kernel: VTK-m's RK4 worklet inside a box, and the cpu code at its faces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from insitu_tune.advection.kernels import Integration
from insitu_tune.advection.kernels.cpu import CpuKernel
from insitu_tune.advection.kernels.viskores_library import ViskoresBlock, select_device
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW
from insitu_tune.advection.records import ACTIVE, DONE, Records, grouped

if TYPE_CHECKING:
    from insitu_tune.advection.mesh.domain import Domain

_JOINED_SIZE = 1 << 19  # enough particles to fill a GPU


class ViskoresKernel(CpuKernel):
    """Sets a box up, with a copy of its field, when the call's first particle reaches it."""

    def __init__(self, domain: Domain, integration: Integration, device: str = "") -> None:
        super().__init__(domain, integration, _JOINED_SIZE)
        self._domain = domain
        self._device = select_device(device, domain.node_rank)
        self._blocks: dict[int, ViskoresBlock] = {}

    def close(self) -> None:
        while self._blocks:
            self._blocks.popitem()[1].close()
        super().close()

    def _advance(self, page: Records, batch: int) -> int:
        last_step, steps, status = self._integration.steps, page["steps"], page["status"]
        before = int(steps.sum())
        pause_at = steps + np.minimum(batch, last_step - steps)
        status[:] = ACTIVE
        rows = np.arange(len(page))
        crossing = np.flatnonzero(page["stage"])
        while True:
            if len(crossing):
                at_faces = page.take(crossing)
                super()._advance(at_faces, 1)
                page.put(crossing, at_faces)
            rows = rows[(status[rows] == ACTIVE) & (steps[rows] < pause_at[rows])]
            if not len(rows):
                break
            stop_at = pause_at
            if every := self._trail.every:
                stop_at = steps + np.minimum(every - steps % every, pause_at - steps)
            self._take_whole_steps(page, rows, stop_at)
            short = steps[rows] < stop_at[rows]
            self._trail.note(page, rows[~short])
            crossing = rows[short]
        status[steps == last_step] = DONE
        return int(steps.sum()) - before

    def _take_whole_steps(self, page: Records, rows: Any, pause_at: Any) -> None:
        for places in grouped(page["box"][rows]):
            group = rows[places]
            positions = np.ascontiguousarray(page["position"][group])
            steps_left = pause_at[group] - page["steps"][group]
            self._block(int(page["box"][group[0]])).advance(positions, steps_left)
            page["position"][group] = positions
            page["steps"][group] = pause_at[group] - steps_left

    def _block(self, box: int) -> ViskoresBlock:
        if box not in self._blocks:
            axes, cells = self._domain.axes, self._tables.boxes[box]
            frame = np.zeros((3, 3))  # corner, extent and period
            coords = [np.array([0.0, 1.0])] * 3
            for a, axis in enumerate(axes):
                if not axis.flat:
                    line = axis.coords[cells[LOW + a] : cells[HIGH + a] + 1]
                    coords[a] = line - line[0]
                    frame[:, a] = line[0], coords[a][-1], axis.period
            even = all(axis.spacing for axis in axes)
            field = self._domain.fields[box - self._tables.first_box]
            step_size = self._integration.step_size
            self._blocks[box] = ViskoresBlock(self._device, frame, coords, even, field, step_size)
        return self._blocks[box]
