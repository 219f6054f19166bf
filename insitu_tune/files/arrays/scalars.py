"""The scalars that lie on the grid of a velocity, in an HDF5, NetCDF or numpy file."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.field import GridScalar
from insitu_tune.meshes.velocity_arrays import missing_scalar


class StoredAxis(NamedTuple):
    """An axis of the velocity's arrays. `dim` is its name in the file, or ""."""

    letter: str
    size: int
    dim: str


class ArrayScalars(NamedTuple):
    """Finds scalars. One that lacks an axis, such as depth or time, is the same all along it.

    Attributes:
        axes: The velocity's, in the file's order, without that of the components.
        level: The time step.
    """

    variables: Mapping[str, Variable]
    axes: Sequence[StoredAxis]
    level: int
    coords: Sequence[NDArray[np.float64]]

    def find(self, name: str) -> GridScalar:
        if (variable := self.variables.get(name.lstrip("/"))) is None:
            fields = (each for each in self.variables.values() if each.rank > 1)
            raise missing_scalar(name, [each.name for each in fields if self._letters(each)])
        if not (letters := self._letters(variable)):
            grid = ", ".join(f"{axis.dim or axis.letter}={axis.size}" for axis in self.axes)
            raise InputError(
                f"{variable.label} is no scalar on the velocity's grid ({grid}), or does not name "
                "its axes to show how it lies on that"
            )
        return GridScalar(self.coords, partial(self._read, variable, letters))

    def _letters(self, variable: Variable) -> list[str]:
        """Return a letter for each axis, "" if its length is 1; or none unless it surely fits."""
        long = [n for n, size in enumerate(variable.shape) if size != 1]
        sizes, known = [variable.shape[n] for n in long], [a for a in self.axes if a.size > 1]
        dims = [variable.dims[n] if variable.dims else "" for n in long]
        fits: list[Sequence[StoredAxis]]
        if all(dims) and all(axis.dim for axis in known) and len(set(dims)) == len(dims):
            fits = [[axis for dim in dims for axis in known if axis.dim == dim]]
        else:
            fits = list(combinations(known, len(long)))
        fits = [each for each in fits if [axis.size for axis in each] == sizes]
        if len(fits) != 1 or not long:
            return []
        found = dict(zip(long, fits[0], strict=True))
        return [found[n].letter if n in found else "" for n in range(len(variable.shape))]

    def _read(self, variable: Variable, letters: Sequence[str], window: Window) -> NDArray[Any]:
        box = Box.from_window(window, [len(line) for line in self.coords])
        parts = dict(zip("xyz", box.window, strict=True))
        parts |= {"t": slice(self.level, self.level + 1), "": slice(0, 1)}
        values = variable.read(tuple(parts[letter] for letter in letters))
        order = np.argsort([letter if letter in ("x", "y", "z") else "" for letter in letters])
        shape = [n if letter in letters else 1 for letter, n in zip("xyz", box.shape, strict=True)]
        return np.broadcast_to(values.transpose(order).reshape(shape), box.shape)
