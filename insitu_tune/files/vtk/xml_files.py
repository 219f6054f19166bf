"""A field or seeds from VTK's XML formats: one file, pieces with an index, or a series."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.digests import sampled_digest
from insitu_tune.files.field import AnyField, Field, MeshField, Piece, ReadOptions, TimeUnits
from insitu_tune.files.formats import open_file
from insitu_tune.files.guards.vtk import check_arrays, check_holds, extent, numbers, without_cells
from insitu_tune.files.messages import DAMAGED, naming, parsing
from insitu_tune.files.vtk.field import grid_field
from insitu_tune.files.vtk.pipeline import time_steps
from insitu_tune.files.vtk.xml_grid import XmlGrid
from insitu_tune.files.vtk.xml_mesh import xml_mesh
from insitu_tune.files.vtk.xml_reader import open_reader, read_outline, read_xml
from insitu_tune.meshes.geometry import CurvedGridError
from insitu_tune.meshes.vtk_grid import DataSetGrid, VtkGrid, as_numpy

_GRIDS = "ImageData", "RectilinearGrid", "StructuredGrid", "PImageData", "PRectilinearGrid"


class _WholeFileGrid(DataSetGrid):
    """All of a file's arrays. One that VTK has misread is refused only if it is used."""

    def __init__(self, data: Any, outline: Element) -> None:
        super().__init__(data)
        self._outline = outline

    def values(self, names: Sequence[str], on_cells: bool, box: Box) -> Any:
        check_arrays(self._outline, names)
        return super().values(names, on_cells, box)


def open_xml(path: Path, options: ReadOptions) -> AnyField:
    options.refuse_grid_flags()
    outline = read_outline(path)
    if outline.tag == "Collection" and not options.in_series:
        return _series(path, outline, options)
    options.time_step()
    if outline.tag == "Collection":
        raise InputError("it holds another kind of data (Collection): a series within a series")
    field: AnyField | None = None
    if outline.tag in _GRIDS:
        with suppress(CurvedGridError):
            grid = _grid(path, outline, options.sharers)
            field = grid_field(path, grid, options, _time(path, outline))
    field = field or xml_mesh(path, outline, options)
    if outline.tag.startswith("P") and isinstance(field, Field):
        return replace(field, digest=sampled_digest(field.coords))
    if len(outline.get("TimeValues", "").split()) > 1:
        caveat = "only the first of its time steps is read; a .pvd series lets you choose"
        return replace(field, caveats=[caveat])
    return field


def open_json_series(path: Path, options: ReadOptions) -> AnyField:
    """Open one of ParaView's .series files, which say in JSON what a .pvd says in XML."""
    if options.in_series:
        raise InputError("it is a series within a series")
    outline = Element("Collection")
    with parsing("the reader of .series files"):
        for entry in json.loads(path.read_bytes())["files"]:
            outline.append(Element("DataSet", file=str(entry["name"]), timestep=str(entry["time"])))
    return _series(path.with_suffix(""), outline, options)


def _grid(path: Path, outline: Element, sharers: int) -> VtkGrid:
    if outline.tag in ("PImageData", "PRectilinearGrid"):
        return XmlGrid(path, outline)
    # Text cannot be entered in the middle, and only all of its points show a grid straight.
    arrays = outline.findall("Piece/*/*")
    is_text = any(array.get("format") == "ascii" for array in arrays)
    if is_text or outline.tag == "StructuredGrid" or "TimeValues" in outline.attrib:
        if (whole := extent(outline, "WholeExtent")).empty:
            raise InputError("it holds no points")
        check_holds(outline, whole, f"{DAMAGED}: its pieces do not fill its whole extent")
        of_a_piece = outline.iterfind("Piece[1]/*/DataArray")
        width = sum(numbers(array, "NumberOfComponents", 1, "1")[0] for array in of_a_piece)
        needed = int(4 * width * math.prod(whole.shape))
        check_fits(needed, "reading all of it, as its format demands,", sharers)
        names = [array.get("Name", "") for array in arrays if array.get("type") != "String"]
        return _WholeFileGrid(read_xml(open_reader(path, outline.tag), names), outline)
    grid = XmlGrid(path, outline)
    grid.check_ends()
    return grid


def _time(path: Path, outline: Element) -> float | None:
    """Return the time that ParaView would show for the file."""
    if outline.find("FieldData/DataArray[@Name='TimeValue']") is None:
        return None
    return next(iter(time_steps(open_reader(path, outline.tag))), None)


def _series(path: Path, outline: Element, options: ReadOptions) -> AnyField:
    steps: dict[float, list[str]] = {}
    entries = outline.findall("DataSet")
    for entry in entries:
        (time,) = numbers(entry, "timestep", 1) if entry.get("timestep") else (0.0,)
        steps.setdefault(time, []).append(entry.get("file", "").replace("\\", "/"))
    times = tuple(sorted(steps))
    time = times[options.time_step(len(times), times)]
    name, *others = dict.fromkeys(steps[time])  # a restarted run lists its steps again
    stated = times if any(entry.get("timestep") for entry in entries) else None
    if others:
        parts = Element("Collection")
        parts.extend(Element("DataSet", file=part) for part in (name, *others))
        return replace(xml_mesh(path, parts, options), levels=len(times), times=stated)
    with naming(name):
        field = open_file(path.parent / name, options._replace(time=None, in_series=True))
    if isinstance(mesh := field, MeshField):

        def read(numbers: Sequence[int]) -> Iterator[Piece]:
            with naming(name):
                for piece in mesh.read(numbers):
                    yield piece._replace(label=f"{name}: {piece.label}")

        return replace(mesh, name=path.stem, read=read, levels=len(times), times=stated)
    assert isinstance(field, Field)
    return replace(
        field,
        name=path.stem,
        read=naming(name)(field.read),
        levels=len(times),
        times=stated,
        time_units=TimeUnits(),
        speed_units="",
        digest=sampled_digest(field.coords),
    )


def xml_points(path: Path) -> Any:
    """Return the points of a .vtp or .vtu file, or None."""
    outline = read_outline(path)
    if outline.tag not in ("PolyData", "UnstructuredGrid"):
        return None
    count = sum(numbers(piece, "NumberOfPoints", 1)[0] for piece in outline.findall("Piece"))
    check_fits(48 * int(count), "its points")
    points = read_xml(open_reader(without_cells(path.read_bytes()), outline.tag), ()).GetPoints()
    is_usable = points and points.GetData().GetNumberOfComponents() == 3
    return as_numpy(points.GetData()) if is_usable else None
