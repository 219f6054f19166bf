"""Read a VTK XML file: its tags with Python's parser, and its arrays with VTK's reader."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.guards import vtk as guards
from insitu_tune.files.messages import DAMAGED, parsing
from insitu_tune.meshes.ghosts import OLD_VTK_GHOSTS, VTK_GHOSTS

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkIOXML


class _ValuesFollow(Exception):
    """What follows the tag AppendedData is no XML."""


def read_outline(path: Path) -> Element:
    """Return the element that describes the data set, such as ImageData, without its values."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    places: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        places[builder.start(tag, attributes)] = parser.CurrentByteIndex
        if tag == "AppendedData":
            raise _ValuesFollow

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    with path.open("rb") as file, parsing("the XML parser"), suppress(_ValuesFollow):
        parser.ParseFile(file)
    root, *elements = places
    described = next((element for element in elements if element.tag == root.get("type")), None)
    if described is None:
        raise InputError(f"{DAMAGED}: it describes no data set")
    guards.check_counts(elements)
    if any(element.get("format") == "ascii" for element in described.iterfind("Piece/*/*")):
        guards.check_text(path, described, places)
    if root.get("compressor"):
        guards.check_block_sizes(path, root, places)
    return described


def open_reader(source: Path | bytes, kind: str, harmless_pass: bool = False) -> Any:
    """Return VTK's reader of a file, or of its content. It must have passed `read_outline`."""
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")()
    if isinstance(source, bytes):
        reader.ReadFromInputStringOn()
        reader.SetInputString(source)
    else:
        reader.SetFileName(str(source))
    with guards.complaints_raised(harmless_pass):
        reader.UpdateInformation()
    return reader


def read_xml(reader: Any, names: Collection[str], points: Box | None = None) -> Any:
    """Return a data set with the named arrays alone, in all of the file or in a box of points."""
    names = [*names, OLD_VTK_GHOSTS] if VTK_GHOSTS in names else names
    for chosen in (reader.GetPointDataArraySelection(), reader.GetCellDataArraySelection()):
        for name in map(chosen.GetArrayName, range(chosen.GetNumberOfArrays())):
            chosen.SetArraySetting(name, name in names)
    with guards.complaints_raised():
        reader.UpdateInformation()
    guards.drop_field_data(reader)
    with guards.complaints_raised():
        if points is None:
            reader.Update()
        else:
            reader.UpdateExtent(points.extent)
    output = reader.GetOutputDataObject(0)
    data = output.NewInstance()
    data.ShallowCopy(output)
    output.ReleaseData()  # or the reader would answer the next request from these arrays
    return data
