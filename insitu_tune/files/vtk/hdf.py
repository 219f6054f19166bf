"""Image data in a VTKHDF file, read as hyperslabs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays.hdf5_file import fetch, opened
from insitu_tune.files.arrays.variables import texts
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import Field, Window, lengths
from insitu_tune.files.request import Request, parsing
from insitu_tune.files.vtk.field import Vectors
from insitu_tune.files.vtk.outline import extent
from insitu_tune.files.vtk.sources import Array, image_coordinates, value_shape

_HOMES = "PointData", "CellData"


def open_vtkhdf(path: Path, request: Request) -> Field:
    request.refuse_grid_flags()
    with parsing("HDF5"), opened(path) as file:
        root = file["VTKHDF"]
        times = tuple(map(float, root["Steps/Values"])) if "Steps" in root else None
        level = request.level(1 if times is None else len(times), times)
        source = _Image(path, root, None if times is None else level)
    field = Vectors(source, request).field(path.stem, None)
    digest = sampled_digest(field.coords)
    return replace(field, levels=len(times or [0]), times=times, checksum="", digest=digest)


class _Image:
    """A `Source` of one time step. An array's axes are time, k, j, i and the components.

    The axis of time is there if the file has steps. Those of length 1 may be left out.
    """

    def __init__(self, path: Path, root: Any, level: int | None) -> None:
        self._path = path
        self._outline = Element("ImageData", {k: " ".join(texts(v)) for k, v in root.attrs.items()})
        bounds = extent(self._outline, "WholeExtent")
        self.shape = tuple(b - a + 1 for a, b in zip(bounds[::2], bounds[1::2], strict=True))
        if min(self.shape) < 1:
            raise InputError("it holds no points")
        self.arrays: list[dict[str, Array]] = [{}, {}]
        self._stored: dict[tuple[bool, str], tuple[Window, tuple[int, ...]]] = {}
        for on_cells, home in zip((False, True), _HOMES, strict=True):
            points = math.prod(value_shape(self.shape, on_cells))
            for name, data in root.get(home, {}).items():
                step: Window = ()
                if level is not None:
                    offsets = root.get(f"Steps/{home}Offsets/{name}")
                    first = level if offsets is None else int(offsets[level])
                    step = (slice(first, first + 1),)
                if data.dtype.kind in "fiu":
                    shape = data.shape[len(step) :]
                    self.arrays[on_cells][name] = Array(math.prod(shape) // points, data.dtype)
                    self._stored[on_cells, name] = step, shape

    def coordinates(self) -> tuple[list[NDArray[np.float64]], list[int]]:
        check_fits(16 * sum(self.shape), "its coordinates")
        return image_coordinates(self._outline)

    def values(self, names: Sequence[str], on_cells: bool, window: Window) -> NDArray[Any]:
        parts = [self._read(name, on_cells, window) for name in names]
        return np.concatenate(parts, axis=-1).transpose(2, 1, 0, 3)

    def _read(self, name: str, on_cells: bool, window: Window) -> NDArray[Any]:
        (step, stored), width = self._stored[on_cells, name], self.arrays[on_cells][name].width
        shape = (*value_shape(self.shape, on_cells)[::-1], width)
        if [n for n in stored if n != 1] != [n for n in shape if n != 1]:
            raise InputError(f"the values of {name} do not fit its grid of {self.shape} points")
        wanted = (*window[::-1], slice(0, width))
        long = (part for part, n in zip(wanted, shape, strict=True) if n != 1)
        own = tuple(next(long) if n != 1 else slice(0, 1) for n in stored)
        if not all(lengths(wanted)):
            return np.empty(lengths(wanted), self.arrays[on_cells][name].dtype)
        values = fetch(self._path, f"VTKHDF/{_HOMES[on_cells]}/{name}", step + own)
        with parsing("HDF5"):
            return values.reshape(lengths(wanted))
