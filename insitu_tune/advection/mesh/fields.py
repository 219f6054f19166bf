"""A rank's values as one table of addresses, from which arrays are made on demand."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import DeviceArray, copied, on_host
from insitu_tune.advection.mesh.box_sets import Boxes
from insitu_tune.advection.mesh.storage import (
    ADDRESS,
    ITEM_SIZE,
    STRIDES,
    Fields,
    Storage,
    describe_storage,
)
from insitu_tune.advection.mesh.windows import (
    CORNER,
    SHAPE,
    SLOT,
    STEP,
    Windows,
    copy_windows,
    windows_of,
)

_TYPES: dict[int, np.dtype[Any]] = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


class StoredFields(Sequence[list[Any]]):
    """The `Fields` that a `Storage` describes. Its arrays are read-only, and keep `owner` alive.

    Args:
        windows: The whole of each slot.
        owner: What keeps the memory alive.
        on_gpu: Which components of the first slots are on a GPU. None means none.

    Attributes:
        device_addresses: Of the components that are on a GPU.
    """

    def __init__(
        self,
        storage: Storage,
        windows: Windows,
        owner: object,
        on_gpu: NDArray[np.bool_] | None = None,
    ) -> None:
        self.storage, self.windows, self._owner = storage, windows, owner
        self.on_gpu = np.zeros((len(storage), 3), bool)
        self._made: dict[int, list[Any]] = {}
        self.device_addresses: list[int] = []
        if on_gpu is not None and on_gpu.any():
            self.on_gpu[: len(on_gpu)] = on_gpu
            offsets = (storage[:, :, STRIDES:ITEM_SIZE] * windows[:, None, CORNER:SHAPE]).sum(2)
            self.device_addresses = (storage[:, :, ADDRESS] + offsets)[self.on_gpu].tolist()

    @classmethod
    def of(cls, parts: Sequence[NDArray[Any]], windows: Windows) -> Self:
        """Describe arrays in host memory, three for each of `windows`."""
        fields: Fields = [parts[first : first + 3] for first in range(0, len(parts), 3)]
        return cls(describe_storage(fields, windows[:, CORNER:SHAPE]), windows, parts)

    @property
    def corners(self) -> NDArray[np.int64]:
        """The grid's index of each slot's first point."""
        return self.windows[:, CORNER:SHAPE]

    def __len__(self) -> int:
        return len(self.storage)

    def __getitem__(self, slot: Any) -> Any:
        if isinstance(slot, slice):
            return [self[n] for n in range(len(self))[slot]]
        if slot not in self._made:
            self._made[slot] = self.arrays(self.windows[slot].tolist())
        return self._made[slot]

    def arrays(self, window: Sequence[int]) -> list[Any]:
        """Return views of a window's three components."""
        (i, j, k), shape = window[CORNER:SHAPE], tuple(window[SHAPE:STEP])
        slot, step, arrays = window[SLOT], window[STEP], list[Any]()
        for row, on_gpu in zip(self.storage[slot].tolist(), self.on_gpu[slot], strict=True):
            address, di, dj, dk, size, _ = row
            address += i * di + j * dj + k * dk
            strides, dtype = (di * step, dj * step, dk * step), _TYPES[size]
            if on_gpu:
                arrays.append(DeviceArray(address, shape, strides, dtype, self._owner))
                continue
            layout = {"shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
            layout["data"] = address, True
            arrays.append(np.asarray(SimpleNamespace(__array_interface__=layout, of=self._owner)))
        return arrays

    def readable(self, windows: Windows) -> tuple["StoredFields", Windows]:
        """Return the same windows in host memory. Those on a GPU are fetched in one launch."""
        if not self.device_addresses:
            return self, windows
        parts = on_host([part for window in windows.tolist() for part in self.arrays(window)])
        fetched = windows.copy()
        fetched[:, SLOT], fetched[:, STEP] = np.arange(len(windows)), 1
        return self.of(parts, fetched), fetched

    def extended(self, storage: Storage, points: Boxes, owner: object) -> "StoredFields":
        """Return these fields followed by more, which are in host memory."""
        added = windows_of(len(self) + np.arange(len(points)), points)
        storage, windows = np.vstack([self.storage, storage]), np.vstack([self.windows, added])
        return StoredFields(storage, windows, (self._owner, owner), self.on_gpu)

    def copy_size(self) -> int:
        """The bytes that `copy` takes."""
        return int((self._stored_shapes().prod(axis=2) * self.storage[:, :, ITEM_SIZE]).sum())

    def copy(self) -> "StoredFields":
        """Copy to host memory. A component keeps its type, its order, and any broadcast axes."""
        if self.device_addresses:
            return self.of(copied([part for field in self for part in field]), self.windows)
        storage, shape = np.zeros_like(self.storage), self._stored_shapes()
        storage[:, :, ITEM_SIZE] = sizes = self.storage[:, :, ITEM_SIZE]
        before = np.abs(self.storage[:, :, STRIDES:ITEM_SIZE])
        strides = (before > 0) * sizes[:, :, None]
        for first, second in ((0, 1), (0, 2), (1, 2)):
            is_outer = before[..., first] >= before[..., second]
            strides[..., first] *= np.where(is_outer, shape[..., second], 1)
            strides[..., second] *= np.where(is_outer, 1, shape[..., first])
        words = -(-shape.prod(axis=2) * sizes // 8)
        values = np.empty(words.sum())
        starts = values.ctypes.data + 8 * (words.cumsum().reshape(words.shape) - words)
        storage[:, :, STRIDES:ITEM_SIZE] = strides
        storage[:, :, ADDRESS] = starts - (strides * self.windows[:, None, CORNER:SHAPE]).sum(2)
        copy_windows(self.storage, self.windows, storage, self.windows)
        return StoredFields(storage, self.windows, values)

    def _stored_shapes(self) -> NDArray[np.int64]:
        """Each component's shape, with one layer along an axis that is broadcast."""
        return np.where(self.storage[:, :, STRIDES:ITEM_SIZE], self.windows[:, None, SHAPE:STEP], 1)
