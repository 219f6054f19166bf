"""Random flows of several kinds, so that a model trained on replays meets more than three."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from insitu_tune.advection import Block, Domain
from insitu_tune.files import analytic
from insitu_tune.files.loading import LoadedField, load_field

Points = NDArray[np.float64]  # in the unit cube, indexed [i, j, k, component]
_Flow = Callable[[Points, np.random.Generator], Points]


def eddies(at: Points, random: np.random.Generator, closed: bool) -> Points:
    """Divergence-free Fourier modes of unit speed. If `closed`, none crosses a wall."""
    lines = at[:, :1, :1, 0], at[:1, :, :1, 1], at[:1, :1, :, 2]
    velocity, finest = np.zeros_like(at), random.uniform(1.5, 7)
    for scale in np.geomspace(1, finest, random.integers(2, 7)):
        waves = np.pi * np.maximum(np.round(scale * random.uniform(0.5, 1.5, 3)), 1)
        direction = np.cross(waves, random.normal(size=3))
        phases = np.pi * (random.integers(2, size=3) if closed else random.uniform(0, 2, 3))
        angles = [k * line + p for k, line, p in zip(waves, lines, phases, strict=True)]
        for n, amplitude in enumerate(direction / np.linalg.norm(direction) / math.sqrt(scale)):
            a, b, c = (np.sin(t) if axis == n else np.cos(t) for axis, t in enumerate(angles))
            velocity[..., n] += amplitude * a * b * c
    return np.asarray(velocity / np.sqrt((velocity**2).sum(axis=-1).mean()))


def cells(at: Points, random: np.random.Generator) -> Points:
    """Convection in a box, which particles may or may not leave."""
    return eddies(at, random, closed=random.random() < 0.6)


def channel(at: Points, random: np.random.Generator) -> Points:
    """A wind through the box, with shear and gusts."""
    along, across, _ = random.permutation(3)
    wind = np.eye(3)[along] + random.choice([0, 0.4]) * random.normal(size=3)
    shear = (0.02 + at[..., across, None]) ** random.uniform(0, 0.7)
    return np.asarray(wind * shear + random.uniform(0, 0.5) * eddies(at, random, closed=False))


def swirl(at: Points, random: np.random.Generator) -> Points:
    """A vortex, from rigid rotation to a narrow core, with some flow along its axis."""
    axis = np.eye(3)[random.integers(3)] + random.choice([0, 0.5]) * random.normal(size=3)
    turning = np.cross(axis, at - random.normal(0.5, random.choice([0.01, 0.15]), 3))
    core = 1 + (turning**2).sum(axis=-1, keepdims=True) / 10 ** random.uniform(-2, 0.5)
    stirring = random.choice([0, 0.03]) * eddies(at, random, closed=True)
    return np.asarray(turning / core + random.choice([0, 0.05]) * axis + stirring)


def room(at: Points, random: np.random.Generator) -> Points:
    """Narrow jets in a slow circulation, so that the top speed is far over the usual one."""
    velocity = 10 ** random.uniform(-1.7, -0.6) * eddies(at, random, closed=True)
    for _ in range(random.integers(1, 4)):
        direction = np.eye(3)[random.integers(3)] * random.choice([-1, 1])
        off_axis = np.cross(direction, at - random.uniform(0.1, 0.9, 3))
        width = random.uniform(0.05, 0.15)
        velocity += direction * np.exp(-(off_axis**2).sum(axis=-1, keepdims=True) / width**2)
    return velocity


def patches(at: Points, random: np.random.Generator) -> Points:
    """Flow in a part of the box, and still or slow fluid in the rest."""
    level = eddies(at, random, closed=False)[..., :1]
    inside = level > np.quantile(level, random.uniform(0.4, 0.95))
    return np.where(inside, 1.0, random.choice([0, 0.02])) * channel(at, random)


_FLOWS: dict[str, _Flow] = {f.__name__: f for f in (cells, channel, swirl, room, patches)}
NAMES = (*analytic.NAMES, *_FLOWS)


def graded_line(points: int, grading: float, random: np.random.Generator) -> Points:
    """Points from 0 to 1, whose spacing swings about its mean by the share `grading`."""
    even, wave = np.linspace(0, 1, points), np.pi * random.integers(1, 3)
    return np.asarray(even + grading * np.sin(wave * even) / wave)


def random_field(name: str, random: np.random.Generator, least_points: int) -> LoadedField:
    """Return a flow of this kind on a random grid, with a random region or else the usual one."""
    size = round(math.exp(random.uniform(math.log(least_points), math.log(128))))
    if name in analytic.NAMES:
        field = load_field(f"{name}:{size}", comm=MPI.COMM_SELF)
    else:
        lengths = 2 ** random.uniform(-0.6, 0.6, 3)
        shape = np.maximum(min(size, 64) * lengths, least_points).astype(int).tolist()
        grading = random.choice([0.0, 0.9])
        lines = [graded_line(points, grading * random.uniform(-1, 1), random) for points in shape]
        at: Any = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
        velocity = (_FLOWS[name](at, random) * lengths).astype(np.float32)
        blocks = [Block(velocity, coords=[a * b for a, b in zip(lines, lengths, strict=True)])]
        domain = Domain(blocks, comm=MPI.COMM_SELF)
        field = LoadedField(name, tuple(shape), blocks, domain, None, "")
    if random.random() < 0.6:
        return field
    low, high = field.domain.bounds
    width = random.uniform(0.08, 0.35)
    start = random.uniform(0, 1 - width, 3)
    corners: Any = tuple(tuple(low + share * (high - low)) for share in (start, start + width))
    return field._replace(region=corners)
