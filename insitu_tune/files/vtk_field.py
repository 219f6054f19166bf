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

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.field import Field
from insitu_tune.files.geometry import GRIDS, centres
from insitu_tune.files.vtk_grid import GRID_CLASSES, coordinates, find_vectors, grid_shape

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkIOLegacy, vtkIOXML

_XML_READERS = {
    "ImageData": vtkIOXML.vtkXMLImageDataReader,
    "RectilinearGrid": vtkIOXML.vtkXMLRectilinearGridReader,
    "StructuredGrid": vtkIOXML.vtkXMLStructuredGridReader,
}
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


def read_vtk_field(path: Path, array: str | None = None) -> Field:
    """Read a .vtk, .vti, .vtr or .vts file. Cell vectors are taken at the cells' centres."""
    data = _read_data_set(path)
    if min(grid_shape(data)) < 1:
        raise InputError("it holds no points")
    coords, frame = coordinates(data)
    names, arrays, on_cells = find_vectors(data, array)
    coords = list(map(centres, coords)) if on_cells else coords
    shape = tuple(map(len, coords))
    if any(len(values) != np.prod(shape) for values in arrays):
        raise InputError(f"the values of {','.join(names)} do not fit its grid of {shape} points")

    values = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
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
                raise InputError(f"it holds a VTK {kind or 'file of no known type'}; {GRIDS}")
            reader = _XML_READERS[kind]()
            reader.SetFileName(str(path))
        else:
            raise InputError("it is not a VTK file (.vtk, .vti, .vtr or .vts)")
        reader.Update()
        data = reader.GetOutputDataObject(0)
    if data and not any(map(data.IsA, GRID_CLASSES)):
        raise InputError(f"it holds a {data.GetClassName()}; {GRIDS}")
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
        raise InputError(f"it holds a VTK {kind[1].decode()}; {GRIDS}")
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
