"""The built-in fields: flows in the unit cube, with speeds up to about 1."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.files.field import Corner, Field

DEFAULT_SIZE = 64
_SLAB_POINTS = 1 << 16  # computed at once; it bounds the temporary arrays

Values = NDArray[Any]
Flow = Callable[[Values, Values, Values], tuple[Values, Values, Values]]


def tank(x: Values, y: Values, z: Values) -> tuple[Values, Values, Values]:
    """Two jets enter through the wall x=0, drive a slow roll, and leave through the lid."""
    u = 0.2 * np.sin(np.pi * x) * np.cos(np.pi * z) + 0 * y
    v = np.zeros_like(u)
    w = -0.2 * np.cos(np.pi * x) * np.sin(np.pi * z) + v
    width = 0.06 + 0.12 * x
    for inlet in (0.3, 0.7):
        dy, dz = y - inlet, z - 0.3
        jet = (1 - x * x) * 0.06 / width * np.exp(-(dy * dy + dz * dz) / (width * width))
        spread = 0.12 * jet / width
        u, v, w = u + jet, v + spread * dy * 4 * y * (1 - y), w + spread * dz * 4 * z * (1 - z)
    dx, dy, dz = 0.8 - x, 0.5 - y, 1.1 - z
    distance = np.sqrt(dx * dx + dy * dy + dz * dz)
    pull = 0.008 / (distance * distance * distance)
    return u + pull * dx * 4 * x * (1 - x), v + pull * dy * 4 * y * (1 - y), w + pull * dz * z


def tokamak(x: Values, y: Values, z: Values) -> tuple[Values, Values, Values]:
    """Helical lines round a torus of radius 0.3, with a ripple that keeps them from closing."""
    major = 0.3
    x, y, z = x - 0.5, y - 0.5, z - 0.5
    radius_squared = x * x + y * y
    outward = (radius_squared - major * major) / (2 * major)  # about the distance from the ring
    minor_squared = outward * outward + z * z
    turn = 2 * major / (radius_squared + major * major)
    twist = 2.4 * np.exp(-minor_squared / 0.05) * (1 + 0.1 * (x * x - y * y) / (major * major))
    inward = twist * z / major
    rise = twist * outward * radius_squared / (major * major)
    return -turn * y - inward * x, turn * x - inward * y, rise


def turbulence(x: Values, y: Values, z: Values, time: float = 0.0) -> tuple[Values, Values, Values]:
    """Divergence-free eddies with Kolmogorov's spectrum. `time` moves them."""
    velocity: list[Any] = [0.0, 0.0, 0.0]
    for waves, amplitudes, phases, drift in _eddies():
        angles = [
            k * s + p for k, s, p in zip(waves, (x, y, z), phases + drift * time, strict=True)
        ]
        for component, amplitude in enumerate(amplitudes):
            a, b, c = (np.sin(t) if n == component else np.cos(t) for n, t in enumerate(angles))
            velocity[component] = velocity[component] + (amplitude * a * b) * c
    return velocity[0], velocity[1], velocity[2]


@cache
def _eddies() -> list[tuple[Values, Values, Values, Values]]:
    random = np.random.RandomState(2021)  # the one generator whose stream numpy never changes
    eddies = []
    for scale in np.geomspace(1.5, 12, 16):
        waves = np.pi * np.maximum(np.round(scale * random.uniform(0.4, 1.2, 3)), 1)
        direction = np.cross(waves, random.normal(size=3))
        amplitudes = 0.33 * scale ** (-1 / 3) * direction / np.linalg.norm(direction)
        # Eddies in phase with the walls do not cross them; only the small ones carry fluid out.
        free = scale > 5
        phases = np.where(free, random.uniform(0, 2 * np.pi, 3), np.pi * random.randint(2, size=3))
        eddies.append((waves, amplitudes, phases, random.normal(size=3) * scale / 4))
    return eddies


_FLOWS: dict[str, tuple[Flow, tuple[Corner, Corner]]] = {
    "tank": (tank, ((0.02, 0.2, 0.2), (0.22, 0.4, 0.4))),  # at an inlet
    "tokamak": (tokamak, ((0.7, 0.4, 0.4), (0.9, 0.6, 0.6))),  # across the ring
    "turbulence": (turbulence, ((0.25, 0.4, 0.4), (0.45, 0.6, 0.6))),
}
NAMES = tuple(_FLOWS)


def built_in_field(name: str, size: int = DEFAULT_SIZE) -> Field:
    """Return a field of `size` points an axis, computed only where it is read."""
    flow, region = _FLOWS[name]
    line = np.linspace(0.0, 1.0, size)
    return Field(name, [line] * 3, partial(_sample, flow, line), region)


def _sample(flow: Flow, line: Values, window: Window) -> NDArray[np.float32]:
    x, y, z = np.ix_(*(line[part] for part in window))
    velocity = np.empty((x.size, y.size, z.size, 3), np.float32)
    layers = max(_SLAB_POINTS // (y.size * z.size), 1)
    for first in range(0, x.size, layers):
        slab = slice(first, first + layers)
        for component, values in enumerate(flow(x[slab], y, z)):
            velocity[slab, :, :, component] = values
    return velocity
