"""Guards for VTK's XML files."""

import binascii
import mmap
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from insitu_tune.core.boxes import Box, subtract
from insitu_tune.core.errors import InputError
from insitu_tune.files.guards import DAMAGED

_BEST_COMPRESSION = 20_000  # beyond that of any of VTK's compressors
_FIRST_VALUE = re.compile(rb"<[^>]*>\s*(?:<InformationKey.*?</InformationKey>\s*)*_?", re.DOTALL)


def check_block_sizes(path: Path, root: Element, places: dict[Element, int]) -> None:
    """VTK trusts the sizes before a compressed array, and takes whatever memory they ask for.

    Args:
        places: The offset in the file of each element's tag.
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


def drop_field_data(reader: Any) -> None:
    """VTK crashes on damaged texts in the field data, and has no switch to leave them unread."""
    if field_data := reader.GetXMLParser().GetRootElement().LookupElementWithName("FieldData"):
        field_data.RemoveAllNestedElements()


def without_cells(content: bytes) -> bytes:
    """VTK crashes on damaged cells. Return a .vtp or .vtu file that declares none."""
    tags, mark, values = content.partition(b"<AppendedData")
    tags = re.sub(rb"(NumberOf(Verts|Lines|Strips|Polys|Cells)\s*=\s*.)[^\"']*", rb"\g<1>0", tags)
    return tags + mark + values


def check_holds(extents: list[Box], wanted: Box, index: Path) -> None:
    """VTK silently leaves uninitialised what a piece's file is asked for and does not hold."""
    if subtract([wanted], extents):
        raise InputError(f"its extent is not the one that {index.name} gives it")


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
