"""Detect an array that points into a GPU's memory, with no GPU library and no crash."""

import ctypes
import errno
import os
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from insitu_tune.core.errors import InputError

_ENDS = (slice(1),), (slice(-1, None),)
_MOST_ENDS = 128  # in one write; any pipe has room for so many values


def byte_at(address: int) -> NDArray[np.uint8]:
    """A view of one byte, which is not read."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * 1).from_address(address)), np.uint8)


def array_interface(
    address: int, shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int] | None = None
) -> dict[str, Any]:
    """Describe read-only memory, for `__array_interface__` or `__cuda_array_interface__`."""
    layout = {"shape": tuple(shape), "strides": strides and tuple(strides)}
    return {"data": (address, True), "typestr": np.dtype(dtype).str, "version": 3, **layout}


def array_at(
    address: int | None, shape: Sequence[int], dtype: DTypeLike, name: str
) -> NDArray[Any]:
    """View a host's packed array, or refuse a pointer that is null or cannot be read."""
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address:
        raise InputError(f"{name} is null")
    array = np.asarray(SimpleNamespace(__array_interface__=array_interface(address, shape, dtype)))
    check_readable(array, name)
    return array


def is_readable(array: NDArray[Any]) -> bool:
    """Whether this process can read the first and the last value."""
    return not _is_foreign(array) or all_readable([array])


def all_readable(arrays: Iterable[object]) -> bool:
    """As `is_readable`, for all the numpy arrays among `arrays`, at far less cost for each.

    The operating system is asked to copy the values into a pipe. That fails with EFAULT where a
    direct read would be a segmentation fault.
    """
    ends: list[Any] = [
        array[end * array.ndim + (...,)]
        for array in arrays
        if isinstance(array, np.ndarray) and _is_foreign(array)
        for end in _ENDS
    ]
    if not ends:
        return True
    outlet, inlet = os.pipe()
    try:
        for first in range(0, len(ends), _MOST_ENDS):
            size = sum(end.itemsize for end in ends[first : first + _MOST_ENDS])
            if os.writev(inlet, ends[first : first + _MOST_ENDS]) != size:
                return False
            os.read(outlet, size)
        return True
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
        return False
    finally:
        os.close(outlet)
        os.close(inlet)


def _is_foreign(array: NDArray[Any]) -> bool:
    """Whether the array has numbers in memory that numpy did not allocate."""
    owner = base if isinstance(base := array.base, np.ndarray) else array
    return not owner.flags.owndata and array.size > 0 and array.dtype.kind in "biufc"


def check_readable(values: object, name: str) -> None:
    """Refuse any unreadable array in `values`, which may be nested in dicts, lists and tuples."""
    if isinstance(values, dict):
        for key, child in values.items():
            check_readable(child, f"{name}/{key}")
    elif isinstance(values, list | tuple):
        for part in values if values and not isinstance(values[0], int | float) else ():
            check_readable(part, name)
    elif isinstance(values, np.ndarray) and not is_readable(values):
        raise not_on_host(f"{name} points to memory that the CPU cannot read, such as a GPU's")


def not_on_host(cause: str) -> InputError:
    return InputError(
        f"{cause}; keep it in host or managed memory (for the cuda kernel, a Block's velocity "
        "may be a GPU array with __cuda_array_interface__)"
    )
