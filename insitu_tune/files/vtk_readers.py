"""Call VTK's readers so that a damaged file is an error, and nothing is printed."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.geometry import GRIDS
from insitu_tune.files.request import DAMAGED
from insitu_tune.files.vtk_grid import as_numpy
from insitu_tune.files.vtk_outline import read_outline

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML

XML_GRIDS = ("ImageData", "RectilinearGrid", "StructuredGrid")
_MESHES = ("PolyData", "UnstructuredGrid")
_LEGACY_KINDS = {kind.lower(): kind for kind in ("StructuredPoints", *XML_GRIDS[1:], *_MESHES)}
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


def xml_reader(path: Path, kind: str) -> Any:
    """The file must have passed `read_outline`."""
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")()
    reader.SetFileName(str(path))
    with complaints_raised():
        reader.UpdateInformation()
    return reader


def read_xml(path: Path, kind: str) -> Any:
    reader = xml_reader(path, kind)
    with complaints_raised():
        reader.Update()
    return reader.GetOutputDataObject(0)


def read_legacy(path: Path, grid: bool = True) -> Any:
    """Read a .vtk file, which if `grid` must be one that has values."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = re.search(rb"(?i)[\r\n]\s*(ascii|binary)\s+dataset\s+(\w+)", content[:4096])
        word = header[2].decode() if header else ""
        if not (header and (kind := _LEGACY_KINDS.get(word.lower().replace("_", "")))):
            raise InputError(f"{DAMAGED}: its header names no kind of data set")
        if grid and kind in _MESHES:
            raise InputError(f"it holds a VTK {word}; {GRIDS}")
        if grid and not re.search(rb"(?i)(point|cell)_data", content):
            raise InputError(
                "it has no vectors, nor any other point or cell data; is it truncated?"
            )
        _check_own_arrays(content, header)
    reader = getattr(vtkIOLegacy, f"vtk{kind}Reader")()
    reader.ReadAllScalarsOn()
    reader.ReadAllVectorsOn()
    reader.ReadAllFieldsOn()
    if header[1].lower() == b"ascii" and path.stat().st_size < _LONGEST_STRING:
        # When text ends in mid-array, VTK silently leaves the rest uninitialised. With an empty
        # section behind it, it meets a word where it expects a number, and complains.
        text = b"\n".join(path.read_bytes().removeprefix(BOM_UTF8).strip().splitlines())
        _read_from(reader, text + b"\nFIELD end 0\n")
    data = getattr(vtkCommonDataModel, f"vtk{kind}")()
    with complaints_raised():
        # Not `Update`, whose first pass over the file crashes on an array that it cannot read.
        reader.ReadMeshSimple(str(path), data)
    return data


def _check_own_arrays(content: mmap.mmap, header: re.Match[bytes]) -> None:
    """Try the arrays that belong to the whole data set: VTK's reader crashes on a damaged one."""
    values = re.search(rb"(?i)(point|cell)_data[ \t]+\d+[ \t]*[\r\n]", content)
    stop = values.start() if values else len(content)
    field = re.compile(rb"(?i)\sfield(?=\s)").search(content, header.end(), stop)
    if not field:
        return
    form = b"# vtk DataFile Version 5.1\ntitle\n" + header[1]
    reader = vtkIOLegacy.vtkDataReader()
    _read_from(reader, form + content[field.end() : stop] + b"\nend\n")
    with complaints_raised():
        whole = reader.OpenVTKFile() and reader.ReadHeader() and reader.ReadFieldData()
        reader.CloseVTKFile()
    if whole is None:
        raise InputError(DAMAGED)


def _read_from(reader: Any, content: bytes) -> None:
    reader.ReadFromInputStringOn()
    reader.SetInputString(content[:_LONGEST_STRING], min(len(content), _LONGEST_STRING))


def read_points(path: Path, legacy: bool) -> NDArray[Any]:
    """Return the points of a .vtp, .vtu or .vts file, or of a legacy one of such a kind."""
    if legacy:
        data = read_legacy(path, grid=False)
    else:
        kind = read_outline(path).tag
        data = read_xml(path, kind) if kind in (*_MESHES, "StructuredGrid") else None
    if not (data and data.IsA("vtkPointSet") and data.GetPoints()):
        raise InputError("it lists no points; save them as .vtp or as CSV")
    return as_numpy(data.GetPoints().GetData()).astype(np.float64)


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
