"""Call VTK's readers so that a damaged file is an error, and nothing is printed."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.geometry import GRIDS
from insitu_tune.files.request import DAMAGED
from insitu_tune.files.vtk_grid import GRID_CLASSES

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkIOLegacy, vtkIOXML

XML_READERS = {
    "ImageData": vtkIOXML.vtkXMLImageDataReader,
    "RectilinearGrid": vtkIOXML.vtkXMLRectilinearGridReader,
    "StructuredGrid": vtkIOXML.vtkXMLStructuredGridReader,
}
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


def xml_reader(path: Path, kind: str) -> Any:
    reader = XML_READERS[kind]()
    reader.SetFileName(str(path))
    with complaints_raised():
        reader.UpdateInformation()
    return reader


def read_whole(reader: Any) -> Any:
    with complaints_raised():
        reader.Update()
        data = reader.GetOutputDataObject(0)
        if data and not any(map(data.IsA, GRID_CLASSES)):
            raise InputError(f"it holds a {data.GetClassName()}; {GRIDS}")
    if data is None:
        raise InputError(DAMAGED)
    return data


def legacy_reader(path: Path, start: bytes) -> Any:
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
def complaints_raised() -> Iterator[None]:
    """Collect what VTK would print. It reports a short file only so, and carries on."""
    window, logger = vtkCommonCore.vtkOutputWindow, vtkCommonCore.vtkLogger
    usual, verbosity = window.GetInstance(), logger.GetCurrentVerbosityCutoff()
    collector = vtkCommonCore.vtkStringOutputWindow()
    window.SetInstance(collector)
    logger.SetStderrVerbosity(logger.VERBOSITY_OFF)
    try:
        yield
    finally:
        window.SetInstance(usual)
        logger.SetStderrVerbosity(verbosity)
    text = collector.GetOutput()  # bytes, if it quotes something that is not UTF-8
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if said := [line for line in text.splitlines() if line.strip()]:
        detail = said[min(1, len(said) - 1)].split("): ")[-1]
        raise InputError(f"{DAMAGED} (VTK says: {detail})")
