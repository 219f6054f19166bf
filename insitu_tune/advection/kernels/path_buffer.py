"""Room for the points that an observer records, which a kernel fills a chunk at a time."""

from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import inlined
from insitu_tune.advection.records import NO_POINTS, POINT, Records


def plan_chunk(particles: int, steps: int, every: int, capacity: int) -> tuple[int, int]:
    """Return how many of `steps` a chunk may take, and the most points that it can record.

    A chunk is so short that its points must fit, so compiled code never asks for more room.

    Args:
        every: The fewest steps between two points of a particle; 0 if none are recorded.
    """
    if not every:
        return steps, 0
    each = min(max(capacity // particles, 1), -(-steps // every))
    return min(steps, each * every), each * particles


class PathBuffer:
    """The points of one chunk, in host memory. Whoever fills `room` adds to `count`."""

    def __init__(self) -> None:
        self.count = 0
        self._points = self._adopted = NO_POINTS

    def reserve(self, points: int) -> None:
        if points > len(self._points):
            self._points = np.empty(points, POINT)

    @property
    def room(self) -> Records:
        return self._points[self.count :] if self.count else self._points

    def adopt(self, points: Records) -> None:
        """Hold all of a chunk's points, which were recorded elsewhere than in `room`."""
        self._adopted, self.count = points, len(points)

    def take(self) -> Records:
        """Return the points for the caller to keep, and empty the buffer."""
        count, self.count = self.count, 0
        if len(self._adopted):
            points, self._adopted = self._adopted, NO_POINTS
            return points
        return self._points[:count].view(np.uint8).copy().view(POINT)


@inlined
def put_point(point: Any, particle_id: int, sequence: int, position: Any) -> None:
    point["id"], point["sequence"] = particle_id, sequence
    for axis in range(3):
        point["position"][axis] = position[axis]
