"""Room for the points of paths, which a kernel fills one leg of a launch at a time."""

from typing import Any

import numpy as np

from insitu_tune.advection.kernels.jit import inlined
from insitu_tune.advection.records import NO_POINTS, POINT, Records, as_points


class Trail:
    """A leg is so short that its points must fit, so compiled code never asks for more room.

    Attributes:
        every: A point is recorded after each step whose number is a multiple of this; 0 is none.
        count: The points recorded in this leg.
    """

    def __init__(self, every: int, capacity: int) -> None:
        self.every, self.count = every, 0
        self._capacity = capacity
        self._points = NO_POINTS

    def plan(self, particles: int, steps: int) -> tuple[int, int]:
        """Return how many of `steps` fit in one leg, and the most points that it can record."""
        if not self.every:
            return steps, 0
        each = min(max(self._capacity // particles, 1), -(-steps // self.every))
        return min(steps, each * self.every), each * particles

    def start_leg(self, particles: int, steps: int) -> int:
        """Make room in host memory. Return how many of `steps` the leg may take."""
        steps, points = self.plan(particles, steps)
        if points > len(self._points):
            self._points = np.empty(points, POINT)
        return steps

    @property
    def room(self) -> Records:
        return self._points[self.count :] if self.count else self._points

    def note(self, page: Records, rows: Any) -> None:
        """Record those of `rows` that are due, given that each has just taken a step."""
        if self.every:
            due = page[rows[page["steps"][rows] % self.every == 0]]
            self.room[: len(due)] = as_points(due)
            self.count += len(due)

    def end_leg(self) -> Records:
        count, self.count = self.count, 0
        return self._points[:count].view(np.uint8).copy().view(POINT) if count else NO_POINTS


@inlined
def put_point(point: Any, particle_id: int, steps: int, x: float, y: float, z: float) -> None:
    point["id"], point["steps"] = particle_id, steps
    point["position"][0], point["position"][1], point["position"][2] = x, y, z
