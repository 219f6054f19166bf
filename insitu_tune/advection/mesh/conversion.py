"""HaloBlocks of velocities that the kernels cannot read in place, kept up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import unbroadcast
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits


def is_plain_float(array: NDArray[Any]) -> bool:
    """Whether the kernels can read the values where they are, whatever any mask says."""
    return array.dtype in (np.float32, np.float64) and array.flags.aligned


class ConvertedArray:
    """A caller's array, as aligned floats in this machine's byte order with NaN where masked.

    Attributes:
        values: The source if it can be read in place, or else a copy that `refresh` updates.
    """

    def __init__(self, source: NDArray[Any]) -> None:
        if source.dtype.kind not in "fiu":
            raise InputError(f"velocity must be real numbers, not {source.dtype}")
        self._source, self.values = source, np.asarray(source)
        self._copy: NDArray[Any] | None = None
        if not is_plain_float(source) or np.ma.is_masked(source):
            dtype = np.dtype("f4" if source.dtype.kind == "f" and source.itemsize <= 4 else "f8")
            # An axis that is broadcast stays so, unless a mask could vary along it.
            self._given = self.values if np.ma.isMaskedArray(source) else unbroadcast(self.values)
            check_fits(self._given.size * dtype.itemsize, f"a copy of the {source.dtype} velocity")
            self._copy = np.empty_like(self._given, dtype)
            self.values = np.broadcast_to(self._copy, source.shape)
            self.refresh()

    def refresh(self) -> None:
        is_masked = np.ma.is_masked(self._source)
        if self._copy is not None:
            with np.errstate(all="ignore"):  # ghosts and masked points may hold anything
                self._copy[...] = self._given
            if is_masked:
                np.copyto(self._copy, np.nan, where=np.ma.getmask(self._source))
        elif is_masked:
            raise InputError(
                "a velocity that had no masked values when its Domain was made has some now; "
                "make a new Domain"
            )
