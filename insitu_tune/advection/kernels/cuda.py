"""The `cuda` kernel: the set in hand stays on the GPU, and only leavers come back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu_tune.advection.kernels import Integration, Outcome
from insitu_tune.advection.kernels.cuda_code import (
    STEPS,
    GpuTables,
    Launch,
    advance_ring,
    advance_ring_in_time,
    gather,
)
from insitu_tune.advection.kernels.cuda_device import Buffer, Gpu, cuda
from insitu_tune.advection.kernels.cuda_memory import upload, upload_fields
from insitu_tune.advection.kernels.pages import take_out
from insitu_tune.advection.kernels.trail import Trail
from insitu_tune.advection.mesh.rectilinear import describe_storage
from insitu_tune.advection.records import MOVING, POINT, Records, in_pages

if TYPE_CHECKING:
    from insitu_tune.advection.mesh.domain import Domain

_CHUNK = 1 << 20  # particles in one grid of threads; it fills a GPU and bounds the buffers
_TRAIL_POINTS = 1 << 23


def compile_for(levels: Sequence[Domain], unsteady: bool, announce: bool) -> None:
    """Load all that a call may launch onto the GPU that it will use."""
    parts = (part for level in levels for field in level.fields for part in field)
    with closing(Gpu(parts, levels[0].node_rank)):
        for function in (advance_ring_in_time if unsteady else advance_ring, gather):
            function.compile(announce)


class CudaKernel:
    """Keeps the set in hand in a ring: a launch takes from its head and appends at its tail."""

    def __init__(self, domain: Domain, integration: Integration) -> None:
        self._integration = integration
        self._head = self._count = self._capacity = self._point_capacity = 0
        self._ring: Buffer
        self._leavers: Buffer
        self._points: Buffer
        self._arrivals: list[Records] = []
        self._trail = Trail(integration.record_every, _TRAIL_POINTS)
        self._totals = np.zeros(STEPS + 1, np.int64)  # the tallies after the last launch
        level, t = integration.later, domain.tables
        fields, boxes = [*domain.fields, *(level.fields if level else ())], t.own_boxes
        with ExitStack() as stack:
            self._gpu = gpu = stack.enter_context(closing(Gpu(chain(*fields), domain.node_rank)))
            cuda.synchronize()  # the simulation may still be writing the field, on any stream
            fields = list(upload_fields(gpu, fields))
            storage = describe_storage(fields[: len(boxes)], boxes)
            arrays: list[Any] = [*t._replace(storage=storage)[:-1]]
            if level:
                arrays.append(describe_storage(fields[len(boxes) :], boxes))
            addresses = upload(gpu, arrays)
            self._later = level and (addresses.pop(), float(integration.first_step), level.per_step)
            sizes = map(len, (t.coords[0], t.boxes, t.bin_starts, t.bin_members, boxes))
            self._tables = GpuTables._make([tuple(addresses), *sizes, t.first_box])
            self._tallies = gpu.allocate(self._totals.nbytes)
            self._tallies.write(self._totals)
            stack.pop_all()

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
        self._gpu.close()

    def _advance(self, count: int, batch: int) -> Outcome:
        last_step, step_size, every, *_ = self._integration
        batch, most_points = self._trail.plan(count, batch)
        if most_points > self._point_capacity:
            if self._point_capacity:
                self._points.free()
            self._points = self._gpu.allocate(most_points * POINT.itemsize)
            self._point_capacity = most_points
        before = self._totals
        launch = Launch(
            ring=self._ring.address,
            leavers=self._leavers.address,
            points=self._points.address if every else 0,
            tallies=self._tallies.address,
            capacity=self._capacity,
            head=self._head,
            particles=count,
            tail=self._head + self._count,
            before=tuple(before[:STEPS].tolist()),
        )
        work = self._tables, launch, (step_size, last_step, batch, every)
        if self._later:
            advance_ring_in_time.launch(count, *work, self._later)
        else:
            advance_ring.launch(count, *work)
        self._totals = self._tallies.read(np.empty_like(before))
        _, left, recorded, steps = (self._totals - before).tolist()
        self._head = (self._head + count) % self._capacity
        self._count -= left
        outcome = take_out(self._leavers.read(np.empty(left, MOVING)), steps)[1]
        if recorded:
            return outcome._replace(points=self._points.read(np.empty(recorded, POINT)))
        return outcome

    def _upload_arrivals(self) -> None:
        if self._arrivals:
            self._make_room(self.in_hand)
        for page in in_pages(self._arrivals):
            for done, place, count in self._stretches(self._head + self._count, len(page)):
                self._ring.write(page[done : done + count], place * MOVING.itemsize)
            self._count += len(page)

    def _make_room(self, count: int) -> None:
        """The ring must hold the set in hand, and the survivors of one chunk behind it."""
        if count + min(count, _CHUNK) <= self._capacity:
            return
        count += count // 2
        capacity, size = count + min(count, _CHUNK), MOVING.itemsize
        ring = self._gpu.allocate(capacity * size)
        if self._capacity:
            for done, place, moved in self._stretches(self._head, self._count):
                self._ring.copy_to(ring, moved * size, place * size, done * size)
            self._ring.free()
            self._leavers.free()
        self._ring, self._capacity, self._head = ring, capacity, 0
        self._leavers = self._gpu.allocate(min(count, _CHUNK) * size)

    def _stretches(self, first: int, count: int) -> list[tuple[int, int, int]]:
        """Split a run of the ring where it wraps: the particles before, the place, the length."""
        place = first % self._capacity
        unwrapped = min(count, self._capacity - place)
        return [
            part for part in [(0, place, unwrapped), (unwrapped, 0, count - unwrapped)] if part[2]
        ]
