"""A grid that stays in its VTK XML files, of which only the pieces that are needed are read."""

import os
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.files.guards.vtk import check_arrays, check_holds, extent, numbers
from insitu_tune.files.messages import DAMAGED, naming
from insitu_tune.files.vtk.xml_reader import open_reader, read_outline, read_xml
from insitu_tune.meshes.geometry import Frame, Lines, same_region
from insitu_tune.meshes.ghosts import OLD_VTK_GHOSTS, VTK_GHOSTS, duplicates
from insitu_tune.meshes.vtk_grid import ArrayInfo, DataSetGrid, image_coordinates


class _Piece(NamedTuple):
    path: Path
    points: Box


class XmlGrid:
    """A `VtkGrid` in a .vti or .vtr file, or in a .pvti or .pvtr and its pieces."""

    def __init__(self, path: Path, outline: Element) -> None:
        self._path, self._outline = path, outline
        self._kind = outline.tag.removeprefix("P")
        self.points = extent(outline, "WholeExtent")
        self._pieces = self._find_pieces()
        if not self._pieces or self.points.empty:
            raise InputError("it holds no points")
        self.arrays = [_declared(outline, kind) for kind in ("PointData", "CellData")]
        self._reader = lru_cache(maxsize=1)(self._open)

    def coordinates(self) -> tuple[Lines, Frame]:
        if self._kind == "RectilinearGrid":
            return [self._line(axis) for axis in range(3)], (0, 1, 2)
        return stated_coordinates(self._outline)

    def values(self, names: Sequence[str], on_cells: bool, box: Box) -> NDArray[Any]:
        """Of the pieces that own a value, the first gives it, however the boxes are cut."""
        declared, shape = [self.arrays[on_cells][name] for name in names], self.points.shape
        width, dtype = sum(a.width for a in declared), np.result_type(*(a.dtype for a in declared))
        marked = not self.arrays[on_cells].keys().isdisjoint((VTK_GHOSTS, OLD_VTK_GHOSTS))
        ghosts = [VTK_GHOSTS] * (marked and len(self._pieces) > 1)
        result = np.empty((*box.shape[::-1], width), dtype).transpose(2, 1, 0, 3)
        filled, final = (np.zeros(box.shape, bool, order="F") for _ in range(2))
        for piece in self._pieces:
            part = box.common(same_region(piece.points, shape, False, on_cells))
            if part.empty or final[place := part.within(box)].all():
                continue
            with self._naming(piece):
                data = self._read(
                    piece, [*names, *ghosts], same_region(part, shape, on_cells, False)
                )
                values = data.values(names, on_cells, part)
                if values.shape[3] != width:
                    raise InputError(f"{DAMAGED}: {names[0]} does not have {width} components")
                if part == box and not ghosts and not filled.any():
                    return values.astype(dtype, copy=False)
                owned: Any = True
                if ghosts and VTK_GHOSTS in data.arrays[on_cells]:
                    owned = ~duplicates(data.values(ghosts, on_cells, part)[..., 0])
            better = ~filled[place] | (owned & ~final[place])
            np.copyto(result[place], values, casting="unsafe", where=better[..., None])
            filled[place] = True
            final[place] |= owned
        if not filled.all():
            hole = np.add(np.unravel_index(filled.argmin(), filled.shape), box.low)
            kind = "cell" if on_cells else "point"
            raise InputError(f"{DAMAGED}: no piece holds the {kind} {tuple(hole.tolist())}")
        return result

    def check_ends(self) -> None:
        """Read the last values of each array, to find a file that is cut short."""
        for piece in self._pieces:
            corner = Box(piece.points.high, piece.points.high).grown(2, 0).common(piece.points)
            self._read(piece, [*self.arrays[0], *self.arrays[1]], corner)

    def _find_pieces(self) -> list[_Piece]:
        pieces = []
        present = cache(lambda folder: set(os.listdir(folder) if folder.is_dir() else ()))
        for element in self._outline.findall("Piece"):
            if (points := extent(element)).empty:
                continue
            path = self._path
            if self._outline.tag != self._kind:
                source = element.get("Source", "").replace("\\", "/")
                path = self._path.parent / source
                if path.name not in present(path.parent):  # one call, however many pieces
                    raise InputError(f"its piece {source or 'with no name'} is missing")
            pieces.append(_Piece(path, points))
        return pieces

    def _naming(self, piece: _Piece) -> Any:
        return naming("" if piece.path == self._path else f"its piece {piece.path.name}")

    def _read(self, piece: _Piece, names: Sequence[str], points: Box) -> DataSetGrid:
        """Return a data set that holds at least these points of a piece."""
        reader, outline = self._reader(piece.path)
        if piece.path != self._path:
            complaint = f"its extent is not the one that {self._path.name} gives it"
            check_holds(outline, points, complaint)
        check_arrays(outline, names)
        data = read_xml(reader, names, points)
        if points.common(Box.from_extent(data.GetExtent())) != points:
            raise InputError(f"{DAMAGED}: its pieces do not lie inside its whole extent")
        return DataSetGrid(data)

    def _open(self, path: Path) -> tuple[Any, Element]:
        outline = self._outline if path == self._path else read_outline(path)
        return open_reader(path, self._kind), outline

    def _line(self, axis: int) -> NDArray[np.float64]:
        """Return the coordinates along an axis. Only one row of pieces is opened."""
        line = np.zeros(self.points.shape[axis])
        known = np.zeros(len(line), bool)
        for piece in self._pieces:
            part = piece.points.common(self.points)
            if not part.empty and not known[place := part.within(self.points)[axis]].all():
                with self._naming(piece):
                    data = self._read(piece, [], part)
                    line[place] = data.coordinates()[0][axis][part.within(data.points)[axis]]
                known[place] = True
        if not known.all():
            raise InputError(f"{DAMAGED}: no piece holds all its {'xyz'[axis]} coordinates")
        return line


def stated_coordinates(image: Element) -> tuple[Lines, Frame]:
    """Place image data by its attributes."""
    return image_coordinates(
        extent(image, "WholeExtent"),
        numbers(image, "Origin", 3, "0 0 0"),
        numbers(image, "Spacing", 3, "1 1 1"),
        numbers(image, "Direction", 9, "1 0 0 0 1 0 0 0 1"),
    )


def _declared(outline: Element, kind: str) -> dict[str, ArrayInfo]:
    arrays = {}
    for element in outline.findall(f"P{kind}/*") or outline.findall(f"Piece[1]/{kind}/*"):
        if re.fullmatch(r"U?Int(8|16|32|64)|Float(32|64)", stated := element.get("type", "")):
            (width,) = numbers(element, "NumberOfComponents", 1, "1")
            labels = [element.get(f"ComponentName{n}", "") for n in range(min(int(width), 3))]
            name = element.get("Name", "")
            arrays[name] = ArrayInfo(int(width), np.dtype(stated.lower()), labels)
    return arrays
