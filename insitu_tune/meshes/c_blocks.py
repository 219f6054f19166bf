"""Read the `insitu_tune_block`s of a C, C++ or Fortran host in place, as the engine's blocks."""

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_int32, c_int64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block, CellList, UnstructuredBlock
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE, AnyBlock
from insitu_tune.advection.mesh.cells.types import type_numbered
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import array_at, array_interface, check_readable
from insitu_tune.meshes.geometry import centres, value_shape
from insitu_tune.meshes.ghosts import GhostField, owned_box
from insitu_tune.meshes.structured import CurvilinearMesh
from insitu_tune.meshes.velocity_arrays import missing_scalar

# These and the struct are spelt out in adaptors/c/insitu_tune/hook.h and insitu_tune.f90.
_GRID, _CURVILINEAR, _UNSTRUCTURED = 1, 2, 3
_DENSE = -(2**63)
_REALS, _INDICES = {1: "float32", 2: "float64"}, {3: "int32", 4: "int64"}
_INTEGERS = _INDICES | {5: "uint8"}
_MOST_ELEMENTS = 2**48  # more than any address space holds


class CScalar(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 64),
        ("values", c_void_p),
        ("type", c_int32),
        ("on_cells", c_int32),
        ("strides", c_int64 * 3),
        ("shape", c_int64 * 3),
    )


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
        ("level", c_int64),
        ("coords_strides", c_int64 * 3),
        ("cell_count", c_int64),
        ("cell_type", c_int32),
        ("cell_types_type", c_int32),
        ("cell_types", c_void_p),
        ("connectivity", c_void_p),
        ("connectivity_size", c_int64),
        ("offsets", c_void_p),
        ("index_type", c_int32),
        ("first_index", c_int32),
        ("velocity_shape", c_int64 * 3),
        ("scalars", CScalar * 8),
    )


class CMesh(NamedTuple):
    """A C host's array of blocks. Nothing is read until `blocks` is called."""

    address: int
    count_given: int

    def blocks(self, scalar: str | None = None) -> Iterator[AnyBlock | None]:
        """Yield None for a block that has no cells. A `scalar` stands for each component."""
        count, address = self.count_given, self.address
        if count < 0 or (count and not address):
            raise InputError(
                f"the count of blocks is {count}" + ", but they are null" * (count > 0)
            )
        for number in range(count):
            try:
                given = _struct_at(address)
                yield _block(given) if scalar is None else _scalar_block(given, scalar)
            except InputError as error:
                raise InputError(f"cannot take block {number}: {error}") from error
            address += given.size


def _struct_at(address: int) -> CBlock:
    """Return a copy of the struct.

    Programs are not rebuilt. So a release that adds members must take this size too, and give the
    missing members their defaults.
    """
    if c_int64.from_address(address).value != ctypes.sizeof(CBlock):
        raise InputError(
            "its size is wrong: start from insitu_tune_default_block(), of this release"
        )
    return CBlock.from_buffer_copy(CBlock.from_address(address))


def _block(given: CBlock) -> AnyBlock | None:
    if given.kind == _GRID:
        return _grid(given)
    if given.kind not in (_CURVILINEAR, _UNSTRUCTURED):
        raise InputError(
            f"its kind is {given.kind}, not INSITU_TUNE_GRID, _CURVILINEAR or _UNSTRUCTURED"
        )
    for name in "level", "on_device":
        if getattr(given, name):
            raise InputError(f"its {name} is set, which only an INSITU_TUNE_GRID may have")
    return _curvilinear(given) if given.kind == _CURVILINEAR else _unstructured(given)


def _scalar_block(given: CBlock, name: str) -> AnyBlock | None:
    if _block(given) is None:
        return None
    named = {each.name.decode(errors="replace"): each for each in given.scalars if each.name}
    if (scalar := named.get(name)) is None:
        raise missing_scalar(name, named)
    given.velocity, given.velocity_shape, given.on_device = (scalar.values,) * 3, scalar.shape, 0
    given.type, given.on_cells, given.strides = scalar.type, scalar.on_cells, scalar.strides
    try:
        return _block(given)
    except InputError as error:
        raise InputError(f"with the scalar {name!r} in place of the velocity, {error}") from error


def _grid(given: CBlock) -> Block | None:
    if given.connectivity or any(each not in (0, _DENSE) for each in given.coords_strides):
        raise InputError("it has connectivity or coords_strides, but its kind is INSITU_TUNE_GRID")
    points = _point_counts(given)
    velocity = _checked_velocity(given, value_shape(points, bool(given.on_cells)))
    if (ghosts := _ghost_layers(given)) is None:
        return None
    if not any(given.coords):
        origin, spacing = given.origin[:], given.spacing[:]
        if given.on_cells:
            ends = zip(origin, spacing, points, strict=True)
            origin = [centres(np.array([at, at + step][:count]))[0] for at, step, count in ends]
        return Block(velocity, origin, spacing, ghosts=ghosts, level=given.level)
    lines = [_line(given, axis) for axis in range(3)]
    coords = list(map(centres, lines)) if given.on_cells else lines
    return Block(velocity, coords=coords, ghosts=ghosts, level=given.level)


