"""The queue of active particles in host memory, and its compaction after a launch."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from insitu_tune.advection.backend.jit import array_of, compiled
from insitu_tune.advection.kernels.interface import LaunchResult
from insitu_tune.advection.records import ACTIVE, DEPARTED, FINISHED, MOVING, Records, join
from insitu_tune.advection.schedule import particles_to_launch

_NONE_FINISHED, _NONE_DEPARTED = np.empty(0, FINISHED), np.empty(0, MOVING)


class ActiveQueue:
    """Moving particles, first in and first out, in pages joined up to `joined_size`."""

    def __init__(self, joined_size: int) -> None:
        self.count = 0
        self._joined_size = joined_size
        self._pages: deque[Records] = deque()

    def put(self, page: Records) -> None:
        if len(page):
            self._pages.append(page)
            self.count += len(page)

    def take(self, most: int | None) -> Iterator[Records]:
        """Yield the first `most` of those queued now, in pages."""
        left = particles_to_launch(most, self.count)
        while left:
            parts = [self._pop(left)]
            size = len(parts[0])
            while size < left and size + len(self._pages[0]) <= self._joined_size:
                parts.append(self._pop(left - size))
                size += len(parts[-1])
            left -= size
            self.count -= size
            yield join(parts)

    def _pop(self, most: int) -> Records:
        page = self._pages.popleft()
        if len(page) > most:
            self._pages.appendleft(page[most:])
        return page[:most]


def compact(page: Records, steps: int) -> tuple[Records, LaunchResult]:
    """Return the particles that are still active, in order, and those that are not."""
    finished_count, departed_count = _count_inactive(page)
    if not (finished_count or departed_count):
        return page, LaunchResult(_NONE_FINISHED, _NONE_DEPARTED, steps)
    finished, departed = np.empty(finished_count, FINISHED), np.empty(departed_count, MOVING)
    left = len(page) - finished_count - departed_count
    # A view of the rest would keep the whole page alive, so a page that has shrunk much is copied.
    shrink = left < 0.75 * _capacity(page)
    active = np.empty(left, MOVING) if shrink else page[:left]
    _partition(page, active, finished, departed)
    return active, LaunchResult(finished, departed, steps)


def _capacity(page: Records) -> float:
    return (page if page.base is None else page.base).nbytes / MOVING.itemsize


@compiled(array_of(MOVING))
def _count_inactive(page: Records) -> tuple[int, int]:
    finished = departed = 0
    for n in range(len(page)):
        finished += page[n]["status"] < ACTIVE
        departed += page[n]["status"] == DEPARTED
    return finished, departed


@compiled(array_of(MOVING), array_of(MOVING), array_of(FINISHED), array_of(MOVING))
def _partition(page: Records, active: Records, finished: Records, departed: Records) -> None:
    kept = ended = gone = 0
    for n in range(len(page)):
        particle = page[n]
        if particle["status"] == ACTIVE:
            active[kept] = particle
            kept += 1
        elif particle["status"] == DEPARTED:
            departed[gone] = particle
            gone += 1
        else:
            record = finished[ended]
            record["id"], record["steps"] = particle["id"], particle["steps"]
            record["block"], record["status"] = particle["block"], particle["status"]
            record["part"] = particle["part"]
            for axis in range(3):
                record["position"][axis] = particle["position"][axis]
            ended += 1
