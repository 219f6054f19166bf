"""Where the values of structured blocks lie in memory, and how compiled code reads a cell's.

Values are read by address, so one compiled function serves every type and layout of array.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import address_of
from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.backend.scalars import fma, read_float32, read_float64
from insitu_tune.advection.backend.simd import prefetch

Fields = Sequence[Sequence[Any]]  # for each of this rank's blocks, its three components
# Indexed [block of this rank, component, column]. The address is that of global point (0, 0, 0),
# and the three strides are in bytes. `PACKED` says that a point's components are adjacent.
Storage = Annotated[NDArray[np.int64], array_of(np.int64, 3)]
ADDRESS, STRIDES, ITEM_SIZE, PACKED, COLUMNS = 0, 1, 4, 5, 6


def describe_storage(fields: Fields, corners: NDArray[np.int64]) -> Storage:
    """Describe blocks whose first points are `corners`. The caller keeps `fields` alive."""
    rows = [[(address_of(c), *c.strides, c.itemsize, 0) for c in field] for field in fields]
    return to_storage(np.array(rows, np.int64).reshape(len(fields), 3, COLUMNS), corners)


def to_storage(storage: NDArray[np.int64], corners: NDArray[np.int64]) -> Storage:
    """Complete, in place, rows that have the address of each block's first point."""
    strides = storage[:, :, STRIDES:ITEM_SIZE]
    storage[:, :, ADDRESS] -= (strides * corners[:, None]).sum(axis=2)
    change = np.diff(storage, axis=1)
    adjacent = change[:, :, ADDRESS] == storage[:, 1:, ITEM_SIZE]
    packed = adjacent.all(axis=1) & ~change[:, :, STRIDES:PACKED].any(axis=(1, 2))
    storage[:, :, PACKED] = packed[:, None]
    return storage


@inlined
def address_at(storage: Storage, slot: Any, component: int, index: Any) -> Any:
    """Return the address of a component at a point of the grid, in this rank's block `slot`."""
    return (
        storage[slot, component, ADDRESS]
        + storage[slot, component, STRIDES] * index[0]
        + storage[slot, component, STRIDES + 1] * index[1]
        + storage[slot, component, STRIDES + 2] * index[2]
    )


@inlined
def prefetch_cell(storage: Storage, slot: Any, cell: Any) -> None:
    for component in range(3):
        address = address_at(storage, slot, component, cell)
        dx, dy = storage[slot, component, STRIDES], storage[slot, component, STRIDES + 1]
        dz = storage[slot, component, STRIDES + 2]
        for edge in range(4):
            prefetch(address + (edge & 1) * dy + (edge >> 1) * dz)
            prefetch(address + (edge & 1) * dy + (edge >> 1) * dz + dx)
        if storage[slot, 0, PACKED]:  # the other components came with these cache lines
            break


@inlined
def prefetch_beyond(place: Any, is_up: tuple[bool, bool, bool]) -> None:
    """Prefetch the far faces of a packed cell's next neighbours, up or down each axis.

    Corners that are adjacent in memory mostly share a cache line, so 8 addresses do for the 12.
    """
    address, dx, dy, dz, size = place
    x = address + (2 * dx if is_up[0] else -dx)
    y = address + (2 * dy if is_up[1] else -dy)
    z = address + (2 * dz if is_up[2] else -dz)
    slow, fast, slow_face, fast_face = (dx, dz, x, z) if dx > dz else (dz, dx, z, x)
    for side in range(2):
        prefetch(slow_face + fast + side * dy)
        prefetch(y + fast + side * slow)
        prefetch(fast_face + size + side * dy)
        prefetch(fast_face + size + side * dy + slow)


@inlined
def read_value(address: int, item_size: int) -> float:
    return read_float32(address) if item_size == 4 else read_float64(address)


@inlined
def read_edges(storage: Storage, slot: Any, component: int, cell: Any) -> Any:
    """Return, for a cell's four edges along x, the value at the start and its change to the end."""
    return edges_at(place_of(storage, slot, component, cell))


@inlined
def place_of(storage: Storage, slot: Any, component: int, cell: Any) -> Any:
    """Return the address of a component in a cell's first corner, its strides and its size."""
    address, dx = address_at(storage, slot, component, cell), storage[slot, component, STRIDES]
    dy, dz = storage[slot, component, STRIDES + 1], storage[slot, component, STRIDES + 2]
    return address, dx, dy, dz, storage[slot, component, ITEM_SIZE]


@inlined
def next_place(storage: Storage, slot: Any, component: int, cell: Any, place: Any) -> Any:
    """Return `place_of` the next component, given this one's."""
    address, dx, dy, dz, size = place
    if storage[slot, 0, PACKED]:
        return address + size, dx, dy, dz, size
    return place_of(storage, slot, component + 1, cell)


@inlined
def edges_at(place: Any) -> Any:
    address, dx, dy, dz, size = place
    if size == 4:  # tested once, and not for each value
        return _read_edges(address, dx, dy, dz, 4)
    return _read_edges(address, dx, dy, dz, 8)


@inlined
def _read_edges(address: int, dx: int, dy: int, dz: int, size: int) -> Any:
    return (
        _read_edge(address, dx, size),
        _read_edge(address + dy, dx, size),
        _read_edge(address + dz, dx, size),
        _read_edge(address + dy + dz, dx, size),
    )


@inlined
def _read_edge(address: int, dx: int, size: int) -> tuple[float, float]:
    value = read_value(address, size)
    return value, read_value(address + dx, size) - value


@inlined
def trilinear(edges: Any, weights: Any) -> Any:
    """Interpolate between the results of `read_edges`, as numbers or as `simd` vectors."""
    x, y, z = weights
    v00, v10 = fma(x, edges[0][1], edges[0][0]), fma(x, edges[1][1], edges[1][0])
    v01, v11 = fma(x, edges[2][1], edges[2][0]), fma(x, edges[3][1], edges[3][0])
    v0, v1 = fma(y, v10 - v00, v00), fma(y, v11 - v01, v01)
    return fma(z, v1 - v0, v0)
