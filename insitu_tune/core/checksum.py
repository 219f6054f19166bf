"""A checksum of a model's graph, kept in the graph's doc string.

onnxruntime trusts the attributes of its `ai.onnx.ml` operators: one wrong bit can send it round
a forest's nodes for ever. So the check must come before it sees the file, and needs no parser.
"""

import re
import zlib
from typing import Any

from insitu_tune.core.errors import ModelError

_CHECKSUM = re.compile(rb"insitu-tune crc32 ([0-9a-f]{8}) of ([0-9]{1,10}) bytes")
_FIELD_HEAD = 2  # bytes of tag and length, between the fields that are summed and the doc string


def add_checksum(graph: Any) -> None:
    """Put the checksum in a finished `onnx.GraphProto`."""
    fields = type(graph)(node=graph.node, name=graph.name, initializer=graph.initializer)
    content = fields.SerializeToString()
    graph.doc_string = f"insitu-tune crc32 {zlib.crc32(content):08x} of {len(content)} bytes"


def verify_checksum(content: bytes) -> None:
    """Refuse a model file whose graph has a checksum, and does not match it."""
    if found := _CHECKSUM.search(content):
        end = found.start() - _FIELD_HEAD
        if zlib.crc32(content[max(end - int(found[2]), 0) : end]) != int(found[1], 16):
            raise ModelError("its graph has been damaged or changed since it was exported")
