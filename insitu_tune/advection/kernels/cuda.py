"""The `cuda` kernel: the set in hand stays on the GPU, and only leavers come back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu_tune.advection.device_array import device_address
from insitu_tune.advection.kernels import Integration, Outcome
from insitu_tune.advection.kernels.cuda_code import (
    advance_ring,
    advance_ring_in_time,
    copy_between_rings,
    cuda,
)
from insitu_tune.advection.kernels.cuda_memory import (
    choose_gpu,
    run_on_gpu,
    upload_fields,
)
from insitu_tune.advection.kernels.pages import take_out
from insitu_tune.advection.kernels.trail import Trail
from insitu_tune.advection.records import MOVING, POINT, Records
from insitu_tune.advection.tables import Later, Tables, describe_storage

if TYPE_CHECKING:
    from insitu_tune.advection.domain import Domain

_CHUNK = 1 << 20  # particles in one grid of threads; it fills a GPU and bounds the buffers
_TRAIL_POINTS = 1 << 23


class CudaKernel:
    """Keeps the set in hand in a ring: a launch takes from its head and appends at its tail."""

    def __init__(self, domain: Domain, integration: Integration) -> None:
        self._integration = integration
        self._head = self._count = 0
        self._ring: Any = None
        self._transit: Any = None  # arrivals on their way in, and leavers on their way out
        self._arrivals: list[Records] = []
        self._trail = Trail(integration.record_every, _TRAIL_POINTS)
        level, boxes = integration.later, domain.tables.own_boxes
        fields = [*domain.fields, *(level.fields if level else ())]
        with ExitStack() as stack:
            stack.enter_context(choose_gpu(device_address(fields), domain.node_rank))
            cuda.synchronize()  # the simulation may still be writing the field
            self._fields = upload_fields(fields)
            storage = describe_storage(self._fields[: len(boxes)], boxes)
            *arrays, first_box = domain.tables._replace(storage=storage)
            self._tables = Tables._make([*map(cuda.to_device, arrays), first_box])
            self._later = level and Later(
                cuda.to_device(describe_storage(self._fields[len(boxes) :], boxes)),
                float(integration.first_step),
                level.per_step,
            )
            self._points = cuda.device_array(1, POINT)
            self._tallies = cuda.to_device(np.zeros(4, np.int64))
            self._leave_gpu = stack.pop_all()

    @property
    def in_hand(self) -> int:
        return self._count + sum(map(len, self._arrivals))

    def add(self, page: Records) -> None:
        self._arrivals.append(page)

    def launch(self, launch_size: int | None, batch_size: int | None) -> Iterator[Outcome]:
        self._upload_arrivals()
        left = min(launch_size or self._count, self._count)
        while left:
            count = min(left, _CHUNK)
            yield self._advance(count, batch_size or self._integration.steps)
            left -= count

    def close(self) -> None:
        del self._ring, self._transit, self._fields, self._tables, self._tallies
        del self._later, self._points
        self._leave_gpu.close()

    def _advance(self, count: int, batch: int) -> Outcome:
        last_step, step_size, every, *_ = self._integration
        batch, most_points = self._trail.plan(count, batch)
        if most_points > len(self._points):
            self._points = cuda.device_array(most_points, POINT)
        buffers = self._ring, self._transit, self._points, self._tallies
        places = self._head, count, self._head + self._count
        task = step_size, last_step, batch, every
        self._tallies.copy_to_device(np.zeros(4, np.int64))
        work = count, self._tables, buffers, places, task
        if self._later:
            run_on_gpu(advance_ring_in_time, *work, self._later)
        else:
            run_on_gpu(advance_ring, *work)
        _, left, steps, recorded = self._tallies.copy_to_host().tolist()
        self._head = (self._head + count) % len(self._ring)
        self._count -= left
        outcome = take_out(_fetch(self._transit, left), steps)[1]
        return outcome._replace(points=_fetch(self._points, recorded))

    def _upload_arrivals(self) -> None:
        if self._arrivals:
            self._make_room(self.in_hand)
        while self._arrivals:
            page = self._arrivals.pop(0)
            self._transit[: len(page)].copy_to_device(page)
            tail = self._head + self._count
            run_on_gpu(
                copy_between_rings, len(page), (self._transit, self._ring), 0, len(page), tail
            )
            self._count += len(page)

    def _make_room(self, count: int) -> None:
        """The ring must hold the set in hand, and the survivors of one chunk behind it."""
        if self._ring is not None and count + min(count, _CHUNK) <= len(self._ring):
            return
        count += count // 2
        ring = cuda.device_array(count + min(count, _CHUNK), MOVING)
        if self._count:
            run_on_gpu(
                copy_between_rings, self._count, (self._ring, ring), self._head, self._count, 0
            )
        self._ring, self._head = ring, 0
        self._transit = cuda.device_array(min(len(ring), _CHUNK), MOVING)


def _fetch(buffer: Any, count: int) -> Records:
    records = np.empty(count, buffer.dtype)
    if count:
        buffer[:count].copy_to_host(records)
    return records
