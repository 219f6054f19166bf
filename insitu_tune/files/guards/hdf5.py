"""Guards for HDF5 files, and so for NetCDF-4."""

import io
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from insitu_tune.core.errors import InputError
from insitu_tune.core.imports import needs_extra
from insitu_tune.files.messages import DAMAGED

with needs_extra("files", "reading an HDF5 or NetCDF file"):
    import h5py

_MARK = b"GCOL\1"
_HEADER = struct.Struct("<H6xQ")  # an object's index and size; the heap's own ends alike


class _HeapCheckingFile(io.FileIO):
    """A file that fails the library's read of a heap whose objects do not follow one another."""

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
    """HDF5 can loop for ever on a damaged global heap, which has no checksum.

    Such heaps hold texts and lists of dimensions, so this reads every attribute. Other damage is
    left for the reader to report.
    """

    def read_attributes(_: str, item: Any) -> None:
        for key in item.attrs:
            with suppress(Exception):
                item.attrs[key]

    with _HeapCheckingFile(path) as watched, suppress(Exception), h5py.File(watched, "r") as file:
        read_attributes("/", file)
        file.visititems(read_attributes)
    if watched.damaged:
        raise InputError(f"{DAMAGED}: a heap of its attributes is broken")


def check_filters(data: Any) -> None:
    """HDF5 fails on a data set whose compression filter is missing, as if it were damaged."""
    properties = data.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code, _, _, title = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{data.name} is compressed with the filter {code} "
                f"({title.decode(errors='replace')[:40]}), which is not on HDF5_PLUGIN_PATH"
            )


def check_virtual_sources(data: Any) -> None:
    """HDF5 silently gives the fill value where a virtual data set's source file is missing."""
    for source in {s.file_name for s in data.virtual_sources()} if data.is_virtual else ():
        places = Path(source), Path(data.file.filename).parent / source
        if source != "." and "%b" not in source and not any(map(Path.is_file, places)):
            raise InputError(f"{data.name} is made of other files, and {source} is missing")
