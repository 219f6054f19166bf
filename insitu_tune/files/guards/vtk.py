"""Guards for VTK's readers: of any format, then of XML files, then of legacy .vtk files."""

import binascii
import locale
import math
import mmap
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from insitu_tune.core.boxes import Box, subtract
from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.messages import DAMAGED
from insitu_tune.meshes.geometry import value_shape

with needs_extra("files", "reading a VTK file"):
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy

_BEST_COMPRESSION = 20_000  # beyond that of any of VTK's compressors
_FIRST_VALUE = re.compile(rb"<[^>]*>\s*(?:<InformationKey.*?</InformationKey>\s*)*_?", re.DOTALL)
_HARM = re.compile(r"(?i)\berror|fail|(could|can) ?n[o']t (read|open|parse)|unexpected|premature")
_FALSE_ALARM = "failed to get the converted dim"  # of every case that Fluent writes
_FORTRAN_EXPONENT = re.compile(rb"\.\d++([dD][-+]\d+|[-+][1-3]\d\d)(?!\S)")
_FAULT = "insitu_tune_fault"  # an attribute that is added to an outline
_LONGEST_STRING = 2**31 - 64  # that VTK's reader takes


@contextmanager
def complaints_raised(harmless_pass: bool = False) -> Iterator[None]:
    """VTK only prints its complaint of a damaged file, and carries on. Raise it instead.

    With `harmless_pass`, a warning counts only if it tells of something that could not be read.
    """
    window, logger = vtkCommonCore.vtkOutputWindow, vtkCommonCore.vtkLogger
    usual, verbosity = window.GetInstance(), logger.GetCurrentVerbosityCutoff()
    collector = vtkCommonCore.vtkStringOutputWindow()
    window.SetInstance(collector)
    logger.SetStderrVerbosity(logger.VERBOSITY_OFF)
    users_locale = locale.setlocale(locale.LC_ALL)  # VTK 9.5's legacy readers leave it as "C"
    try:
        yield
    finally:
        locale.setlocale(locale.LC_ALL, users_locale)
        window.SetInstance(usual)
        logger.SetStderrVerbosity(verbosity)
    text = collector.GetOutput()  # bytes, if it quotes something that is not UTF-8
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    for message in re.split(r"(?m)^(?=ERROR: |(?:Generic )?Warning: )", text):
        said = [line for line in message.splitlines() if line.strip()]
        detail = " ".join(said[1:3] or said).split("): ", 1)[-1]
        detail = re.sub(r" \(0x\w+\)|(?<=failure) for request.*", "", detail)[:200]
        is_harm = message.startswith("ERROR") or _HARM.search(detail)
        if said and (not harmless_pass or (is_harm and _FALSE_ALARM not in detail)):
            raise InputError(f"{DAMAGED} (VTK says: {detail})")


def use_one_thread() -> None:
    """A forked process has none of its parent's threads, and VTK would wait for them."""
    vtkCommonCore.vtkSMPTools.SetBackend("Sequential")


def check_exponents(text: bytes, holder: str) -> None:
    """VTK silently reads Fortran's 0.5-100 as two numbers, and in EnSight 0.5D-03 as 0.5."""
    if found := _FORTRAN_EXPONENT.search(text):
        raise InputError(
            f"{holder} has a number that ends in {found[0].decode()}, which VTK misreads; "
            "write each exponent with an E, as Fortran's format ES15.6E3 does"
        )


def count_words(text: bytes) -> int:
    """Return `len(text.split())`, without making the words."""
    filled = np.frombuffer(text, np.uint8) > ord(" ")
    return int(filled[:1].sum() + np.count_nonzero(filled[1:] > filled[:-1]))


def check_text(path: Path, outline: Element, places: dict[Element, int]) -> None:
    """Refuse ASCII positions that VTK would misread. Mark such values, for `check_arrays`."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for piece in outline.iterfind("Piece"):
            values = {*piece.iterfind("PointData/*"), *piece.iterfind("CellData/*")}
            for array, tuples in _tuple_counts(piece):
                is_text = array.get("format") == "ascii" and array.get("type") != "String"
                if is_text and (first := _FIRST_VALUE.match(content, places[array])):
                    text = content[first.end() : content.find(b"<", first.end())]
                    try:
                        _check_numbers(text, array, tuples)
                    except InputError as error:
                        if array not in values:
                            raise
                        array.set(_FAULT, str(error))


def _check_numbers(text: bytes, array: Element, tuples: float) -> None:
    """VTK ignores the end of an ASCII array that is too long, so a stray number shifts values."""
    check_exponents(text, holder := f"its array {array.get('Name', '')!r}")
    held, needed = count_words(text), tuples * numbers(array, "NumberOfComponents", 1, "1")[0]
    if held > needed:
        raise InputError(
            f"{holder} has {held} numbers, but its piece's size and its NumberOfComponents "
            f"allow only {needed:.0f}"
        )


def check_arrays(outline: Element, names: Container[str]) -> None:
    """Refuse to use an array that `check_text` has marked. The file's other arrays are sound."""
    for array in outline.iterfind(f"Piece/*/*[@{_FAULT}]"):
        if array.get("Name", "") in names:
            raise InputError(array.attrib[_FAULT])


