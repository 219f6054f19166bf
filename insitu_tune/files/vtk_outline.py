"""The tags of a VTK XML file, without its values."""

from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.files.request import DAMAGED, parsing


class _ValuesFollow(Exception):
    """What follows the tag AppendedData is no XML."""


def read_outline(path: Path) -> Element:
    """Return the element that describes the data set, such as ImageData or Collection."""
    builder, elements = TreeBuilder(), []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag == "AppendedData":
            raise _ValuesFollow
        elements.append(builder.start(tag, attributes))

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    with path.open("rb") as file, parsing("the XML parser"), suppress(_ValuesFollow):
        parser.ParseFile(file)
    kind = elements[0].get("type") if elements else None
    described = next((element for element in elements[1:] if element.tag == kind), None)
    if described is None:
        raise InputError(f"{DAMAGED}: it describes no data set")
    return described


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