def _curvilinear(given: CBlock) -> AnyBlock | None:
    counts = _point_counts(given)
    values = value_shape(counts, bool(given.on_cells))
    layers = [pair[:] for pair in given.ghosts]
    cells = value_shape(counts, on_cells=True)
    if any(min(pair) < 0 or sum(pair) >= n for pair, n in zip(layers, cells, strict=True)):
        raise InputError(f"its ghosts, {layers}, must be 0 or more, and leave a cell an axis")
    own = tuple(slice(low, -high or None) for low, high in layers)
    points = [*_vectors(given, "coords", counts), np.broadcast_to(given.origin[2], counts)][:3]
    flags = [_ghost_flags(given, cells)] if given.ghost_cells else []
    return CurvilinearMesh(
        [part[own] for part in points],
        [part[own] for part in _checked_velocity(given, values)],
        bool(given.on_cells),
        [GhostField("ghost_cells", each[own], True) for each in flags],
    ).block()


def _unstructured(given: CBlock) -> UnstructuredBlock | None:
    points, cells = given.points[0], given.cell_count
    if cells == 0 and given.connectivity_size == 0 and points <= 1:
        return None
    if not 1 < points < _MOST_ELEMENTS or max(given.points[1:]) > 1:
        raise InputError(f"its points must be the count of points, 1 and 1, not {given.points[:]}")
    if not 0 < cells < _MOST_ELEMENTS:
        raise InputError(f"its cell_count is {cells}, but it has {points} points")
    if any(map(any, given.ghosts)):
        raise InputError("an unstructured block has no layers of ghosts; give it ghost_cells")
    types = _cell_types(given)
    if not given.coords[2] and any(type_numbered(n).dimensions == 3 for n in np.unique(types)):
        raise InputError("its coords[2] is null, but it has 3-D cells")
    return UnstructuredBlock(
        _checked_velocity(given, (cells if given.on_cells else points,)),
        _vectors(given, "coords", (points,)),
        CellList(types, _offsets(given), _connectivity(given)),
        on="cells" if given.on_cells else "points",
        ghost_cells=_ghost_flags(given, (cells,)) != 0 if given.ghost_cells else None,
    )


def _checked_velocity(given: CBlock, shape: tuple[int, ...]) -> tuple[Any, ...]:
    stated = [max(count, 1) for count in given.velocity_shape]
    if any(given.velocity_shape) and stated != [*shape, 1, 1][:3]:
        raise InputError(
            f"its velocity has the shape {given.velocity_shape[:]}, but it has "
            f"{'x'.join(map(str, shape))} {'cells' if given.on_cells else 'points'}"
        )
    return _vectors(given, "velocity", shape)


def _cell_types(given: CBlock) -> int | NDArray[Any]:
    if bool(given.cell_type) == bool(given.cell_types):
        raise InputError("give it either cell_type or cell_types")
    if given.cell_type:
        return int(given.cell_type)
    dtype = _type(given, "cell_types_type", _INTEGERS)
    return array_at(given.cell_types, (given.cell_count,), dtype, "its cell_types")


