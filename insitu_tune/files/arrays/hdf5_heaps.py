"""Check the global heaps of an HDF5 file: on a damaged one the library can loop for ever.

They hold texts and the lists of dimensions, and have no checksum.
"""

import io
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.files.request import DAMAGED

_MARK = b"GCOL\1"
_HEADER = struct.Struct("<H6xQ")  # an object's index and size; the heap's own ends alike


class _Watched(io.FileIO):
    """Fails the library's read of a heap whose objects do not follow one another."""

    damaged = False

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        if os.pread(self.fileno(), len(_MARK), start) == _MARK and not self._is_sound(start):
            self.damaged = True
            raise OSError("a damaged heap")
        return super().readinto(buffer) or 0

    def _is_sound(self, start: int) -> bool:
        header = os.pread(self.fileno(), _HEADER.size, start)
        size = int.from_bytes(header[8:], "little")
        if start + size > os.fstat(self.fileno()).st_size:
            return False
        heap, place = os.pread(self.fileno(), size, start), _HEADER.size
        while place + _HEADER.size <= len(heap):
            index, length = _HEADER.unpack_from(heap, place)
            step = _HEADER.size + length + -length % 8 if index else length  # 0 is the free space
            if not 0 < step <= size - place:
                return False
            place += step
        return True


def check_heaps(path: Path) -> None:
    """Read every attribute. Other damage is left for the reader to report."""
    import h5py

    def read_attributes(_: str, item: Any) -> None:
        for key in item.attrs:
            with suppress(Exception):
                item.attrs[key]

    with _Watched(path) as watched, suppress(Exception), h5py.File(watched, "r") as file:
        read_attributes("/", file)
        file.visititems(read_attributes)
    if watched.damaged:
        raise InputError(f"{DAMAGED}: a heap of its attributes is broken")
