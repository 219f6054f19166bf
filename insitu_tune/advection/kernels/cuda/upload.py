"""Copy many arrays to a GPU with one allocation, and few copies."""

import ctypes
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import DeviceArray, dense_strides, unbroadcast
from insitu_tune.advection.backend.gpu import Gpu

_ALIGNMENT = 8
_JOINED_BYTES = 1 << 22  # smaller arrays are joined on the host, about so many bytes at a time


def upload(gpu: Gpu, arrays: Sequence[NDArray[Any]]) -> list[int]:
    """Copy arrays to the GPU in C order, and return their addresses."""
    starts = [0, *accumulate(map(_padded, (array.nbytes for array in arrays)))]
    buffer = gpu.allocate(starts[-1])

    def batch(n: int) -> int:
        return starts[n] // _JOINED_BYTES if arrays[n].nbytes < _JOINED_BYTES else -1 - n

    for _, group in groupby(range(len(arrays)), batch):
        first, *rest = members = list(group)
        if rest:
            values = np.empty(starts[rest[-1] + 1] - starts[first], np.uint8)
            for n in members:
                offset = starts[n] - starts[first]
                np.ndarray(arrays[n].shape, arrays[n].dtype, values, offset)[...] = arrays[n]
        else:
            values = np.ascontiguousarray(arrays[first])
        buffer.write(values, starts[first])
    return [buffer.address + start for start in starts[:-1]]


def upload_fields(gpu: Gpu, fields: Sequence[Sequence[Any]]) -> list[list[DeviceArray]]:
    """Return each box's components on the GPU. One that is there already stays in place."""
    pieces: list[NDArray[Any]] = []
    places: dict[tuple[int, int], tuple[int, int, tuple[int, ...]]] = {}  # piece, offset, strides
    for box, field in enumerate(fields):
        if (span := _interleaved_span(field)) is not None:
            for n, part in enumerate(field):
                places[box, n] = len(pieces), part.ctypes.data - span.ctypes.data, part.strides
            pieces.append(span)
            continue
        for n, part in enumerate(field):
            if not isinstance(part, DeviceArray):
                values, strides = _dense(part)
                places[box, n] = len(pieces), 0, strides
                pieces.append(values)
    addresses, on_gpu = upload(gpu, pieces), [list(field) for field in fields]
    for (box, n), (piece, offset, strides) in places.items():
        part, address = fields[box][n], addresses[piece] + offset
        on_gpu[box][n] = DeviceArray(address, part.shape, strides, part.dtype, gpu)
    return on_gpu


def _dense(part: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Return what to upload of a component, and the strides that it then has."""
    values = unbroadcast(part)
    if values.flags.f_contiguous:
        values, strides = values.T, values.strides
    else:
        strides = dense_strides(values.shape, values.itemsize)
    return values, tuple(new if old else 0 for new, old in zip(strides, part.strides, strict=True))


def _interleaved_span(field: Sequence[Any]) -> NDArray[np.uint8] | None:
    """The host's bytes that hold interleaved components, if little else lies between them."""
    if any(isinstance(part, DeviceArray) or not part.flags.aligned for part in field):
        return None
    starts, ends = zip(*map(byte_bounds, field), strict=True)
    start = min(starts) - min(starts) % _ALIGNMENT  # keeps each value aligned
    size = max(ends) - start
    if max(starts) >= min(ends) or size > 2 * sum(part.nbytes for part in field):
        return None
    return np.frombuffer((ctypes.c_char * size).from_address(start), np.uint8)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
