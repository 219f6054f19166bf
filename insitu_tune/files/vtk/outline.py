"""The tags of a VTK XML file, without its values."""

import binascii
import mmap
import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.request import DAMAGED, parsing

_BEST_COMPRESSION = 20_000  # beyond that of any of VTK's compressors
_FIRST_VALUE = re.compile(rb"<[^>]*>\s*(?:<InformationKey.*?</InformationKey>\s*)*_?", re.DOTALL)


class _ValuesFollow(Exception):
    """What follows the tag AppendedData is no XML."""


def read_outline(path: Path) -> Element:
    """Return the element that describes the data set, such as ImageData or Collection."""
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
    if root.get("compressor"):
        _check_blocks(path, root, places)
    return described


def _check_blocks(path: Path, root: Element, places: dict[Element, int]) -> None:
    """VTK trusts the sizes before a compressed array, and takes whatever memory they ask for."""
    order = ">" if root.get("byte_order") == "BigEndian" else "<"
    word = np.dtype(f"{order}u{8 if root.get('header_type') == 'UInt64' else 4}")
    appended = next((element for element in places if element.tag == "AppendedData"), None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def words(start: int, count: int, raw: bool) -> list[int]:
            length = count * word.itemsize
            found = content[start : start + (length if raw else (length + 2) // 3 * 4)]
            with suppress(ValueError):
                return list(
                    np.frombuffer(
                        found if raw else binascii.a2b_base64(found), word, count
                    ).tolist()
                )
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


def numbers(element: Element, key: str, count: int, default: str = "") -> list[float]:
    text = element.get(key, default)
    with suppress(ValueError):
        values = [float(word) for word in text.split()]
        if len(values) == count and np.isfinite(values).all():
            return values
    raise InputError(f"{DAMAGED}: its {element.tag} has {key}={text!r}")


def extent(element: Element, key: str = "Extent") -> list[int]:
    values = numbers(element, key, 6)
    if not all(value.is_integer() and abs(value) < 2**30 for value in values):
        raise InputError(f"{DAMAGED}: its {element.tag} has {key}={element.get(key)!r}")
    return [int(value) for value in values]
