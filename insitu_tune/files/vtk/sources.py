"""The arrays of a VTK grid by windows: from memory, or from the pieces that hold them."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.field import Window, common, lengths, within
from insitu_tune.files.request import DAMAGED, naming
from insitu_tune.files.vtk.outline import extent, numbers, read_outline
from insitu_tune.files.vtk.readers import complaints_raised, read_xml, xml_reader
from insitu_tune.meshes.vtk_grid import (
    as_numpy,
    component_labels,
    coordinates,
    grid_shape,
    numeric_arrays,
)

GHOSTS = "vtkGhostType"
_DUPLICATE = 1  # the bit of that array for a point or cell that another piece owns


class Array(NamedTuple):
    width: int
    dtype: np.dtype[Any]
    labels: Sequence[str] = ()  # of its components


def value_shape(shape: Sequence[int], on_cells: bool) -> tuple[int, ...]:
    return tuple(max(points - on_cells, 1) for points in shape)


class Source(Protocol):
    """A grid's arrays. Windows and values are indexed `[i, j, k]`, as VTK names them.

    Attributes:
        arrays: Those on the points, and those on the cells.
    """

    shape: tuple[int, ...]
    arrays: list[dict[str, Array]]

    def coordinates(self) -> tuple[list[NDArray[np.float64]], list[int]]:
        """Return the points along i, j and k, and which of x, y and z each of those runs along."""

    def values(self, names: Sequence[str], on_cells: bool, window: Window) -> NDArray[Any]:
        """Return the arrays side by side, along a last axis."""


class Whole:
    """A `Source` in memory."""

    def __init__(self, data: Any) -> None:
        self.shape = grid_shape(data)
        if min(self.shape) < 1:
            raise InputError("it holds no points")
        self._stored = numeric_arrays(data.GetPointData()), numeric_arrays(data.GetCellData())
        self._data = data
        self.arrays = [
            {name: _described(array) for name, array in each.items()} for each in self._stored
        ]

    def coordinates(self) -> tuple[list[NDArray[np.float64]], list[int]]:
        check_fits(16 * sum(self.shape), "its coordinates")
        return coordinates(self._data)

    def values(self, names: Sequence[str], on_cells: bool, window: Window) -> NDArray[Any]:
        shape, parts = value_shape(self.shape, on_cells), []
        for name in names:
            array = self._stored[on_cells].get(name)
            if array is None or array.GetNumberOfTuples() != math.prod(shape):
                raise InputError(f"the values of {name} do not fit its grid of {shape} points")
            parts.append(as_numpy(array).reshape(*shape[::-1], -1)[window[::-1]])
        joined = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        return joined.transpose(2, 1, 0, 3)  # VTK has i fastest


class _Piece(NamedTuple):
    path: Path
    points: Window


class Pieces:
    """A `Source` in a .vti or .vtr file, or in a .pvti or .pvtr and its pieces."""

    def __init__(self, path: Path, outline: Element) -> None:
        self._path, self._outline = path, outline
        self._kind = outline.tag.removeprefix("P")
        self._extent = extent(outline, "WholeExtent")
        self.shape = lengths(self._window(self._extent))
        self._pieces = self._find_pieces()
        if not self._pieces or not all(self.shape):
            raise InputError("it holds no points")
        self.arrays = [_declared(outline, kind) for kind in ("PointData", "CellData")]
        self._reader = lru_cache(maxsize=1)(self._open)

    def coordinates(self) -> tuple[list[NDArray[np.float64]], list[int]]:
        check_fits(16 * sum(self.shape), "its coordinates")
        if self._kind == "RectilinearGrid":
            return [self._line(axis) for axis in range(3)], [0, 1, 2]
        return image_coordinates(self._outline)

    def values(self, names: Sequence[str], on_cells: bool, window: Window) -> NDArray[Any]:
        """Of the pieces that own a value, the first gives it, however the windows are cut."""
        declared = [self.arrays[on_cells][name] for name in names]
        width, dtype = sum(a.width for a in declared), np.result_type(*(a.dtype for a in declared))
        marks = [GHOSTS] if GHOSTS in self.arrays[on_cells] and len(self._pieces) > 1 else []
        result = np.empty((*lengths(window)[::-1], width), dtype).transpose(2, 1, 0, 3)
        filled, final = (np.zeros(lengths(window), bool, order="F") for _ in range(2))
        for piece in self._pieces:
            part = common(window, self._held(piece, on_cells))
            if not all(lengths(part)) or final[place := within(window, part)].all():
                continue
            with self._naming(piece):
                data, inside = self._read(piece, [*names, *marks], on_cells, part)
                values = data.values(names, on_cells, inside)
                if values.shape[3] != width:
                    raise InputError(f"{DAMAGED}: {names[0]} does not have {width} components")
                if part == window and not marks and not filled.any():
                    return values.astype(dtype, copy=False)
                owned: Any = True
                if marks and GHOSTS in data.arrays[on_cells]:
                    owned = data.values(marks, on_cells, inside)[..., 0] % 2 != _DUPLICATE
            better = ~filled[place] | (owned & ~final[place])
            np.copyto(result[place], values, casting="unsafe", where=better[..., None])
            filled[place] = True
            final[place] |= owned
        if not filled.all():
            hole = np.unravel_index(filled.argmin(), filled.shape)
            index = np.add(hole, [part.start for part in window]) + self._extent[::2]
            kind = "cell" if on_cells else "point"
            raise InputError(f"{DAMAGED}: no piece holds the {kind} {tuple(index.tolist())}")
        return result

    def check_ends(self) -> None:
        """Read the last value of each array, to find a file that is cut short."""
        for piece in self._pieces:
            corner = tuple(
                slice(max(part.stop - 2, part.start), part.stop) for part in piece.points
            )
            self._read(piece, [*self.arrays[0], *self.arrays[1]], False, corner)

    def _find_pieces(self) -> list[_Piece]:
        pieces = []
        present = cache(lambda folder: set(os.listdir(folder) if folder.is_dir() else ()))
        for element in self._outline.findall("Piece"):
            if not all(lengths(points := self._window(extent(element)))):
                continue
            path = self._path
            if self._outline.tag != self._kind:
                source = element.get("Source", "").replace("\\", "/")
                path = self._path.parent / source
                if path.name not in present(path.parent):  # one call, however many pieces
                    raise InputError(f"its piece {source or 'with no name'} is missing")
            pieces.append(_Piece(path, points))
        return pieces

    def _window(self, bounds: Sequence[int]) -> Window:
        lows, highs = bounds[::2], bounds[1::2]
        ends = zip(lows, highs, self._extent[::2], strict=True)
        return tuple(slice(low - first, high - first + 1) for low, high, first in ends)

    def _held(self, piece: _Piece, on_cells: bool) -> Window:
        pairs = zip(piece.points, self.shape, strict=True)
        return tuple(slice(part.start, part.stop - (on_cells and n > 1)) for part, n in pairs)

    def _naming(self, piece: _Piece) -> Any:
        return nullcontext() if piece.path == self._path else naming(f"its piece {piece.path.name}")

    def _read(
        self, piece: _Piece, names: Sequence[str], on_cells: bool, part: Window
    ) -> tuple[Whole, Window]:
        """Return a data set that holds `part` of a piece, and where it holds it."""
        points = tuple(
            slice(each.start, each.stop + (on_cells and n > 1))
            for each, n in zip(part, self.shape, strict=True)
        )
        reader, extents = self._reader(piece.path)
        if piece.path != self._path:
            self._check_holds(extents, points)
        pairs = zip(points, self._extent[::2], strict=True)
        wanted = [first + end for each, first in pairs for end in (each.start, each.stop - 1)]
        data = read_xml(reader, names, wanted)
        got = self._window(data.GetExtent())
        if common(got, points) != points:
            raise InputError(f"{DAMAGED}: its pieces do not lie inside its whole extent")
        return Whole(data), within(got, part)

    def _open(self, path: Path) -> tuple[Any, list[list[int]]]:
        """Return a reader, and the extents that the file holds."""
        outline = self._outline if path == self._path else read_outline(path)
        return xml_reader(path, self._kind), list(map(extent, outline.findall("Piece")))

    def _check_holds(self, extents: list[list[int]], points: Window) -> None:
        """VTK would leave uninitialised what a file is asked for and lacks."""
        held = np.zeros(lengths(points), bool)
        for own in extents:
            if all(lengths(part := common(points, self._window(own)))):
                held[within(points, part)] = True
        if not held.all():
            raise InputError(f"its extent is not the one that {self._path.name} gives it")

    def _line(self, axis: int) -> NDArray[np.float64]:
        """Only one row of pieces is opened."""
        line = np.zeros(self.shape[axis])
        known = np.zeros(self.shape[axis], bool)
        for piece in self._pieces:
            part = common(piece.points, self._window(self._extent))
            if all(lengths(part)) and not known[part[axis]].all():
                with self._naming(piece):
                    data, inside = self._read(piece, [], False, part)
                    line[part[axis]] = data.coordinates()[0][axis][inside[axis]]
                known[part[axis]] = True
        if not known.all():
            raise InputError(f"{DAMAGED}: no piece holds all its {'xyz'[axis]} coordinates")
        return line


def image_coordinates(outline: Element) -> tuple[list[NDArray[np.float64]], list[int]]:
    """As `Source.coordinates`, from the attributes of image data."""
    from vtkmodules.vtkCommonDataModel import vtkImageData

    image = vtkImageData()
    with complaints_raised():
        image.SetExtent(extent(outline, "WholeExtent"))
        image.SetOrigin(numbers(outline, "Origin", 3, "0 0 0"))
        image.SetSpacing(numbers(outline, "Spacing", 3, "1 1 1"))
        image.SetDirectionMatrix(numbers(outline, "Direction", 9, "1 0 0 0 1 0 0 0 1"))
    return coordinates(image)


def _described(array: Any) -> Array:
    return Array(array.GetNumberOfComponents(), as_numpy(array).dtype, component_labels(array))


def _declared(outline: Element, kind: str) -> dict[str, Array]:
    arrays = {}
    for element in outline.findall(f"P{kind}/*") or outline.findall(f"Piece[1]/{kind}/*"):
        if re.fullmatch(r"U?Int(8|16|32|64)|Float(32|64)", stated := element.get("type", "")):
            (width,) = numbers(element, "NumberOfComponents", 1, "1")
            labels = [element.get(f"ComponentName{n}", "") for n in range(min(int(width), 3))]
            arrays[element.get("Name", "")] = Array(int(width), np.dtype(stated.lower()), labels)
    return arrays
