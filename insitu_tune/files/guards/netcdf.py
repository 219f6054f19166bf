"""The NetCDF library silently gives zeros for what a truncated classic file lacks."""

import math
from pathlib import Path
from typing import IO

from insitu_tune.core.errors import InputError
from insitu_tune.files.messages import DAMAGED

_ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))  # by type code


class _HeaderWalker:
    """Walks the header of format 1 (classic), 2 (64-bit offsets) or 5 (64-bit data)."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        version = file.read(4)[3]
        self.count_bytes, self.offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def number(self, width: int | None = None) -> int:
        width = width or self.count_bytes
        self._check_room(width)
        return int.from_bytes(self._file.read(width), "big")

    def items(self, tagged: bool = True) -> range:
        if tagged:
            self.number(4)
        count = self.number()
        self._check_room(4 * count)
        return range(count)

    def item_bytes(self) -> int:
        if (code := self.number(4)) not in _ITEM_BYTES:
            raise InputError(f"{DAMAGED}: its header names an unknown type")
        return _ITEM_BYTES[code]

    def skip_values(self, item_bytes: int = 1) -> None:
        length = _padded(self.number() * item_bytes)
        self._check_room(length)
        self._file.seek(length, 1)

    def skip_attributes(self) -> None:
        for _ in self.items():
            self.skip_values()  # the name
            self.skip_values(self.item_bytes())

    def _check_room(self, length: int) -> None:
        if self._file.tell() + length > self._size:
            raise InputError(f"{DAMAGED}: it ends inside its header")


def check_length(path: Path) -> None:
    """Refuse a file that is shorter than its header says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        needed = _needed_bytes(_HeaderWalker(file, size))
    if size < needed:
        raise InputError(f"{DAMAGED}: it has {size:,} of the {needed:,} bytes that it describes")


def _needed_bytes(header: _HeaderWalker) -> int:
    records = header.number()
    dims = []
    for _ in header.items():
        header.skip_values()
        dims.append(header.number())  # 0 for the axis of the records
    header.skip_attributes()
    ends, recorded = [0], []
    for _ in header.items():
        header.skip_values()
        used = [header.number() for _ in header.items(tagged=False)]
        if any(index >= len(dims) for index in used):
            raise InputError(f"{DAMAGED}: its header names an unknown dimension")
        header.skip_attributes()
        length = header.item_bytes() * math.prod(dims[index] or 1 for index in used)
        header.number()  # the length again, but cut short if it is large
        start = header.number(header.offset_bytes)
        if used and not dims[used[0]]:
            recorded.append((start, length))
        else:
            ends.append(start + length)
    if records:
        alone = len(recorded) == 1  # then its records are not padded
        stride = sum(length if alone else _padded(length) for _, length in recorded)
        ends += [start + (records - 1) * stride + length for start, length in recorded]
    return max(ends)


def _padded(length: int) -> int:
    return length + -length % 4
