"""Image data in a VTKHDF file, read as hyperslabs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.errors import InputError
from insitu_tune.files.arrays.hdf5_file import fetch, opened
from insitu_tune.files.arrays.variables import texts
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.guards.vtk import extent
from insitu_tune.files.messages import parsing
from insitu_tune.files.vtk.field import grid_field
from insitu_tune.files.vtk.xml_grid import stated_coordinates
from insitu_tune.meshes.geometry import Frame, Lines, value_shape
from insitu_tune.meshes.vtk_grid import ArrayInfo

_HOMES = "PointData", "CellData"


def open_vtkhdf(path: Path, options: ReadOptions) -> Field:
    options.refuse_grid_flags()
    with parsing("HDF5"), opened(path) as file:
        root = file["VTKHDF"]
        times = tuple(map(float, root["Steps/Values"])) if "Steps" in root else None
        level = options.time_step(1 if times is None else len(times), times)
        grid = _HdfGrid(path, root, None if times is None else level)
    field = grid_field(path, grid, options)
    digest = sampled_digest(field.coords)
    return replace(field, levels=len(times or [0]), times=times, digest=digest)


class _HdfGrid:
    """A `VtkGrid` of one time step. An array's axes are time, k, j, i and the components.

    The axis of time is there if the file has steps. Those of length 1 may be left out.
    """

    def __init__(self, path: Path, root: Any, level: int | None) -> None:
        self._path = path
        self._outline = Element("ImageData", {k: " ".join(texts(v)) for k, v in root.attrs.items()})
        self.points = extent(self._outline, "WholeExtent")
        if self.points.empty:
            raise InputError("it holds no points")
        self.arrays: list[dict[str, ArrayInfo]] = [{}, {}]
        self._stored: dict[tuple[bool, str], tuple[Window, tuple[int, ...]]] = {}
        for on_cells, home in zip((False, True), _HOMES, strict=True):
            points = math.prod(value_shape(self.points.shape, on_cells))
            for name, data in root.get(home, {}).items():
                step: Window = ()
                if level is not None:
                    offsets = root.get(f"Steps/{home}Offsets/{name}")
                    first = level if offsets is None else int(offsets[level])
                    step = (slice(first, first + 1),)
                if data.dtype.kind in "fiu":
                    shape = data.shape[len(step) :]
                    self.arrays[on_cells][name] = ArrayInfo(math.prod(shape) // points, data.dtype)
                    self._stored[on_cells, name] = step, shape

    def coordinates(self) -> tuple[Lines, Frame]:
        return stated_coordinates(self._outline)

    def values(self, names: Sequence[str], on_cells: bool, box: Box) -> NDArray[Any]:
        parts = [self._read(name, on_cells, box) for name in names]
        return np.concatenate(parts, axis=-1).transpose(2, 1, 0, 3)

    def _read(self, name: str, on_cells: bool, box: Box) -> NDArray[Any]:
        (step, stored), width = self._stored[on_cells, name], self.arrays[on_cells][name].width
        shape = (*value_shape(self.points.shape, on_cells)[::-1], width)
        if [n for n in stored if n != 1] != [n for n in shape if n != 1]:
            grid = f"its grid of {self.points.shape} points"
            raise InputError(f"the values of {name} do not fit {grid}")
        wanted = *box.within(self.points)[::-1], slice(0, width)
        counts = *box.shape[::-1], width
        long = (part for part, n in zip(wanted, shape, strict=True) if n != 1)
        own = tuple(next(long) if n != 1 else slice(0, 1) for n in stored)
        if 0 in counts:
            return np.empty(counts, self.arrays[on_cells][name].dtype)
        values = fetch(self._path, f"VTKHDF/{_HOMES[on_cells]}/{name}", step + own)
        with parsing("HDF5"):
            return values.reshape(counts)