def _offsets(given: CBlock) -> NDArray[Any]:
    """Return where each cell starts, from 0."""
    cells, size = given.cell_count, given.connectivity_size
    if not cells <= size < _MOST_ELEMENTS:
        in_fortran = "; in Fortran, the cells' arrays must be contiguous, with a type for each cell"
        raise InputError(
            f"its connectivity_size is {size}, but it has {cells} cells" + in_fortran * (size == -1)
        )
    if not given.offsets:
        if size % cells:
            raise InputError(
                f"its connectivity_size, {size}, is no multiple of its cell_count, {cells}; "
                "cells of different lengths need offsets"
            )
        check_readable(_listed_points(given), "its connectivity")  # before so much is allocated
        return np.arange(0, size + 1, size // cells)
    dtype = _type(given, "index_type", _INDICES)
    offsets = array_at(given.offsets, (cells + 1,), dtype, "its offsets")
    first, last = int(offsets[0]), int(offsets[-1])
    if first not in (0, given.first_index) or last - first != size:
        raise InputError(
            f"its {cells + 1} offsets run from {first} to {last}; they must start at 0 or at its "
            f"first_index, and span its connectivity_size, {size}"
        )
    return offsets - first if first else offsets


def _listed_points(given: CBlock) -> NDArray[Any]:
    dtype = _type(given, "index_type", _INDICES)
    return array_at(given.connectivity, (given.connectivity_size,), dtype, "its connectivity")


def _connectivity(given: CBlock) -> NDArray[Any]:
    """Return the points' numbers from 0, which takes a copy if the host counts from 1."""
    if given.first_index not in (0, 1):
        raise InputError(f"its first_index is {given.first_index}, not 0 or 1")
    listed = _listed_points(given)
    if not given.first_index:
        return listed
    is_point, count = listed != END_OF_FACE, given.points[0]
    if len(wrong := listed[is_point & ((listed < 1) | (listed > count))]):
        raise InputError(f"its connectivity has point {wrong[0]}, but its points are 1 to {count}")
    return np.asarray(listed - is_point)


def _point_counts(given: CBlock) -> list[int]:
    points: list[int] = given.points[:]
    if min(points) < 1 or not 1 < math.prod(points) < _MOST_ELEMENTS:
        raise InputError(f"its points must be the grid's count along each axis, not {points}")
    return points


def _ghost_flags(given: CBlock, cells: Sequence[int]) -> NDArray[np.uint8]:
    return array_at(given.ghost_cells, cells[::-1], np.uint8, "its ghost_cells").T


def _ghost_layers(given: CBlock) -> list[list[int]] | None:
    """Return None for a grid that is all ghosts."""
    layers, points, on_cells = [pair[:] for pair in given.ghosts], given.points[:], given.on_cells
    if not given.ghost_cells:
        return layers
    if any(map(any, layers)):
        raise InputError("give it either ghosts or ghost_cells, not both")
    flags = _ghost_flags(given, value_shape(points, on_cells=True))
    if not (own := owned_box([GhostField("ghost_cells", flags, True)], points, bool(on_cells))):
        return None
    sides = zip(own.low, own.high, value_shape(points, bool(on_cells)), strict=True)
    return [[low, count - high] for low, high, count in sides]


def _type(given: CBlock, member: str, allowed: dict[int, str]) -> np.dtype[Any]:
    if (code := getattr(given, member)) not in allowed:
        names = " or ".join(f"INSITU_TUNE_{name.upper()}" for name in allowed.values())
        raise InputError(f"its {member} is {code}, not {names}")
    return np.dtype(allowed[code])


def _line(given: CBlock, axis: int) -> Any:
    """Return an axis's coordinates. A flat axis may leave them to its origin."""
    if given.points[axis] == 1 and not given.coords[axis]:
        return np.array([given.origin[axis]])
    dtype, shape = _type(given, "coords_type", _REALS), (given.points[axis],)
    return array_at(given.coords[axis], shape, dtype, f"its coords[{axis}]").astype(np.float64)


def _vectors(given: CBlock, member: str, shape: Sequence[int]) -> tuple[Any, ...]:
    """View each component of the "velocity" or the "coords"."""
    prefix = "" if member == "velocity" else f"{member}_"
    dtype, addresses = _type(given, f"{prefix}type", _REALS), getattr(given, member)[:]
    strides = _strides(getattr(given, f"{prefix}strides")[: len(shape)], shape, f"{prefix}strides")
    if given.points[2] <= 1 and not addresses[2]:
        addresses.pop()
    if None in addresses:
        raise InputError(f"its {member}[{addresses.index(None)}] is null")
    in_bytes = [stride * dtype.itemsize for stride in strides]
    interfaces = [array_interface(address, shape, dtype, in_bytes) for address in addresses]
    name = "__cuda_array_interface__" if given.on_device else "__array_interface__"
    arrays: Any = (SimpleNamespace(**{name: interface}) for interface in interfaces)
    parts = tuple(arrays if given.on_device else map(np.asarray, arrays))
    if given.kind != _GRID:  # the engine checks all grids' at once
        check_readable(parts, f"its {member}")
    return parts


def _strides(given: Sequence[int], shape: Sequence[int], name: str) -> list[int]:
    """Return the strides in elements, or refuse any by which two values would be one."""
    if all(stride == _DENSE or count == 1 for stride, count in zip(given, shape, strict=True)):
        return [math.prod(shape[:axis]) for axis in range(len(shape))]
    strides = [stride * (count > 1) for stride, count in zip(given, shape, strict=True)]
    if _DENSE in strides:
        raise InputError(f"its {name} must be set along every axis, or along none")
    if not any(strides):  # also the Fortran module's REFUSED_STRIDE
        raise InputError(
            f"its {name} are 0; in Fortran, the components must be different arrays with one shape "
            "and strides, and a member of a derived type needs a pointer, as in u => cells%u"
        )
    used = sorted(axis for axis in zip(strides, shape, strict=True) if axis[1] > 1)
    reaches = [0, *itertools.accumulate(stride * (count - 1) for stride, count in used)]
    overlaps = any(stride <= reach for (stride, _), reach in zip(used, reaches, strict=False))
    if overlaps or reaches[-1] > _MOST_ELEMENTS:
        raise InputError(
            f"its {name} {list(given)} do not fit {'x'.join(map(str, shape))} values: they count "
            "elements, and must be positive and the same for all components, with no overlap"
        )
    return strides
