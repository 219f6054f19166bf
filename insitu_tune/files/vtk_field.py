"""Uniform and rectilinear fields from VTK files."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.field import Field
from insitu_tune.files.vectors import choose_arrays

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkIOLegacy, vtkIOXML
    from vtkmodules.util.numpy_support import vtk_to_numpy

_XML_READERS = {
    "ImageData": vtkIOXML.vtkXMLImageDataReader,
    "RectilinearGrid": vtkIOXML.vtkXMLRectilinearGridReader,
    "StructuredGrid": vtkIOXML.vtkXMLStructuredGridReader,
}
_GRIDS = "only uniform and rectilinear grids can be advected through"
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes
_STRAIGHTNESS = 1e-3  # of a cell: how far a structured grid's point may be off its lines


def read_vtk_field(path: Path, array: str | None = None) -> Field:
    """Read a .vtk, .vti, .vtr or .vts file. Cell vectors are taken at the cells' centres."""
    data = _read_data_set(path)
    extent = data.GetExtent()
    shape = tuple(extent[2 * axis + 1] - extent[2 * axis] + 1 for axis in range(3))
    if min(shape) < 1:
        raise InputError("it holds no points")
    coords, frame = _coordinates(data, shape)
    on_points, on_cells = _arrays(data.GetPointData()), _arrays(data.GetCellData())
    arrays = on_cells | on_points
    widths = {name: values.shape[1] for name, values in arrays.items()}
    names = choose_arrays(widths, array, dimensions=3 if min(shape) > 1 else 2)
    if not any(name in on_points for name in names):
        coords = [(line[1:] + line[:-1]) / 2 if len(line) > 1 else line for line in coords]
        shape = tuple(len(line) for line in coords)
    if any(len(arrays[name]) != np.prod(shape) for name in names):
        raise InputError(f"the values of {','.join(names)} do not fit its grid of {shape} points")

    values = np.hstack([arrays[name] for name in names]) if len(names) > 1 else arrays[names[0]]
    checksum = f"{crc32(np.ascontiguousarray(values).data):08x}"
    values = values.reshape(*shape[::-1], -1).transpose(2, 1, 0, 3)  # VTK has i fastest
    order = np.argsort(frame)
    velocity = values.transpose(*order, 3)
    dtype = np.float32 if velocity.dtype == np.float32 else np.float64
    # A copy of the window lets the whole file's array go.
    return Field(
        path.stem,
        [coords[i] for i in order],
        lambda w: velocity[w].astype(dtype),
        checksum=checksum,
    )