def _tuple_counts(piece: Element) -> Iterator[tuple[Element, float]]:
    """Yield each array of positions or values in a piece, and how many tuples it should have."""
    points: float
    cells: float
    if "Extent" in piece.attrib:
        shape = extent(piece).shape
        points, cells = math.prod(shape), math.prod(value_shape(shape, on_cells=True))
        yield from zip(piece.iterfind("Coordinates/*"), shape, strict=False)
    else:
        kinds = "Points", "Cells", "Verts", "Lines", "Strips", "Polys"
        points, *counts = (numbers(piece, f"NumberOf{kind}", 1, "0")[0] for kind in kinds)
        cells = sum(counts)
    for home, count in ("Points", points), ("PointData", points), ("CellData", cells):
        yield from ((array, count) for array in piece.iterfind(f"{home}/*"))


def check_block_sizes(path: Path, root: Element, places: dict[Element, int]) -> None:
    """VTK trusts the sizes before a compressed array, and takes whatever memory they ask for.

    `places` has the offset of each tag in the file.
    """
    order = ">" if root.get("byte_order") == "BigEndian" else "<"
    word = np.dtype(f"{order}u{8 if root.get('header_type') == 'UInt64' else 4}")
    appended = next((element for element in places if element.tag == "AppendedData"), None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def words(start: int, count: int, raw: bool) -> list[int]:
            length = count * word.itemsize
            found = content[start : start + (length if raw else (length + 2) // 3 * 4)]
            with suppress(ValueError):
                header = found if raw else binascii.a2b_base64(found)
                return list(np.frombuffer(header, word, count).tolist())
            raise InputError(f"{DAMAGED}: the header of an array is broken")

        for array in places:
            holder = {"appended": appended, "binary": array}.get(array.get("format", ""))
            if holder is None or not (first := _FIRST_VALUE.match(content, places[holder])):
                continue
            raw = holder.get("encoding") == "raw"
            start = first.end() + (int(numbers(array, "offset", 1)[0]) if holder is appended else 0)
            blocks, size, _ = words(start, 3, raw)
            room = len(content) - start
            if (
                blocks * word.itemsize > room
                or size > _BEST_COMPRESSION * len(content)
                or sum(words(start, 3 + blocks, raw)[3:]) > room
            ):
                raise InputError(f"{DAMAGED}: an array is longer than the file")


def check_counts(elements: Iterable[Element]) -> None:
    """VTK aborts the process on an array with a negative number of components."""
    for element in elements:
        if "-" in (count := element.get("NumberOfComponents", "")):
            raise InputError(f"{DAMAGED}: its {element.tag} has NumberOfComponents={count!r}")


def drop_field_data(reader: Any) -> None:
    """VTK crashes on damaged texts in the field data, and has no switch to leave them unread."""
    if field_data := reader.GetXMLParser().GetRootElement().LookupElementWithName("FieldData"):
        field_data.RemoveAllNestedElements()


def without_cells(content: bytes) -> bytes:
    """VTK crashes on damaged cells. Return a .vtp or .vtu file that declares none."""
    tags, mark, values = content.partition(b"<AppendedData")
    tags = re.sub(rb"(NumberOf(Verts|Lines|Strips|Polys|Cells)\s*=\s*.)[^\"']*", rb"\g<1>0", tags)
    return tags + mark + values


def check_holds(outline: Element, wanted: Box, complaint: str) -> None:
    """VTK silently leaves uninitialised what a file is asked for and none of its pieces holds."""
    if subtract([wanted], map(extent, outline.iterfind("Piece"))):
        raise InputError(complaint)


def numbers(element: Element, key: str, count: int, default: str = "") -> list[float]:
    """Read an attribute that must be `count` finite numbers."""
    text = element.get(key, default)
    with suppress(ValueError):
        values = [float(word) for word in text.split()]
        if len(values) == count and np.isfinite(values).all():
            return values
    raise InputError(f"{DAMAGED}: its {element.tag} has {key}={text!r}")


def extent(element: Element, key: str = "Extent") -> Box:
    values = numbers(element, key, 6)
    if not all(value.is_integer() and abs(value) < 2**30 for value in values):
        raise InputError(f"{DAMAGED}: its {element.tag} has {key}={element.get(key)!r}")
    return Box.from_extent([int(value) for value in values])


def legacy_header(content: mmap.mmap) -> re.Match[bytes]:
    """Find the header. Its groups are the encoding, and the kind of data set."""
    if not (header := re.search(rb"(?i)[\r\n]\s*(ascii|binary)\s+dataset\s+(\w+)", content[:4096])):
        raise InputError(f"{DAMAGED}: its header names no kind of data set")
    return header


def read_legacy_fields(content: mmap.mmap, header: re.Match[bytes]) -> Any:
    """A data set's reader crashes on a damaged array of field data, so try those alone first."""
    values = re.search(rb"(?i)(point|cell)_data[ \t]+\d+[ \t]*[\r\n]", content)
    stop = values.start() if values else len(content)
    if field := re.compile(rb"(?i)\sfield(?=\s)").search(content, header.end(), stop):
        section = content[field.end() : stop]
        return _read_section(header, section, lambda reader: reader.ReadFieldData())
    return None


def read_legacy(path: Path, header: re.Match[bytes], kind: str, harmless_pass: bool = False) -> Any:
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
    with complaints_raised(harmless_pass):
        reader.ReadMeshSimple(str(path), data)
    return data


def read_legacy_points(content: mmap.mmap) -> Any:
    """Return the array of points, or None. The data set's reader would crash on damaged cells.

    VTK also allocates as many points as the file claims, before it reads any.
    """
    header = legacy_header(content)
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
