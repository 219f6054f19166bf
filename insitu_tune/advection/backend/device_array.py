"""Views of arrays in a GPU's memory, so that set-up can treat them like numpy's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of an array on a GPU. Slicing does not touch the GPU; numpy reads a copy."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object

    @classmethod
    def of(cls, array: Any) -> Self | None:
        """Return a view of `array` if it is on a GPU, and otherwise None."""
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface is None:
            return None
        if interface.get("mask") is not None:
            raise InputError("velocity has a mask; fill what it hides with NaN")
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
        address = int(interface["data"][0])
        steps = [stride for stride, points in zip(strides, shape, strict=True) if points > 1]
        # One such read would spoil the GPU's context, for the simulation too.
        if any(offset % dtype.alignment for offset in (address, *steps)):
            raise InputError(f"velocity on a GPU must be aligned to {dtype.alignment} bytes")
        return cls(address, shape, strides, dtype, array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __getitem__(self, key: tuple[Any, ...]) -> Self:
        # numpy does the arithmetic on a stand-in, which is never read.
        whole = as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        part = whole[key]
        address = self.address + part.ctypes.data - whole.ctypes.data
        return replace(self, address=address, shape=part.shape, strides=part.strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(on_host([self])[0], dtype)


def address_of(array: NDArray[Any] | DeviceArray) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def device_addresses(fields: Iterable[Iterable[object]]) -> list[int]:
    """Return the addresses of those components of `fields` that are on a GPU."""
    if hasattr(fields, "device_addresses"):  # `StoredFields` need not make each of its arrays
        return list(fields.device_addresses)
    return [part.address for field in fields for part in field if isinstance(part, DeviceArray)]


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """The strides of a C-contiguous array."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def unbroadcast(array: Any) -> Any:
    """Undo broadcasting: keep one layer of each axis whose stride is 0."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def on_host(arrays: Sequence[Any]) -> list[NDArray[Any]]:
    """Return the arrays, with copies in place of those on a GPU, which are fetched together."""
    wanted = [array for array in arrays if isinstance(array, DeviceArray)]
    if not wanted:
        return list(arrays)
    from insitu_tune.advection.backend.gpu_download import download

    fetched = iter(download(wanted))
    return [next(fetched) if isinstance(array, DeviceArray) else array for array in arrays]


def copied(arrays: Sequence[Any]) -> list[NDArray[Any]]:
    """Copy either kind of array to host memory. One that was broadcast stays so."""
    parts = [unbroadcast(array) for array in arrays]
    parts = on_host([p if isinstance(p, DeviceArray) else np.array(p, order="K") for p in parts])
    return [np.broadcast_to(part, array.shape) for part, array in zip(parts, arrays, strict=True)]
