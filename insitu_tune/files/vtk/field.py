"""The velocity of a VTK grid as a `Field`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box, Window
from insitu_tune.core.memory import check_fits
from insitu_tune.files.coordinate_systems import (
    cylindrical_directions,
    cylindrical_vectors,
    unknown_directions,
)
from insitu_tune.files.digests import crc_share
from insitu_tune.files.field import Field, GridScalar, ReadOptions
from insitu_tune.files.messages import only_vector
from insitu_tune.meshes.geometry import centres, value_shape
from insitu_tune.meshes.ghosts import VTK_GHOSTS, blanked
from insitu_tune.meshes.vtk_grid import (
    DataSetGrid,
    VtkGrid,
    choose_among,
    choose_velocity,
    place_of_scalar,
)


def grid_field(path: Path, grid: VtkGrid, options: ReadOptions, time: float | None = None) -> Field:
    reader = _ArrayReader(grid, *_velocity(grid, options))

    def scalar(name: str) -> GridScalar:
        own = _ArrayReader(grid, [name], place_of_scalar(grid.arrays, name, reader.on_cells), [])
        return GridScalar(own.coords, lambda window: own.read(window)[..., 0])

    return Field(
        path.stem,
        reader.coords,
        reader.read,
        times=(time,) if time is not None and math.isfinite(time) else None,
        point_bytes=reader.point_bytes,
        digest=reader.digest,
        scalar=scalar,
    )


def _velocity(grid: VtkGrid, options: ReadOptions) -> tuple[list[str], bool, list[int]]:
    """Do as `choose_velocity` does, but take components along R and phi if they are asked for."""
    if options.coordinates != "cylindrical":
        return choose_velocity(grid, options.array)
    arrays = grid.arrays[1] | grid.arrays[0]
    scalars = [name for name, array in arrays.items() if array.width == 1]
    wanted = options.array or only_vector(cylindrical_vectors(scalars))
    names = [name.strip() for name in (wanted or "").split(",")]
    homes = [on for on in (False, True) if grid.arrays[on].keys() >= set(names)]
    if len(names) > 1 and homes and all(arrays[name].width == 1 for name in names):
        on_cells, labels = homes[0], names
    else:
        bare = [{n: a._replace(labels=()) for n, a in home.items()} for home in grid.arrays]
        names, on_cells, _ = choose_among(bare, wanted, 2, "--array")
        labels = [*filter(None, arrays[names[0]].labels)] if len(names) == 1 else names
    axes = cylindrical_directions(labels, "xyz")
    if len(axes) != 3 or sum(arrays[name].width for name in names) != 3:
        raise unknown_directions(names)
    return names, on_cells, [axes.index(letter) for letter in "xyz"]


class _ArrayReader:
    """Reads arrays side by side, with the axes in the order x, y, z, and NaN where blanked."""

    def __init__(self, grid: VtkGrid, names: list[str], on_cells: bool, order: list[int]) -> None:
        self._grid, shape = grid, grid.points.shape
        self._names, self.on_cells, self._order = names, on_cells, order
        self._shape = value_shape(shape, self.on_cells)
        self._stored(Box((0, 0, 0), (0, 0, 0)))  # checks the arrays' lengths
        check_fits(16 * sum(shape), "its coordinates")
        lines, self._frame = grid.coordinates()
        self._to_xyz = np.argsort(self._frame)
        self.coords = [centres(lines[n]) if self.on_cells else lines[n] for n in self._to_xyz]
        arrays = [grid.arrays[self.on_cells][name] for name in self._names]
        stored = np.result_type(*(array.dtype for array in arrays))
        self._dtype = np.dtype(np.float32 if stored == np.float32 else np.float64)
        self.point_bytes = sum(array.width for array in arrays) * self._dtype.itemsize
        self._flags_on_cells = [on for on in (False, True) if VTK_GHOSTS in grid.arrays[on]]
        self._is_altered = bool(self._flags_on_cells or self._order or stored != self._dtype)

    def read(self, window: Window) -> NDArray[Any]:
        box = self._in_ijk(window)
        # A copy of the window lets a whole file's array go.
        values = self._stored(box).astype(self._dtype, copy=isinstance(self._grid, DataSetGrid))
        if self._order:
            values = values[..., self._order]
        for cells in self._flags_on_cells if values.size else ():
            flags = partial(self._flags, cells)
            values[blanked(box, self._grid.points.shape, self.on_cells, flags, cells)] = np.nan
        return values.transpose(*self._to_xyz, 3)

    def digest(self, box: Box, velocity: NDArray[Any]) -> int:
        """The checksum is the CRC-32 of the array as the file has it, with i fastest."""
        low, high = box = self._in_ijk(box.window)
        stored = self._stored(box) if self._is_altered else velocity.transpose(*self._frame, 3)
        return crc_share(
            stored.transpose(2, 1, 0, 3), Box(low[::-1], high[::-1]), self._shape[::-1]
        )

    def _in_ijk(self, window: Window) -> Box:
        return Box.from_window(tuple(window[axis] for axis in self._frame), self._shape)

    def _stored(self, box: Box) -> NDArray[Any]:
        return self._grid.values(self._names, self.on_cells, box.shifted(self._grid.points.low))

    def _flags(self, on_cells: bool, box: Box) -> NDArray[Any]:
        return self._grid.values([VTK_GHOSTS], on_cells, box.shifted(self._grid.points.low))[..., 0]
