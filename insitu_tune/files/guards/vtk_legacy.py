"""Call VTK's readers of legacy .vtk files in ways that survive a damaged one."""

import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.extras import needs_extra
from insitu_tune.files.guards import DAMAGED
from insitu_tune.files.guards.vtk_errors import complaints_raised

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonDataModel, vtkIOLegacy

_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


def read_header(content: mmap.mmap) -> re.Match[bytes]:
    """Find the header. Its groups are the encoding, and the kind of data set."""
    if not (header := re.search(rb"(?i)[\r\n]\s*(ascii|binary)\s+dataset\s+(\w+)", content[:4096])):
        raise InputError(f"{DAMAGED}: its header names no kind of data set")
    return header


def check_field_data(content: mmap.mmap, header: re.Match[bytes]) -> None:
    """A data set's reader crashes on a damaged array of field data, so try those alone first."""
    values = re.search(rb"(?i)(point|cell)_data[ \t]+\d+[ \t]*[\r\n]", content)
    stop = values.start() if values else len(content)
    if field := re.compile(rb"(?i)\sfield(?=\s)").search(content, header.end(), stop):
        _read_section(header, content[field.end() : stop], lambda reader: reader.ReadFieldData())


def read_data_set(path: Path, header: re.Match[bytes], kind: str) -> Any:
    """Read all the arrays of a data set of the class "vtk" + `kind`.

    Where text ends in mid-array, VTK silently leaves the rest uninitialised. So an empty section is
    appended: VTK then meets a word where it expects a number, and complains. And `Update` is not
    called, since its first pass over the file crashes on an array that it cannot read.
    """
    reader = getattr(vtkIOLegacy, f"vtk{kind}Reader")()
    reader.ReadAllScalarsOn()
    reader.ReadAllVectorsOn()
    reader.ReadAllFieldsOn()
    if header[1].lower() == b"ascii" and path.stat().st_size < _LONGEST_STRING:
        text = b"\n".join(path.read_bytes().removeprefix(BOM_UTF8).strip().splitlines())
        _read_from(reader, text + b"\nFIELD end 0\n")
    data = getattr(vtkCommonDataModel, f"vtk{kind}")()
    with complaints_raised():
        reader.ReadMeshSimple(str(path), data)
    return data


def read_points(content: mmap.mmap) -> Any:
    """Return the array of points, or None. The data set's reader would crash on damaged cells.

    VTK also allocates as many points as the file claims, before it reads any.
    """
    header = read_header(content)
    listed = re.search(rb"(?i)\spoints\s+(\d{1,18})\s+(float|double|int)(?=\s)", content)
    if not listed:
        return None
    count, kind, section = int(listed[1]), listed[2].decode(), content[listed.end() :]
    item_bytes = 2 if header[1].lower() == b"ascii" else 8 if kind.lower() == "double" else 4
    if 3 * count * item_bytes > len(section):
        raise InputError(f"{DAMAGED}: it is too short for its {count} points")
    return _read_section(header, section, lambda reader: reader.ReadArray(kind, count, 3))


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
