"""The benchmarks' flow, and the three workloads on it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Case(NamedTuple):
    points: int  # along each axis of the unit cube
    particles: int
    steps: int

    def __str__(self) -> str:
        return f"{self.points}³, {self.particles:,} x {self.steps:,}"


CASES = (Case(128, 20_000, 1_000), Case(128, 1_000_000, 20), Case(256, 100_000, 200))


def velocity(line: NDArray[np.float64]) -> NDArray[np.float32]:
    """Eight closed, divergence-free cells with a top speed of 1, at `line` along each axis."""
    sines, cosines = (
        np.ix_(*[np.sin(2 * np.pi * line)] * 3),
        np.ix_(*[np.cos(2 * np.pi * line)] * 3),
    )
    field = np.empty((len(line),) * 3 + (3,), np.float32)
    for axis in range(3):
        field[..., axis] = sines[axis] * (cosines[(axis + 1) % 3] - cosines[(axis + 2) % 3]) / 2
    return field


def velocity_at(points: NDArray[Any]) -> NDArray[np.float32]:
    """The same flow, at any points."""
    sines, cosines = np.sin(2 * np.pi * points), np.cos(2 * np.pi * points)
    return np.asarray(sines * (np.roll(cosines, -1, -1) - np.roll(cosines, -2, -1)) / 2, np.float32)


def seeds(count: int) -> NDArray[np.float64]:
    """In random order, and exact in float32, so that every contender starts alike."""
    return np.random.default_rng(0).random((count, 3), np.float32).astype(np.float64)
