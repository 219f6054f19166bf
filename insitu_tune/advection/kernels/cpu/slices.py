"""Share the chunks of a launch among threads, as slices of their pages.

A particle is advanced in place, and its steps do not depend on its neighbours in the page. So a
page is the same after a chunk, to the bit, however it was sliced. Work is counted in steps.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.backend.simd import WIDTH
from insitu_tune.advection.kernels.cpu.lanes import COUNT, LANES
from insitu_tune.advection.kernels.cpu.workers import Task, Workers
from insitu_tune.advection.records import NO_POINTS, POINT, Records, join

# Takes the lanes, a page, the most steps and room for points. Counts the steps, and the points.
PageAdvancer = Callable[[Any, Records, int, Records], tuple[int, int]]

_LOAD_WORK = 2  # putting a particle into a lane and taking it out costs about this many steps
_SHARED_WORK = 1 << 14  # the least that repays waking a thread
_START_WORK = 1 << 15  # what a call must have for each thread, to repay starting it
_LEAST_SLICE_WORK, _MOST_SLICE_WORK = _SHARED_WORK // 2, 1 << 19
_FULL_SLICE = 8 * COUNT  # particles; the lanes run empty at the end of each slice
_MOST_PAGES_AHEAD = 8  # each may hold a buffer of points
_CACHE_LINE = 64


def new_lanes() -> Any:
    """Return one thread's lanes, which start on a cache line."""
    memory = np.zeros(LANES.itemsize + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + LANES.itemsize].view(LANES)


def is_worth_sharing(particles: int, steps: float) -> bool:
    """Whether threads would save time, if each of these particles took all of `steps`."""
    return particles > WIDTH and particles * (steps + _LOAD_WORK) >= _SHARED_WORK


class _Chunk(NamedTuple):
    """A chunk under way. A slice gives the steps that it took, and its part of `points`."""

    points: Records
    done: list[tuple[int, Records]]
    tasks: list[Task]


class ThreadedAdvancer:
    """Advances pages on at most `threads` threads, and on fewer while there is little work.

    Args:
        lanes: The calling thread's.
        every: The fewest steps between two points of a particle; 0 if none are recorded.
    """

    def __init__(self, advance_page: PageAdvancer, lanes: Any, threads: int, every: int) -> None:
        self._advance_page, self._threads, self._every = advance_page, threads, every
        self._workers = Workers(lanes, new_lanes)
        self._ahead: dict[int, _Chunk] = {}  # by the identity of the page
        self._work = 0  # in this call so far
        self._mean_steps = 1.0  # of a particle, in the latest chunk or trial slice

    def look_ahead(
        self, pages: Iterable[Records], first_chunk: Callable[[int], int]
    ) -> Iterator[Records]:
        """Yield the pages, with the first chunks of the next few already begun.

        The workers then have work while the calling thread compacts a page and talks to MPI.

        Args:
            first_chunk: Returns the steps of a page's first chunk, from its length.
        """
        window: deque[Records] = deque()
        for page in pages:
            if is_worth_sharing(len(page), steps := first_chunk(len(page))):
                self._ahead[id(page)] = self._begin(page, steps)
            window.append(page)
            if len(window) > min(self._threads, _MOST_PAGES_AHEAD):
                yield window.popleft()
        while window:
            yield window.popleft()

    def advance(self, page: Records, steps: int) -> tuple[int, Records]:
        """Advance each particle in place by at most `steps`. Return the steps taken, and points."""
        begun = self._ahead.pop(id(page), None)
        points, done, tasks = begun or self._begin(page, steps)
        done += map(self._workers.result, tasks)
        taken = sum(count for count, _ in done)
        self._work += taken + _LOAD_WORK * len(page)
        self._mean_steps = taken / len(page)
        parts = [part for _, part in done]
        if sum(map(len, parts)) < len(points):  # copied, to free the room that was not used
            points = join([NO_POINTS, *parts])
        return taken, points

    def close(self) -> None:
        self._workers.close()
        self._ahead.clear()

    def _begin(self, page: Records, steps: int) -> _Chunk:
        room = -(-steps // self._every) if self._every else 0
        points = np.empty(room * len(page), POINT) if room else NO_POINTS
        chunk, advance_page, workers = _Chunk(points, [], []), self._advance_page, self._workers

        def advance_slice(start: int, stop: int, lanes: Any) -> tuple[int, Records]:
            own = points[room * start : room * stop]
            taken, recorded = advance_page(lanes, page[start:stop], steps, own)
            return taken, own[:recorded]

        # Particles may leave long before `steps`. While the rest seems too little to share, this
        # thread tries growing slices alone. The first risks a small part of the call's time.
        start, size = 0, max(max(_SHARED_WORK, self._work // 16) // (steps + _LOAD_WORK), WIDTH)
        while not (helpers := self._helpers(len(page) - start, steps)):
            stop = start + size if start + 2 * size <= len(page) else len(page)
            chunk.done.append(advance_slice(start, stop, workers.scratch))
            if stop == len(page):
                return chunk
            self._mean_steps = chunk.done[-1][0] / size
            start, size = stop, 4 * size
        for first, stop in pairwise(self._cuts(start, len(page), steps)):
            chunk.tasks.append(workers.submit(partial(advance_slice, first, stop)))
        workers.grow(helpers)
        return chunk

    def _helpers(self, particles: int, steps: int) -> int:
        """Return how many threads besides this one are worth having for these particles."""
        if not is_worth_sharing(particles, mean := min(self._mean_steps, steps)):
            return 0
        work = self._work + int(particles * (mean + _LOAD_WORK))
        repaid = min(work // _START_WORK, self._threads)
        return max(repaid - 1, self._workers.started)

    def _cuts(self, start: int, stop: int, steps: int) -> Iterator[int]:
        """Yield the bounds of slices that shrink, so that the threads end together.

        This is guided self-scheduling: a slice is half of a thread's share of what is left.
        """
        count, threads = stop - start, self._threads
        mean, longest = min(self._mean_steps, steps) + _LOAD_WORK, steps + _LOAD_WORK
        # The unit fills the lanes, unless fewer particles would divide better among the threads.
        units = threads * -(-count // (threads * COUNT))
        unit = WIDTH * -(-count // (units * WIDTH))
        # The mean is only a guess, so it may not leave a thread without slices.
        least = min(_LEAST_SLICE_WORK / mean, count / (2 * threads))
        least = max(least, _LEAST_SLICE_WORK / longest)
        most = max(_MOST_SLICE_WORK / mean, _FULL_SLICE)
        while start < stop:
            yield start
            size = max(min((stop - start) / (2 * threads), most), least)
            start += unit * int(-(-size // unit))
        yield stop
