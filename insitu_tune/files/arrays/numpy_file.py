"""The arrays of a .npy or .npz file, mapped into memory. Nothing is unpickled."""

import math
import struct
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from insitu_tune.core.boxes import Window
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits
from insitu_tune.files.arrays import variables
from insitu_tune.files.arrays.field import array_field
from insitu_tune.files.arrays.variables import Variable
from insitu_tune.files.field import Field, ReadOptions
from insitu_tune.files.messages import DAMAGED, parsing

_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the two parts that follow it


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    length: int


def open_numpy(path: Path, options: ReadOptions) -> Field:
    return array_field(path, numpy_variables(path, options.sharers), options)


def numpy_variables(path: Path, sharers: int = 1) -> list[Variable]:
    """The one array of a .npy file is named like the file."""
    with path.open("rb") as file, parsing("numpy"):
        if file.peek().startswith(b"PK"):
            found = _members(path, file, sharers)
        else:
            header = _header(file, path.stat().st_size)
            found = [_variable(path.stem, header, partial(_mapped, path, header, 0))]
    usable = [part for variable in found for part in variables.numeric(variable)]
    if not usable and any(variable.dtype.hasobject for variable in found):
        raise InputError("it holds pickled objects, which are never loaded; save plain arrays")
    lists = (v for v in found if variables.may_label(v.shape, v.dtype) and not v.dtype.hasobject)
    return variables.with_loose_labels(
        usable, {v.name: variables.as_labels(v.fetch(())) for v in lists}
    )


def _members(path: Path, file: IO[bytes], sharers: int) -> list[Variable]:
    found = []
    with ZipFile(file) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            with archive.open(entry) as member:
                header = _header(member, entry.file_size)
            load: Callable[[], NDArray[Any]] = cache(partial(_inflated, path, entry, sharers))
            if entry.compress_type == ZIP_STORED:
                file.seek(entry.header_offset)
                rest = sum(_ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size)))
                load = partial(_mapped, path, header, file.tell() + rest)
            found.append(_variable(entry.filename.removesuffix(".npy"), header, load))
    return found


def _header(file: IO[bytes], size: int) -> _NpyHeader:
    major, _ = npy.read_magic(file)
    reader: Any = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # about headers that Python 2 wrote
        shape, fortran, dtype = reader(file)
    needed = file.tell() + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size < needed and not dtype.hasobject):
        raise InputError(f"{DAMAGED}: an array of shape {shape} has {size} of its {needed} bytes")
    return _NpyHeader(shape, "F" if fortran else "C", dtype, file.tell())


def _variable(name: str, header: _NpyHeader, load: Callable[[], NDArray[Any]]) -> Variable:
    def fetch(window: Window) -> NDArray[Any]:
        with parsing("numpy"):
            return np.asarray(load()[window])

    return Variable(name, header.shape, header.dtype, fetch)


def _mapped(path: Path, header: _NpyHeader, start: int) -> NDArray[Any]:
    return np.memmap(path, header.dtype, "r", start + header.length, header.shape, header.order)


def _inflated(path: Path, entry: ZipInfo, sharers: int) -> NDArray[Any]:
    check_fits(entry.file_size, f"unpacking all of {entry.filename}", sharers)
    with ZipFile(path) as archive, archive.open(entry) as member:
        return npy.read_array(member, allow_pickle=False)
