"""Read the `insitu_tune_block`s of a C, C++ or Fortran host in place, as `Block`s."""

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_int32, c_int64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import array_at, array_interface
from insitu_tune.meshes.geometry import centres, value_shape
from insitu_tune.meshes.ghosts import GhostField, owned_box

# These and the struct are spelt out in adaptors/c/insitu_tune/hook.h and insitu_tune.f90.
_GRID, _DENSE = 1, -(2**63)
_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype(np.float32), 2: np.dtype(np.float64)}
_MOST_ELEMENTS = 2**48  # more than any address space holds


class CBlock(ctypes.Structure):
    _fields_ = (
        ("size", c_int64),
        ("kind", c_int32),
        ("type", c_int32),
        ("points", c_int64 * 3),
        ("origin", c_double * 3),
        ("spacing", c_double * 3),
        ("coords", c_void_p * 3),
        ("coords_type", c_int32),
        ("on_cells", c_int32),
        ("velocity", c_void_p * 3),
        ("strides", c_int64 * 3),
        ("ghosts", c_int64 * 2 * 3),
        ("ghost_cells", c_void_p),
        ("on_device", c_int64),
    )


class CMesh(NamedTuple):
    """A host's array of blocks. Nothing is read until `blocks` is called."""

    address: int
    count_given: int

    def blocks(self) -> Iterator[Block | None]:
        count, size = self.count_given, ctypes.sizeof(CBlock)
        if count < 0 or (count and not self.address):
            raise InputError(
                f"the count of blocks is {count}" + ", but they are null" * (count > 0)
            )
        for number in range(count):
            try:
                yield _block(self.address + number * size)
            except InputError as error:
                raise InputError(f"cannot take block {number}: {error}") from error


def _block(address: int) -> Block | None:
    """Return None for a block that is all ghosts."""
    if c_int64.from_address(address).value != ctypes.sizeof(CBlock):
        raise InputError(
            "its size is wrong: start from insitu_tune_default_block(), of this release"
        )
    given = CBlock.from_address(address)
    if given.kind != _GRID:
        raise InputError(f"its kind is {given.kind}, not INSITU_TUNE_GRID")
    points = given.points[:]
    if min(points) < 1 or not 1 < math.prod(points) < _MOST_ELEMENTS:
        raise InputError(f"its points must be the grid's count along each axis, not {points}")
    velocity = _velocity(given, value_shape(points, bool(given.on_cells)))
    if (ghosts := _ghosts(given)) is None:
        return None
    if not any(given.coords):
        origin, spacing = given.origin[:], given.spacing[:]
        if given.on_cells:
            ends = zip(origin, spacing, points, strict=True)
            origin = [centres(np.array([at, at + step][:count]))[0] for at, step, count in ends]
        return Block(velocity, origin, spacing, ghosts=ghosts)
    lines = [_line(given, axis) for axis in range(3)]
    return Block(
        velocity, coords=list(map(centres, lines)) if given.on_cells else lines, ghosts=ghosts
    )


def _ghosts(given: CBlock) -> list[list[int]] | None:
    layers, points, on_cells = [pair[:] for pair in given.ghosts], given.points[:], given.on_cells
    if not given.ghost_cells:
        return layers
    if any(map(any, layers)):
        raise InputError("give it either ghosts or ghost_cells, not both")
    cells = value_shape(points, on_cells=True)
    flags = array_at(given.ghost_cells, cells[::-1], np.uint8, "its ghost_cells").T
    if not (own := owned_box([GhostField("ghost_cells", flags, True)], points, bool(on_cells))):
        return None
    sides = zip(own.low, own.high, value_shape(points, bool(on_cells)), strict=True)
    return [[low, count - high] for low, high, count in sides]


def _type(code: int, name: str) -> np.dtype[Any]:
    if code not in _TYPES:
        raise InputError(f"its {name} is {code}, not INSITU_TUNE_FLOAT32 or INSITU_TUNE_FLOAT64")
    return _TYPES[code]


def _line(given: CBlock, axis: int) -> Any:
    """Return an axis's coordinates. A flat axis may leave them to its origin."""
    if given.points[axis] == 1 and not given.coords[axis]:
        return np.array([given.origin[axis]])
    dtype, shape = _type(given.coords_type, "coords_type"), (given.points[axis],)
    return array_at(given.coords[axis], shape, dtype, f"its coords[{axis}]").astype(np.float64)


def _velocity(given: CBlock, shape: tuple[int, ...]) -> tuple[Any, ...]:
    dtype, addresses = _type(given.type, "type"), given.velocity[:]
    strides = [stride * dtype.itemsize for stride in _strides(given.strides[:], shape)]
    if given.points[2] == 1 and not addresses[2]:
        addresses.pop()
    if None in addresses:
        raise InputError(f"its velocity[{addresses.index(None)}] is null")
    interfaces = [array_interface(address, shape, dtype, strides) for address in addresses]
    name = "__cuda_array_interface__" if given.on_device else "__array_interface__"
    arrays: Any = (SimpleNamespace(**{name: interface}) for interface in interfaces)
    return tuple(arrays if given.on_device else map(np.asarray, arrays))


def _strides(given: Sequence[int], shape: tuple[int, ...]) -> list[int]:
    """Return the strides in elements, or refuse any by which two values would be one."""
    if all(stride == _DENSE or count == 1 for stride, count in zip(given, shape, strict=True)):
        return [1, shape[0], shape[0] * shape[1]]
    strides = [stride * (count > 1) for stride, count in zip(given, shape, strict=True)]
    if _DENSE in strides:
        raise InputError("its strides must be set along every axis, or along none")
    if not any(strides):  # as the Fortran module says that too
        raise InputError(
            "its strides are 0; in Fortran, the components must be different arrays with one shape "
            "and strides, and a member of a derived type needs a pointer, as in u => cells%u"
        )
    used = sorted(axis for axis in zip(strides, shape, strict=True) if axis[1] > 1)
    reaches = [0, *itertools.accumulate(stride * (count - 1) for stride, count in used)]
    overlaps = any(stride <= reach for (stride, _), reach in zip(used, reaches, strict=False))
    if overlaps or reaches[-1] > _MOST_ELEMENTS:
        raise InputError(
            f"its strides {list(given)} do not fit {'x'.join(map(str, shape))} values: they count "
            "elements, and must be positive and the same for all components, with no overlap"
        )
    return strides
