"""Detect an array that points into a GPU's memory, with no GPU library and no crash."""

import ctypes
import errno
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError


def byte_at(address: int) -> NDArray[np.uint8]:
    """A view of one byte, which is not read."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * 1).from_address(address)), np.uint8)


def is_readable(array: NDArray[Any]) -> bool:
    """Whether this process can read the first and the last value.

    The operating system is asked to copy both into a pipe. That fails with EFAULT where a direct
    read would be a segmentation fault.
    """
    owner = base if isinstance(base := array.base, np.ndarray) else array
    if owner.flags.owndata or not array.size or array.dtype.kind not in "biufc":
        return True
    ends: Any = [array[(end,) * array.ndim + (...,)] for end in (slice(1), slice(-1, None))]
    outlet, inlet = os.pipe()
    try:
        return os.writev(inlet, ends) == 2 * array.itemsize
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
        return False
    finally:
        os.close(outlet)
        os.close(inlet)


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
