"""A mesh in VTK's XML formats: one file, or an index such as .pvtu, .vtm or .vthb of many."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.files.field import MeshField, Piece, ReadOptions
from insitu_tune.files.guards import vtk as guards
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.messages import DAMAGED, naming
from insitu_tune.files.vtk.pipeline import output, time_steps
from insitu_tune.files.vtk.xml_reader import open_reader, read_outline
from insitu_tune.meshes.ghosts import OLD_VTK_GHOSTS, VTK_GHOSTS

_LISTS = "UnstructuredGrid", "PolyData"
_DATA_SETS = *_LISTS, "StructuredGrid", "RectilinearGrid", "ImageData"
_NESTED = "vtkOverlappingAMR", "vtkHierarchicalBoxDataSet"
_LEAVES_ONLY = "vtkNonOverlappingAMR"
_REGIONS = "vtkMultiBlockDataSet", "vtkPartitionedDataSetCollection"
_COMPOSITES = *_NESTED, _LEAVES_ONLY, *_REGIONS, "vtkPartitionedDataSet", "vtkMultiPieceDataSet"
_SERIAL_SUFFIXES = ".vtu", ".vtp", ".vts", ".vtr", ".vti"
_DEEPEST = 4  # indices within indices


class _Source(NamedTuple):
    """A file of one data set, or the piece `number` of a file that holds `of` pieces."""

    path: Path
    number: int = 0
    of: int = 1
    level: int | None = None
    is_leaf: bool = False


def xml_mesh(path: Path, outline: Element, options: ReadOptions) -> MeshField:
    """Return the mesh in a file, or in those that it lists."""
    sources, array = list(_sources(path, outline, 0)), options.array
    if not sources:
        raise InputError(f"it holds no points: its {outline.tag} has no pieces")
    wanted = None if array is None else {array, *map(str.strip, array.split(","))}

    def read(numbers: Sequence[int]) -> Iterator[Piece]:
        opened = lru_cache(maxsize=1)(lambda file: _open(file, wanted, options.scalars))
        for source in (sources[number] for number in numbers):
            name = f"its piece {source.path.name}" * (source.path != path)
            with naming(name):
                data = _read(*opened(source.path), source)
            yield Piece(data, source.level, source.is_leaf, name and f"{name}: ")

    sizes = [source.path.stat().st_size / source.of for source in sources]
    has_regions = outline.tag in (*_REGIONS, "Collection")
    times = _time(path, outline)
    if times is None and outline.tag != "Collection" and sources[0].path != path:
        with suppress(InputError):  # the rank that reads the piece says what is wrong with it
            times = _time(sources[0].path, read_outline(sources[0].path))
    return MeshField(path.stem, sizes, read, array, has_regions=has_regions, times=times)


def _time(path: Path, outline: Element) -> tuple[float, ...] | None:
    """Return the one time that ParaView would show for the file, without reading its arrays."""
    if outline.tag in _COMPOSITES or outline.find("FieldData/*[@Name='TimeValue']") is None:
        return None
    kind = outline.tag
    return in_child(lambda: time_steps(open_reader(path, kind, harmless_pass=True)))[:1] or None


def _sources(path: Path, outline: Element, depth: int) -> Iterator[_Source]:
    kind = outline.tag
    if kind in _DATA_SETS:
        count = len(outline.findall("Piece")) if kind in _LISTS else 1
        yield from (_Source(path, number, count) for number in range(count))
    elif kind.removeprefix("P") in _DATA_SETS:
        for entry in outline.findall("Piece"):
            if "Extent" not in entry.attrib or not guards.extent(entry).empty:
                yield _Source(_listed(path, entry.get("Source", "")))
    elif depth < _DEEPEST and (kind in _COMPOSITES or (kind == "Collection" and not depth)):
        for holder in outline.iter():
            for entry in filter(lambda each: each.get("file"), holder.findall("DataSet")):
                level = None
                if kind in _NESTED:
                    level = int(guards.numbers(holder, "level", 1, entry.get("group", ""))[0])
                for source in _listed_sources(_listed(path, entry.get("file", "")), depth):
                    if kind in (*_NESTED, _LEAVES_ONLY):
                        source = source._replace(level=level, is_leaf=kind == _LEAVES_ONLY)
                    yield source
    elif "HyperTree" in kind:
        raise InputError("it holds a hyper tree grid; save it as an unstructured grid")
    else:
        raise InputError(f"it holds another kind of data ({kind}), which is no mesh")


def _listed(index: Path, name: str) -> Path:
    if not (path := index.parent / name.replace("\\", "/")).is_file():
        raise InputError(f"its piece {name or 'with no name'} is missing")
    return path


def _listed_sources(path: Path, depth: int) -> list[_Source]:
    if path.suffix.lower() in _SERIAL_SUFFIXES:
        return [_Source(path)]
    if path.suffix.lower() == ".vtt":  # a table
        return []
    with naming(f"its piece {path.name}"):
        return list(_sources(path, read_outline(path), depth + 1))


def _open(path: Path, wanted: set[str] | None, scalars: Sequence[str]) -> tuple[Any, Box | None]:
    """Return a reader of the wanted arrays (if it lacks them, of all), and a grid's points."""
    outline, points = read_outline(path), None
    if outline.tag not in _DATA_SETS:
        raise InputError(f"it holds another kind of data ({outline.tag}), which is no mesh")
    if outline.tag not in _LISTS:
        points, pieces = guards.extent(outline, "WholeExtent"), outline.findall("Piece")
        if len(pieces) == 1:  # its whole extent may be that of a larger grid
            points = guards.extent(pieces[0])
        elif not points.empty:
            guards.check_holds(outline, points, f"{DAMAGED}: its pieces do not fill its extent")
    reader = open_reader(path, outline.tag, harmless_pass=True)
    selections = reader.GetPointDataArraySelection(), reader.GetCellDataArraySelection()
    names = [(s, s.GetArrayName(n)) for s in selections for n in range(s.GetNumberOfArrays())]
    held = {name for _, name in names}
    if wanted and wanted & held and set(scalars) <= held | {SPEED}:
        kept = {*wanted, *scalars, VTK_GHOSTS, OLD_VTK_GHOSTS}
        for selection, name in names:
            selection.SetArraySetting(name, name in kept)
    guards.check_arrays(outline, {name for each, name in names if each.ArrayIsEnabled(name)})
    return reader, points


def _read(reader: Any, points: Box | None, source: _Source) -> Any:
    if points is None:
        return output(reader, None, source.number, source.of)
    if points.empty:
        return None
    with guards.complaints_raised(harmless_pass=True):
        reader.UpdateExtent(points.extent)
    return reader.GetOutputDataObject(0)
