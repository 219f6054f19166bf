"""Uniform and rectilinear fields from VTK files, and from series of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.digests import crc_share, sampled_digest
from insitu_tune.files.field import Digest, Field, Window, bounded, within
from insitu_tune.files.request import Request, naming
from insitu_tune.files.vtk.outline import extent, numbers, read_outline
from insitu_tune.files.vtk.readers import (
    XML_GRIDS,
    legacy_time,
    read_legacy,
    read_xml,
    xml_reader,
    xml_time,
)
from insitu_tune.files.vtk.sources import GHOSTS, Pieces, Source, Whole, value_shape
from insitu_tune.meshes.geometry import GRIDS, centres, vtk_mesh_name
from insitu_tune.meshes.velocity_arrays import choose_arrays, component_order

_Opener = Callable[[Path, Request], Field]
_HIDDEN = (2, 32)  # the bits of the ghost array that blank a point, and a cell
_SLAB_POINTS = 1 << 22  # read at once for a checksum


def open_legacy(path: Path, request: Request) -> Field:
    request.refuse_grid_flags()
    request.level()
    check_fits(path.stat().st_size, "reading all of a legacy VTK file", request.sharers)
    data = read_legacy(path)
    return Vectors(Whole(data), request).field(path.stem, legacy_time(data))


def open_xml(path: Path, request: Request, open_member: _Opener | None) -> Field:
    """`open_member` opens the files that a series lists; it is None inside a series."""
    request.refuse_grid_flags()
    outline = read_outline(path)
    if outline.tag == "Collection" and open_member:
        return _series(path, outline, request, open_member)
    request.level()
    vectors = Vectors(_xml_source(path, outline, request.sharers), request)
    field = vectors.field(path.stem, xml_time(path, outline))
    if outline.tag.startswith("P"):
        return replace(field, checksum="", digest=sampled_digest(field.coords))
    if len(outline.get("TimeValues", "").split()) > 1:
        caveat = "only the first of its time steps is read; a .pvd series lets you choose"
        return replace(field, checksum="", caveats=[caveat])
    return field


def _xml_source(path: Path, outline: Element, sharers: int) -> Whole | Pieces:
    if outline.tag in ("PImageData", "PRectilinearGrid"):
        return Pieces(path, outline)
    if outline.tag not in XML_GRIDS:
        raise InputError(
            f"it holds {vtk_mesh_name(outline.tag)}; {GRIDS}, as one file, .pvti or .pvtr"
        )
    # Text cannot be entered in the middle, and only all of its points show a grid straight.
    text = any(array.get("format") == "ascii" for array in outline.iterfind("Piece/*/*"))
    if text or outline.tag == "StructuredGrid" or "TimeValues" in outline.attrib:
        bounds = extent(outline, "WholeExtent")
        points = math.prod(
            max(b - a + 1, 0) for a, b in zip(bounds[::2], bounds[1::2], strict=True)
        )
        width = sum(
            numbers(a, "NumberOfComponents", 1, "1")[0]
            for a in outline.iterfind("Piece[1]/*/DataArray")
        )
        check_fits(int(4 * width * points), "reading all of it, as its format demands,", sharers)
        names = [
            a.get("Name", "") for a in outline.iterfind("Piece/*/*") if a.get("type") != "String"
        ]
        return Whole(read_xml(xml_reader(path, outline.tag), names))
    pieces = Pieces(path, outline)
    pieces.check_ends()
    return pieces


def _series(path: Path, outline: Element, request: Request, open_member: _Opener) -> Field:
    steps: dict[float, list[str]] = {}
    entries = outline.findall("DataSet")
    for entry in entries:
        (time,) = numbers(entry, "timestep", 1) if entry.get("timestep") else (0.0,)
        steps.setdefault(time, []).append(entry.get("file", "").replace("\\", "/"))
    times = tuple(sorted(steps))
    time = times[request.level(len(times), times)]
    name, *others = dict.fromkeys(steps[time])  # a restarted run lists its steps again
    if others:
        raise InputError(
            f"it has {len(others) + 1} parts at time {time:g}; list one .pvti or .pvtr a time step"
        )
    with naming(name):
        field = open_member(path.parent / name, request._replace(time=None))

    def read(window: Window) -> NDArray[Any]:
        with naming(name):
            return field.read(window)

    return Field(
        path.stem,
        field.coords,
        read,
        levels=len(times),
        times=times if any(entry.get("timestep") for entry in entries) else None,
        point_bytes=field.point_bytes,
        caveats=field.caveats,
        digest=sampled_digest(field.coords),
    )


class Vectors:
    """A grid's velocity, with its axes in the order x, y, z."""

    def __init__(self, source: Source, request: Request) -> None:
        self._source = source
        on_points, on_cells = source.arrays
        arrays = on_cells | on_points
        widths = {name: array.width for name, array in arrays.items()}
        self._names = choose_arrays(widths, request.array, 3 if min(source.shape) > 1 else 2)
        self._on_cells = not any(name in on_points for name in self._names)
        if not all(name in source.arrays[self._on_cells] for name in self._names):
            raise InputError(f"of {','.join(self._names)}, some are on points and some on cells")
        self._shape = value_shape(source.shape, self._on_cells)
        source.values(self._names, self._on_cells, (slice(0, 0),) * 3)  # checks their lengths
        self._lines, self._frame = source.coordinates()
        self._stored = np.result_type(*(arrays[name].dtype for name in self._names))
        self._dtype = np.dtype(np.float32 if self._stored == np.float32 else np.float64)
        self._width = sum(widths[name] for name in self._names)
        labels = arrays[self._names[0]].labels if len(self._names) == 1 else ()
        self._order = component_order(labels)
        self._marked = [cells for cells in (False, True) if GHOSTS in source.arrays[cells]]

    def field(self, name: str, time: float | None) -> Field:
        lines = list(map(centres, self._lines)) if self._on_cells else self._lines
        order = np.argsort(self._frame)
        across, layers = self._shape[:2], self._shape[2]
        step = max(_SLAB_POINTS // math.prod(across), 1)
        slabs = (
            (*(slice(0, n) for n in across), slice(k, min(k + step, layers)))
            for k in range(0, layers, step)
        )
        return Field(
            name,
            [lines[axis] for axis in order],
            self._read,
            times=(time,) if time is not None and math.isfinite(time) else None,
            point_bytes=self._width * self._dtype.itemsize,
            digest=Digest(self._share, [tuple(slab[axis] for axis in order) for slab in slabs]),
        )

    def _read(self, window: Window) -> NDArray[Any]:
        own = bounded(tuple(window[axis] for axis in self._frame), self._shape)
        values = self._source.values(self._names, self._on_cells, own)
        # A copy of the window lets a whole file's array go.
        values = values.astype(self._dtype, copy=isinstance(self._source, Whole))
        if self._order:
            values = values[..., self._order]
        for cells in self._marked if values.size else ():
            values[self._blanked(cells, own)] = np.nan
        return values.transpose(*np.argsort(self._frame), 3)

    def _blanked(self, cells: bool, window: Window) -> NDArray[np.bool_]:
        """A cell is blanked with any of its points, and a point with all of its cells."""
        if cells == self._on_cells:
            return self._hidden(cells, window)
        long = [points > 1 for points in self._source.shape]
        grown = tuple(
            slice(part.start - (cells and more), part.stop + (self._on_cells and more))
            for part, more in zip(window, long, strict=True)
        )
        shape = value_shape(self._source.shape, cells)
        there = tuple(
            slice(max(p.start, 0), min(p.stop, n)) for p, n in zip(grown, shape, strict=True)
        )
        hidden = np.ones([part.stop - part.start for part in grown], bool)
        hidden[within(grown, there)] = self._hidden(cells, there)
        for axis in np.flatnonzero(long):
            layers = hidden.swapaxes(0, axis)
            hidden = (layers[1:] & layers[:-1] if cells else layers[1:] | layers[:-1]).swapaxes(
                0, axis
            )
        return hidden

    def _hidden(self, cells: bool, window: Window) -> NDArray[np.bool_]:
        marks = self._source.values([GHOSTS], cells, window)[..., 0].astype(np.uint8)
        hidden: NDArray[np.bool_] = marks & _HIDDEN[cells] > 0
        return hidden

    def _share(self, window: Window, velocity: NDArray[Any]) -> int:
        """The checksum is the CRC-32 of the array as the file has it."""
        own = tuple(window[axis] for axis in self._frame)
        stored = velocity.transpose(*self._frame, 3)
        if self._marked or self._order or self._stored != self._dtype:
            stored = self._source.values(self._names, self._on_cells, own)
        return crc_share(stored.transpose(2, 1, 0, 3), own[::-1], self._shape[::-1])
