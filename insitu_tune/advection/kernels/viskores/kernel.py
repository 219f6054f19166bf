"""The viskores kernel: the toolkit's worklet inside a block, and the cpu kernel at its faces."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of, variants
from insitu_tune.advection.integrate import observers
from insitu_tune.advection.integrate.observers import NoObserver, Observer
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.advection.kernels.path_buffer import put_point
from insitu_tune.advection.kernels.viskores.library import ViskoresBlock, select_device
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW
from insitu_tune.advection.mesh.storage import Fields
from insitu_tune.advection.records import ACTIVE, DONE, MOVING, POINT, Records, grouped


class ViskoresKernel(CpuKernel):
    """See `Kernel`. It copies a block's field when the call's first particle reaches the block."""

    _joined_size = 1 << 19  # enough particles to fill a GPU

    def __init__(
        self,
        domain: Domain,
        parameters: IntegrationParameters,
        until: Fields | None,
        device: str,
        threads: int = 1,
    ) -> None:
        super().__init__(domain, parameters, until, device)
        self._device = select_device(device, domain.node_rank)
        self._blocks: dict[int, ViskoresBlock] = {}

    @staticmethod
    def compile(levels: Sequence[Domain], observer: type[Observer], announce: bool) -> None:
        CpuKernel.compile(levels, observer, announce)
        if observer is not NoObserver:
            _rows_observer(observer).compile(announce)

    def close(self) -> None:
        while self._blocks:
            self._blocks.popitem()[1].close()
        super().close()

    def _advance(self, page: Records, batch: int) -> int:
        last_step, steps, status = self._parameters.last_step, page["steps"], page["status"]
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
            due = np.broadcast_to(observers.next_due(self._observer, steps), len(page))
            stop_at = np.minimum(due, pause_at)
            self._take_whole_steps(page, rows, stop_at)
            if len(observed := rows[steps[rows] == due[rows]]):
                observe_rows = _rows_observer(type(self._observer))
                self._points.count += observe_rows(
                    self._observer, page, observed, self._points.room
                )
            crossing = rows[steps[rows] < stop_at[rows]]
        status[(steps == last_step) & (status == ACTIVE)] = DONE
        return int(steps.sum()) - before

    def _take_whole_steps(self, page: Records, rows: Any, pause_at: Any) -> None:
        for places in grouped(page["block"][rows]):
            group = rows[places]
            positions = np.ascontiguousarray(page["position"][group])
            steps_left = pause_at[group] - page["steps"][group]
            self._block(int(page["block"][group[0]])).advance(positions, steps_left)
            page["position"][group] = positions
            page["steps"][group] = pause_at[group] - steps_left

    def _block(self, block: int) -> ViskoresBlock:
        if block not in self._blocks:
            axes, cells = self._domain.axes, self._domain.mesh.boxes[block]
            frame = np.zeros((3, 3))  # corner, extent and period
            coords = [np.array([0.0, 1.0])] * 3
            for a, axis in enumerate(axes):
                if not axis.flat:
                    line = axis.coords[cells[LOW + a] : cells[HIGH + a] + 1]
                    coords[a] = line - line[0]
                    frame[:, a] = line[0], coords[a][-1], axis.period
            even = all(axis.spacing for axis in axes)
            field = self._domain.fields[self._domain.mesh.slots[block]]
            step_size = self._parameters.step_size
            self._blocks[block] = ViskoresBlock(self._device, frame, coords, even, field, step_size)
        return self._blocks[block]


@variants
def _rows_observer(observer: type[Observer]) -> EntryPoint:
    return EntryPoint(
        _observe_rows, observer, array_of(MOVING), array_of(np.int64), array_of(POINT)
    )


def _observe_rows(observer: Observer, page: Records, rows: Any, points: Records) -> int:
    """Record these rows of the page, and return their count."""
    for n in range(len(rows)):
        particle = page[rows[n]]
        sequence = observers.sequence_at(observer, particle["steps"])
        put_point(points[n], particle["id"], sequence, particle["position"])
    return len(rows)
