"""Call VTK's readers so that a damaged file is an error, and nothing is printed."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.core.memory import check_fits
from insitu_tune.files.request import DAMAGED
from insitu_tune.files.vtk.outline import numbers, read_outline
from insitu_tune.meshes.geometry import GRIDS, vtk_mesh_name
from insitu_tune.meshes.vtk_grid import as_numpy

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
    from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline

XML_GRIDS = ("ImageData", "RectilinearGrid", "StructuredGrid")
_LEGACY_GRIDS = {
    "structured_points": "StructuredPoints",
    "rectilinear_grid": "RectilinearGrid",
    "structured_grid": "StructuredGrid",
}
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


def xml_reader(path: Path, kind: str) -> Any:
    """The file must have passed `read_outline`."""
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")()
    reader.SetFileName(str(path))
    with complaints_raised():
        reader.UpdateInformation()
    return reader


def xml_time(path: Path, outline: Element) -> float | None:
    """The time that ParaView would show for the file."""
    if outline.find("FieldData/DataArray[@Name='TimeValue']") is None:
        return None
    reader = xml_reader(path, outline.tag)
    times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS())
    return float(times[0]) if times else None


def legacy_time(data: Any) -> float | None:
    """By VisIt's name for it, or by ParaView's."""
    arrays = filter(None, map(data.GetFieldData().GetArray, ("TIME", "TimeValue")))
    return next((float(a.GetComponent(0, 0)) for a in arrays if a.GetNumberOfValues()), None)


def read_xml(reader: Any, names: Collection[str], extent: Sequence[int] | None = None) -> Any:
    """Return a data set with the named arrays alone, in all of the file or in an extent."""
    for chosen in (reader.GetPointDataArraySelection(), reader.GetCellDataArraySelection()):
        for name in map(chosen.GetArrayName, range(chosen.GetNumberOfArrays())):
            chosen.SetArraySetting(name, name in names)
    with complaints_raised():
        reader.UpdateInformation()
    # The data set's own arrays cannot be left unchosen, and damaged texts among them crash VTK.
    root = reader.GetXMLParser().GetRootElement()
    if own := root.LookupElementWithName("FieldData"):
        own.RemoveAllNestedElements()
    with complaints_raised():
        if extent is None:
            reader.Update()
        else:
            reader.UpdateExtent(extent)
    output = reader.GetOutputDataObject(0)
    data = output.NewInstance()
    data.ShallowCopy(output)
    output.ReleaseData()  # or the reader would answer the next request from these arrays
    return data


def read_legacy(path: Path) -> Any:
    """Read a .vtk file that holds a grid."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = _legacy_header(content)
        word = header[2].decode()
        if not (kind := _LEGACY_GRIDS.get(word.lower())):
            raise InputError(f"it holds {vtk_mesh_name(word)}; {GRIDS}")
        if not re.search(rb"(?i)(point|cell)_data", content):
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
    if field := re.compile(rb"(?i)\sfield(?=\s)").search(content, header.end(), stop):
        _read_section(header, content[field.end() : stop], lambda reader: reader.ReadFieldData())


def _legacy_header(content: mmap.mmap) -> re.Match[bytes]:
    """The groups are the encoding, and the kind of data set."""
    if not (header := re.search(rb"(?i)[\r\n]\s*(ascii|binary)\s+dataset\s+(\w+)", content[:4096])):
        raise InputError(f"{DAMAGED}: its header names no kind of data set")
    return header


def _read_section(header: re.Match[bytes], section: bytes, read: Callable[[Any], Any]) -> Any:
    reader = vtkIOLegacy.vtkDataReader()
    _read_from(reader, b"# vtk DataFile Version 5.1\ntitle\n" + header[1] + section + b"\nend\n")
    with complaints_raised():
        found = read(reader) if reader.OpenVTKFile() and reader.ReadHeader() else None
        reader.CloseVTKFile()
    if found is None:
        raise InputError(DAMAGED)
    return found


def _read_from(reader: Any, content: bytes) -> None:
    reader.ReadFromInputStringOn()
    reader.SetInputString(content[:_LONGEST_STRING], min(len(content), _LONGEST_STRING))


def read_points(path: Path, legacy: bool) -> NDArray[np.float64]:
    """Return the points of a .vtp, .vtu or .vtk file. Its cells, if damaged, would crash VTK."""
    points = _legacy_points(path) if legacy else _xml_points(path)
    if points is None:
        raise InputError("it lists no points; save them as .vtp or as CSV")
    return as_numpy(points).astype(np.float64)


def _legacy_points(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = _legacy_header(content)
        listed = re.search(rb"(?i)\spoints\s+(\d{1,18})\s+(float|double|int)(?=\s)", content)
        if not listed:
            return None
        count, kind, section = int(listed[1]), listed[2].decode(), content[listed.end() :]
    item_bytes = 2 if header[1].lower() == b"ascii" else 8 if kind.lower() == "double" else 4
    if 3 * count * item_bytes > len(section):
        raise InputError(f"{DAMAGED}: it is too short for its {count} points")
    return _read_section(header, section, lambda reader: reader.ReadArray(kind, count, 3))


def _xml_points(path: Path) -> Any:
    outline = read_outline(path)
    if outline.tag not in ("PolyData", "UnstructuredGrid"):
        return None
    count = sum(numbers(piece, "NumberOfPoints", 1)[0] for piece in outline.findall("Piece"))
    check_fits(48 * int(count), "its points")
    tags, mark, values = path.read_bytes().partition(b"<AppendedData")
    tags = re.sub(rb"(NumberOf(Verts|Lines|Strips|Polys|Cells)\s*=\s*.)[^\"']*", rb"\g<1>0", tags)
    reader = getattr(vtkIOXML, f"vtkXML{outline.tag}Reader")()
    reader.ReadFromInputStringOn()
    reader.SetInputString(tags + mark + values)
    with complaints_raised():
        reader.UpdateInformation()
    points = read_xml(reader, ()).GetPoints()
    return points.GetData() if points and points.GetData().GetNumberOfComponents() == 3 else None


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
