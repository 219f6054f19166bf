"""Read the velocity from stored arrays, a window at a time."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.coordinates import CoordinateLine
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.meshes.geometry import centres

_SLAB_POINTS = 1 << 21  # unpacked at once, so that reading needs little more than the blocks


class ArrayReader:
    """Brings windows of the stored arrays to the form `[i, j, k, component]`.

    Args:
        meshes: Coordinates of every point, which must be straight in each window.
        directions: The axis along which each stored component points, as in "zyx".
        factors: What to multiply the velocity along an axis by.
        keeps_flat: Give three components even on a plane, as an axisymmetric field needs.
    """

    def __init__(
        self,
        parts: Sequence[Variable],
        shape: Sequence[int],
        letters: Sequence[str],
        level: int,
        meshes: Sequence[CoordinateLine],
        directions: str,
        factors: Mapping[str, float],
        keeps_flat: bool,
    ) -> None:
        self._parts, self._letters, self._level = parts, letters, level
        self._sizes = dict.fromkeys("xyzc", 1) | dict(zip(letters, shape, strict=True))
        self._meshes = [(line, line.read()) for line in meshes]
        # Slowest first, as in the file, so that filling the result is a plain copy.
        spatial = [letter for letter in letters if letter in ("x", "y", "z")]
        self._order = [letter for letter in "xyz" if letter not in spatial] + spatial
        self.dtype = np.result_type(*(part.real for part in parts))
        long = "".join(letter for letter in "xyz" if self._sizes[letter] > 1)
        slots = long if sorted(directions) == sorted(long) and not keeps_flat else "xyz"
        self.width = len(slots)
        # A component that the file lacks comes from the last slot, which stays 0.
        self._sources = [directions.index(c) if c in directions else 2 for c in slots]
        self._factors = {slots.index(c): factor for c, factor in factors.items() if factor != 1}
        self._faces = [np.subtract(part.shape, shape) for part in parts]
        for more, own in zip(self._faces, directions, strict=False):
            if any(map(np.any, self._faces)) and more.tolist() != [c == own for c in letters]:
                raise not_one_grid(parts)

    def read(self, window: Window) -> NDArray[Any]:
        wanted = dict(zip("xyz", window, strict=True))
        sizes = [self._sizes[letter] for letter in self._order]
        box = Box.from_window(tuple(wanted[letter] for letter in self._order), sizes)
        velocity = np.zeros((*box.shape, self.width), self.dtype)
        for slab in self._slabs(box) if velocity.size else ():
            self._fill(velocity[slab.within(box)], dict(zip(self._order, slab.window, strict=True)))
        return velocity.transpose(*map(self._order.index, "xyz"), 3)

    def _slabs(self, box: Box) -> Iterator[Box]:
        """Cut across the slowest axis, between chunks, so that none is unpacked twice."""
        axis = next(n for n, letter in enumerate(self._order) if self._sizes[letter] > 1)
        stored, chunks = self._letters.index(self._order[axis]), self._parts[0].chunks
        chunk = max(chunks[stored], 1) if stored < len(chunks) else 1
        step = max(_SLAB_POINTS // (math.prod(box.shape[axis + 1 :]) * chunk), 1) * chunk
        low, high = box.low[axis], box.high[axis]
        cuts = range((low // step + 1) * step, high, step)
        for start, stop in itertools.pairwise([low, *cuts, high]):
            yield box.along(axis, start, stop)

    def _fill(self, velocity: NDArray[Any], slab: dict[str, slice]) -> None:
        count = self._sizes["c"]
        others = {"t": slice(self._level, self._level + 1), "c": slice(0, count), "": slice(0, 1)}
        window = tuple((slab | others)[letter] for letter in self._letters)
        for line, coordinates in self._meshes:
            line.check_straight(coordinates, window, self._letters)
        for first, (part, more) in enumerate(zip(self._parts, self._faces, strict=True)):
            values = part.read(Box.from_window(window, part.shape).extended(more.tolist()).window)
            with np.errstate(all="ignore"):
                for axis in np.flatnonzero(more):
                    values = centres(values.swapaxes(0, axis)).swapaxes(0, axis)
            if count > 1:
                values = np.moveaxis(values, self._letters.index("c"), -1)
            velocity[..., first : first + count] = values.reshape(*velocity.shape[:3], count)
        if self._sources != sorted(self._sources):
            velocity[...] = velocity[..., self._sources]
        for slot, factor in self._factors.items():
            with np.errstate(all="ignore"):
                velocity[..., slot] *= factor


def not_one_grid(parts: Sequence[Variable]) -> InputError:
    return InputError(
        f"{' and '.join(part.label for part in parts)} are staggered: not on one grid, nor each "
        "on all the faces across its own axis; interpolate them to common points first"
    )
