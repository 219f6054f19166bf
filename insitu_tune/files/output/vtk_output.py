"""Particles, paths, crossings and FTLE as VTK's XML files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Crossings, FtleGrid, Particles, Paths
from insitu_tune.advection.records import STATUS_NAMES
from insitu_tune.core.boxes import Box
from insitu_tune.core.imports import needs_extra
from insitu_tune.core.runs import runs
from insitu_tune.files.output.parts import Part, Points

with needs_extra("files", "writing a VTK file"):
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOXML
    from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

_Arrays = dict[str, NDArray[Any]]


def write_vtk(path: Path, part: Part) -> None:
    """Write a grid as ImageData (.vti), and anything else as PolyData (.vtp)."""
    if isinstance(part, FtleGrid):
        data, writer = _image(part), vtkIOXML.vtkXMLImageDataWriter()
    else:
        data, writer = _poly_data(part), vtkIOXML.vtkXMLPolyDataWriter()
    holders = data.GetPointData(), data.GetCellData()
    for holder, arrays in zip(holders, _arrays(part), strict=True):
        _attach(holder, arrays)
    data.GetPointData().SetActiveScalars("ftle")
    _attach_text(data, "status_names", STATUS_NAMES)
    writer.SetInputData(data)
    writer.SetFileName(bytes(path))  # its folder may not be UTF-8
    writer.SetHeaderTypeToUInt64()
    writer.SetCompressorTypeToNone()  # it would take longer than the advection, and gain little
    writer.EncodeAppendedDataOff()
    for speaker in (writer, writer.GetExecutive()):
        speaker.AddObserver("ErrorEvent", lambda *_: None)  # an observed error is not printed
    if not writer.Write() or writer.GetErrorCode():
        raise OSError(0, "VTK could not finish the file; is the disk full?")


def piece_index(part: Part, pieces: Mapping[str, Box | None]) -> Element:
    """Return the .pvtp or .pvti file of pieces that are like `part`, with their points."""
    kind = "PImageData" if isinstance(part, FtleGrid) else "PPolyData"
    root = Element("VTKFile", type=kind, version="1.0")
    data = SubElement(root, kind, GhostLevel="0")
    for tag, arrays in zip(("PPointData", "PCellData"), _arrays(part), strict=True):
        holder = SubElement(data, tag, {"Scalars": "ftle"} if "ftle" in arrays else {})
        for name, values in arrays.items():
            _declare(holder, name, values)
    if isinstance(part, FtleGrid):
        whole = Box((0, 0, 0), tuple(np.max([box.high for box in pieces.values() if box], axis=0)))
        frame = {"WholeExtent": whole.extent, "Origin": part.origin, "Spacing": part.spacing}
        data.attrib.update({name: _words(numbers) for name, numbers in frame.items()})
    else:
        _declare(SubElement(data, "PPoints"), "Points", part.positions)
    for source, box in pieces.items():
        SubElement(data, "Piece", {"Extent": _words(box.extent)} if box else {}, Source=source)
    return root


def _arrays(part: Part) -> tuple[_Arrays, _Arrays]:
    """Return the arrays on the points, and the arrays on the cells."""
    if isinstance(part, Particles):
        ends: _Arrays = {"id": part.ids, "steps": part.steps, "status": part.status_codes}
        return ends | part.samples, {}
    if isinstance(part, Crossings):
        crossings: _Arrays = {"id": part.ids, "crossing": part.numbers, "time": part.times}
        return crossings | ({} if part.q is None else {"q": part.q}) | part.samples, {}
    if isinstance(part, Paths):
        order = np.argsort(part.sizes > 1, kind="stable")  # VTK numbers vertices before lines
        cells: dict[str, Any] = {"id": part.ids, "status": part.status_codes}
        cells["backward_status"] = part.backward_status_codes
        points = {"time": part.times} | part.samples
        return points, {name: c[order] for name, c in cells.items() if c is not None}
    grids: _Arrays = {"ftle": part.exponent, "flow_map": part.flow_map, "status": part.status_codes}
    return {name: g.swapaxes(0, 2).reshape(-1, *g.shape[3:]) for name, g in grids.items()}, {}


def _poly_data(part: Points) -> Any:
    points, data = vtkCommonCore.vtkPoints(), vtkCommonDataModel.vtkPolyData()
    points.SetData(numpy_to_vtk(part.positions))
    data.SetPoints(points)
    offsets = part.offsets if isinstance(part, Paths) else np.arange(len(part) + 1)
    starts, sizes = offsets[:-1], np.diff(offsets)
    for put, chosen in ((data.SetVerts, sizes == 1), (data.SetLines, sizes > 1)):
        cells = vtkCommonDataModel.vtkCellArray()
        lists = np.append(0, sizes[chosen].cumsum()), runs(starts[chosen], sizes[chosen])
        cells.SetData(*(numpy_to_vtkIdTypeArray(numbers, deep=True) for numbers in lists))
        put(cells)
    return data


def _image(grid: FtleGrid) -> Any:
    data = vtkCommonDataModel.vtkImageData()
    data.SetExtent(*grid.points.extent)
    data.SetOrigin(*grid.origin)
    data.SetSpacing(*grid.spacing)
    facts = {"start_time": grid.start_time, "duration": grid.duration, "frozen": int(grid.frozen)}
    _attach(data.GetFieldData(), {name: np.array([fact]) for name, fact in facts.items()})
    _attach_text(data, "description", (grid.description,))
    return data


def _attach(holder: Any, arrays: _Arrays) -> None:
    for name, values in arrays.items():
        array = numpy_to_vtk(values)
        array.SetName(name)
        holder.AddArray(array)


def _attach_text(data: Any, name: str, texts: tuple[str, ...]) -> None:
    array = vtkCommonCore.vtkStringArray()
    array.SetName(name)
    for text in texts:
        array.InsertNextValue(text)
    data.GetFieldData().AddArray(array)


def _declare(holder: Element, name: str, values: NDArray[Any]) -> None:
    kind = values.dtype.name.title().replace("Ui", "UI")
    width = str(values.shape[1] if values.ndim > 1 else 1)
    SubElement(holder, "PDataArray", type=kind, Name=name, NumberOfComponents=width)


def _words(numbers: Any) -> str:
    return " ".join(map(str, numbers))