def _read_data_set(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(4096)
    with _complaints() as complaints:
        if start.removeprefix(BOM_UTF8).lstrip().lower().startswith(b"# vtk"):
            reader = _legacy_reader(path, start)
        elif b"<VTKFile" in start:
            tester = vtkIOXML.vtkXMLFileReadTester()
            tester.SetFileName(str(path))
            tester.TestReadFile()
            if (kind := tester.GetFileDataType()) not in _XML_READERS:
                raise InputError(f"it holds a VTK {kind or 'file of no known type'}; {_GRIDS}")
            reader = _XML_READERS[kind]()
            reader.SetFileName(str(path))
        else:
            raise InputError("it is not a VTK file (.vtk, .vti, .vtr or .vts)")
        reader.Update()
        data = reader.GetOutputDataObject(0)
    if data and not any(map(data.IsA, ("vtkImageData", "vtkRectilinearGrid", "vtkStructuredGrid"))):
        raise InputError(f"it holds a {data.GetClassName()}; {_GRIDS}")
    text = complaints.GetOutput()  # bytes, if it quotes something that is not UTF-8
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if said := [line for line in text.splitlines() if line.strip()]:
        detail = "".join(filter(str.isprintable, said[min(1, len(said) - 1)].split("): ")[-1]))
        raise InputError(f"it is truncated or damaged (VTK says: {detail})")
    if data is None:
        raise InputError("it is truncated or damaged")
    return data


def _legacy_reader(path: Path, start: bytes) -> Any:
    if kind := re.search(rb"(?im)^\s*dataset\s+(polydata|unstructured_grid)", start):
        raise InputError(f"it holds a VTK {kind[1].decode()}; {_GRIDS}")
    # VTK crashes on some files that end this early.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not re.search(rb"(?i)(point|cell)_data", content):
            raise InputError(
                "it has no vectors, nor any other point or cell data; is it truncated?"
            )
    reader = vtkIOLegacy.vtkDataSetReader()
    reader.ReadAllScalarsOn()
    reader.ReadAllVectorsOn()
    reader.ReadAllFieldsOn()
    if re.search(rb"(?im)^\s*binary\s*$", start) or path.stat().st_size >= _LONGEST_STRING:
        reader.SetFileName(str(path))
        return reader
    # When text ends in mid-array, VTK silently leaves the rest uninitialised. With an empty
    # section behind it, it meets a word where it expects a number, and complains.
    text = b"\n".join(path.read_bytes().removeprefix(BOM_UTF8).strip().splitlines())
    text += b"\nFIELD end 0\n"
    reader.ReadFromInputStringOn()
    reader.SetInputString(text, len(text))
    return reader


@contextmanager
def _complaints() -> Iterator[Any]:
    """Collect what VTK would print. It reports a short file only so, and carries on."""
    window, logger = vtkCommonCore.vtkOutputWindow, vtkCommonCore.vtkLogger
    usual, verbosity = window.GetInstance(), logger.GetCurrentVerbosityCutoff()
    collector = vtkCommonCore.vtkStringOutputWindow()
    window.SetInstance(collector)
    logger.SetStderrVerbosity(logger.VERBOSITY_OFF)
    try:
        yield collector
    finally:
        window.SetInstance(usual)
        logger.SetStderrVerbosity(verbosity)


def _arrays(attributes: Any) -> dict[str, NDArray[Any]]:
    numeric = (attributes.GetArray(index) for index in range(attributes.GetNumberOfArrays()))
    return {
        array.GetName() or "": vtk_to_numpy(array).reshape(-1, array.GetNumberOfComponents())
        for array in numeric
        if array is not None and not array.IsA("vtkBitArray")
    }


def _coordinates(data: Any, shape: tuple[int, ...]) -> tuple[list[NDArray[np.float64]], list[int]]:
    """Return the points along i, j and k, and which of x, y and z each of those runs along."""
    if data.IsA("vtkRectilinearGrid"):
        lines = (data.GetXCoordinates(), data.GetYCoordinates(), data.GetZCoordinates())
        if [line.GetNumberOfTuples() if line else 0 for line in lines] != list(shape):
            raise InputError("it is truncated or damaged: coordinates are missing")
        return [vtk_to_numpy(line).astype(np.float64) for line in lines], [0, 1, 2]
    if data.IsA("vtkStructuredGrid"):
        if data.GetPoints() is None or data.GetPoints().GetNumberOfPoints() != np.prod(shape):
            raise InputError("it is truncated or damaged: points are missing")
        points = vtk_to_numpy(data.GetPoints().GetData()).reshape(*shape[::-1], 3)
        return _straight_lines(points.transpose(2, 1, 0, 3))
    direction = np.reshape(data.GetDirectionMatrix().GetData(), (3, 3))
    if not np.allclose(direction, direction.round(), rtol=0, atol=1e-9):
        raise InputError("its grid is rotated against the axes")
    frame = _frame(direction.T)
    origin, spacing, first = data.GetOrigin(), data.GetSpacing(), data.GetExtent()[::2]
    return [
        origin[axis] + (first[n] + np.arange(shape[n])) * (spacing[n] * direction[axis, n].round())
        for n, axis in enumerate(frame)
    ], frame


def _straight_lines(points: NDArray[Any]) -> tuple[list[NDArray[np.float64]], list[int]]:
    edges = points[:, 0, 0], points[0, :, 0], points[0, 0, :]
    frame = _frame(np.array([edge[-1] - edge[0] for edge in edges]))
    coords = [edge[:, axis].astype(np.float64) for edge, axis in zip(edges, frame, strict=True)]
    narrowest = min(np.abs(np.diff(line)).min(initial=np.inf) for line in coords)
    for line, axis in zip(np.ix_(*coords), frame, strict=True):
        rounding = 4 * np.finfo(np.float32).eps * np.abs(line).max()
        if not np.abs(points[..., axis] - line).max() <= _STRAIGHTNESS * narrowest + rounding:
            raise InputError(f"its structured grid is curvilinear; {_GRIDS}")
    return coords, frame


def _frame(directions: NDArray[Any]) -> list[int]:
    """Return the axis that each direction is nearest. One of no length takes what is left."""
    nearest = [int(np.abs(d).argmax()) if d.any() else None for d in directions]
    spare = iter(axis for axis in range(3) if axis not in nearest)
    frame = [next(spare) if axis is None else axis for axis in nearest]
    if sorted(frame) != [0, 1, 2]:
        raise InputError(f"its grid is curvilinear; {_GRIDS}")
    return frame
