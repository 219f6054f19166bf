"""Small fields, ways to cut them, and an RK4 that shares no code with the engine."""

import itertools
from typing import NamedTuple

import numpy as np

from insitu_tune.advection import Block


class Grid(NamedTuple):
    coords: list
    velocity: np.ndarray

    def block(self, window=(slice(None),) * 3, ghosts=0, listed=False):
        """Copy a window out, inside `ghosts` layers of NaN."""
        lines = [line[part] for line, part in zip(self.coords, window, strict=True)]
        pad = [(ghosts, ghosts)] * 3
        values = np.pad(self.velocity[tuple(window)], [*pad, (0, 0)], constant_values=np.nan)
        spacing = [line[1] - line[0] for line in self.coords]
        if listed or not all(np.allclose(np.diff(c, 2), 0) for c in self.coords):
            below, above = np.arange(-ghosts, 0), np.arange(1, ghosts + 1)
            lines = [np.concatenate([line[0] + below, line, line[-1] + above]) for line in lines]
            return Block(values, coords=lines, ghosts=ghosts)
        origin = [line[0] - ghosts * step for line, step in zip(lines, spacing, strict=True)]
        return Block(values, origin=origin, spacing=spacing, ghosts=ghosts)

    def cut(self, counts, shared=1, **options):
        """Cut into blocks whose neighbours share `shared` layers of points."""
        parts = []
        for line, count in zip(self.coords, counts, strict=True):
            edges = [n * (len(line) - 1) // count for n in range(count)] + [len(line)]
            parts.append([slice(a, b + shared) for a, b in itertools.pairwise(edges)])
        return [self.block(window, **options) for window in itertools.product(*parts)]


def sampled(flow, shape=(21, 11, 11), low=(0, 0, 0), high=(2, 1, 1), dtype=float, stretch=1.0):
    coords = [
        a + (b - a) * np.linspace(0, 1, n) ** stretch
        for a, b, n in zip(low, high, shape, strict=True)
    ]
    x, y, z = np.meshgrid(*coords, indexing="ij")
    return Grid(coords, np.stack([c + 0 * x for c in flow(x, y, z)], axis=-1).astype(dtype))


def along_x(x, y, z):
    return 1.0, 0.0, 0.0


def rotation(x, y, z):
    """Rigid, about the middle of the default box. Trilinear interpolation of it is exact."""
    return 0.5 - y, x - 1.0, 0.0


def swirl(x, y, z):
    """Passes through all blocks, and carries some particles out."""
    return 2 * (0.5 - y) + 0.2 * np.sin(5 * z), (x - 1) / 2 + 0.1 * z, 0.3 * np.cos(3 * x) * (1 - z)


def scattered(count, low=(0, 0, 0), high=(2, 1, 1)):
    return np.random.default_rng(count).uniform(low, high, (count, 3))


def share(blocks, comm):
    return blocks[comm.rank :: comm.size]


def reference(grid, seeds, steps, step_size):
    """Return end points and steps taken, as the docs define them."""
    low, high = np.array([(line[0], line[-1]) for line in grid.coords]).T

    def velocity(points):
        cells, weights = [], []
        for line, x in zip(grid.coords, points.clip(low, high).T, strict=True):
            cells.append((np.searchsorted(line, x, "right") - 1).clip(max=len(line) - 2))
            fraction = (x - line[cells[-1]]) / np.diff(line)[cells[-1]]
            weights.append((1 - fraction, fraction))
        return sum(
            (weights[0][i] * weights[1][j] * weights[2][k])[:, None]
            * grid.velocity[cells[0] + i, cells[1] + j, cells[2] + k]
            for i, j, k in itertools.product((0, 1), repeat=3)
        )

    x, taken, going = np.array(seeds, float), np.zeros(len(seeds), int), np.ones(len(seeds), bool)
    for _ in range(steps):
        k1 = velocity(x)
        k2 = velocity(x + step_size / 2 * k1)
        k3 = velocity(x + step_size / 2 * k2)
        end = x + step_size / 6 * (k1 + 2 * k2 + 2 * k3 + velocity(x + step_size * k3))
        going &= ((end >= low) & (end <= high)).all(axis=1)
        x[going] = end[going]
        taken += going
    return x, taken


def assert_same_paths(first, second):
    if first is not None:
        for name in ("ids", "offsets", "positions", "times", "status", "backward_status"):
            np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)


def assert_same(first, second):
    """To the bit. On ranks that gathered nothing there is nothing to compare."""
    if first is not None:
        for name in ("ids", "positions", "steps", "status"):
            np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)
