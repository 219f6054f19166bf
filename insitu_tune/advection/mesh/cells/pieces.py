"""Check a curvilinear or an unstructured block, and bring it to one form.

Making a `Piece` is cheap, and is done in every cycle. Its cells are read only for a new mesh.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from operator import length_hint
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block import checked_ghosts
from insitu_tune.advection.mesh.cells import types
from insitu_tune.advection.mesh.cells.blocks import (
    CellBlock,
    CurvilinearBlock,
    UnstructuredBlock,
)
from insitu_tune.advection.mesh.cells.geometry import (
    Cells,
    Flags,
    Floats,
    check_countable,
)
from insitu_tune.advection.mesh.cells.groups import (
    Group,
    check_nodes,
    listings_of,
    of_one_size,
    split_by_type,
)
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.runs import offsets_of

_Array = NDArray[Any]
_SQUARE = (0, 0), (1, 0), (1, 1), (0, 1)
_SAMPLED = 509
_LONGEST_BRIDGE = 1e4  # times the cell beside it


class Piece:
    """A checked block, which keeps the caller's arrays.

    Attributes:
        given_size: How many values the caller gave, ghosts included.
        shape: The shape of the values that the mesh keeps for this block. Those in `window` come
            from `velocity`, and any others are ghosts.
    """

    def __init__(self, block: CellBlock, axes: tuple[int, ...]) -> None:
        if block.on not in ("points", "cells"):
            raise InputError(f'on must be "points" or "cells", not {block.on!r}')
        for name, values in vars(block).items():
            if isinstance(values, np.ndarray | tuple):
                check_readable(values, f"its {name}")
        self.on_cells = block.on == "cells"
        self.velocity = _components(block.velocity, "velocity", axes)
        self._points = _components(block.points, "points", axes)
        self._left_out = None if block.ghost_cells is None else np.asarray(block.ghost_cells) != 0
        self.given_size: int = self.velocity[0].size
        self.shape: tuple[int, ...] = self.velocity[0].shape
        self.window: Any = ...
        self._defining: list[Any] = []

    @staticmethod
    def of(block: CellBlock) -> "Piece":
        return _Structured(block) if isinstance(block, CurvilinearBlock) else _Unstructured(block)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def signature(self) -> tuple[int, int]:
        """Checksums of the cells, and of the points."""
        form = self.on_cells, self.shape, self.window, self._left_out
        return _checksum([*form, *self._defining]), _checksum(self._points)

    def sample_of_points(self) -> bytes:
        """Return some of the points as they are now, at a small cost."""
        rows = np.linspace(0, self._points[0].size - 1, min(self._points[0].size, _SAMPLED))
        return b"".join(np.asarray(c).flat[rows.astype(np.intp)].tobytes() for c in self._points)

    def fill(self, values: Floats) -> None:
        """Copy in the present velocity, to a row a value."""
        target = values.reshape(*self.shape, 3)[self.window]
        with np.errstate(all="ignore"):
            for axis, component in enumerate(self.velocity):
                target[..., axis] = component
                if np.ma.is_masked(component):
                    target[..., axis][np.ma.getmask(component)] = np.nan
        target[..., len(self.velocity) :] = 0.0

    def groups(self) -> list[Group]:
        """Return the cells that count, checked."""
        count, found = self._points[0].size, []
        for group in self._groups():
            kept: Any = (
                slice(None) if self._left_out is None else ~self._left_out.ravel()[group.rows]
            )
            if group.type.kind != types.NO_KIND and len(rows := group.rows[kept]):
                nodes = group.nodes[kept if self._left_out is None else kept.repeat(group.sizes)]
                found.append(Group(group.type, rows, group.sizes[kept], nodes))
                check_nodes(found[-1], count)
        return found

    def cells(self, groups: list[Group]) -> tuple[Cells, Flags]:
        """Return a copy of these cells and of the points, and which points have no value here."""
        points = np.zeros((*self._points[0].shape, 3))
        for axis, component in enumerate(self._points):
            points[..., axis] = np.ma.filled(component.astype(float, copy=False), np.nan)
        is_ghost = self._ghost_points(points).ravel()
        check_countable(len(is_ghost), sum(len(group.rows) for group in groups))
        cells = Cells(
            points.reshape(-1, 3),
            _joined([np.full(len(group.rows), group.type.kind, "u1") for group in groups], "u1"),
            offsets_of(_joined([group.sizes for group in groups], "i8")),
            _joined([group.nodes for group in groups], "i4"),
        )
        if not np.isfinite(points).all():
            is_bad = ~np.isfinite(cells.points).all(axis=1) & ~is_ghost & cells.used_points()
            if is_bad.any():
                raise InputError(
                    "points must be finite, without NaN, infinity or masked values, "
                    f"but one is {cells.points[is_bad.argmax()].tolist()}"
                )
        return cells, is_ghost

    def _groups(self) -> Iterator[Group]:
        raise NotImplementedError

    def _ghost_points(self, points: Floats) -> Flags:
        return np.zeros(points.shape[:-1], bool)

    def _check_shapes(self, cells: tuple[int, ...]) -> None:
        wanted = cells if self.on_cells else self._points[0].shape
        if self.shape != wanted:
            home = "cells" if self.on_cells else 'points (for values on cells, give on="cells")'
            raise InputError(f"it has {_by(self.shape)} velocities, but {_by(wanted)} {home}")
        if self._left_out is not None and self._left_out.shape != cells:
            raise InputError(
                f"it has {_by(self._left_out.shape)} ghost_cells, but {_by(cells)} cells"
            )


def has_points(block: CellBlock) -> bool:
    points = block.points[0] if isinstance(block.points, tuple) and block.points else block.points
    return bool(points.size if isinstance(points, np.ndarray) else length_hint(points, 1))


class _Structured(Piece):
    """A curvilinear block.

    Without their ghosts, blocks whose values are on points may share no points. So one layer of
    ghost points is kept, without values. A cell that has such points bridges the gap between
    blocks, if some block has values for them.
    """

    def __init__(self, block: CurvilinearBlock) -> None:
        super().__init__(block, (2, 3))
        self.velocity, self._points = (list(map(_in_3d, c)) for c in (self.velocity, self._points))
        self._left_out = None if self._left_out is None else _in_3d(self._left_out)
        self.shape, counts = self.velocity[0].shape, self._points[0].shape
        self._check_shapes(tuple(max(count - 1, 1) for count in counts))
        self._along = [axis for axis in range(3) if counts[axis] > 1]
        if len(self._along) < 2 or 0 in counts:
            raise InputError(f"its grid of {_by(counts)} points has no cells")
        bridge, ghosts = int(not self.on_cells), checked_ghosts(block.ghosts, counts)
        if any(sum(pair) >= count for pair, count in zip(ghosts, self.shape, strict=True)):
            raise InputError(f"the ghosts leave none of the {_by(self.shape)} values")
        kept = tuple(_trimmed(max(low - bridge, 0), max(high - bridge, 0)) for low, high in ghosts)
        self.window = tuple(_trimmed(min(low, bridge), min(high, bridge)) for low, high in ghosts)
        self.shape = self.velocity[0][kept].shape
        self.velocity = [component[kept][self.window] for component in self.velocity]
        self._points = [component[kept] for component in self._points]
        self._left_out = None if self._left_out is None else self._left_out[kept]
        strides = [abs(self._points[0].strides[axis]) for axis in self._along]
        if strides[0] < strides[-1]:  # number the points as they lie in memory
            self.velocity, self._points = [c.T for c in self.velocity], [c.T for c in self._points]
            self._left_out = None if self._left_out is None else self._left_out.T
            self.shape, self.window = self.shape[::-1], self.window[::-1]
            self._along = [2 - axis for axis in self._along]
        self._defining = [self._along]

    def _groups(self) -> Iterator[Group]:
        shape = self._points[0].shape
        check_countable(math.prod(shape), 0)
        firsts: _Array = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        steps = np.array(firsts.strides, np.int32)[self._along] // firsts.itemsize
        firsts = firsts[tuple(_trimmed(0, axis in self._along) for axis in range(3))].ravel()
        corners = _SQUARE if len(steps) == 2 else [(*c, k) for k in (0, 1) for c in _SQUARE]
        nodes = firsts[:, None] + np.array(corners, np.int32) @ steps
        kind = types.type_named("quad" if len(steps) == 2 else "hexahedron")
        yield of_one_size(kind, np.arange(len(firsts)), nodes)

    def _ghost_points(self, points: Floats) -> Flags:
        is_ghost = np.ones(points.shape[:-1], bool)
        is_ghost[self.window] = False
        for axis, part in enumerate(self.window):
            layers = points.swapaxes(0, axis)
            for side in [layers] * bool(part.start) + [layers[::-1]] * bool(part.stop):
                side[0][~_is_plausible(side[:3])] = np.nan
        return is_ghost


class _Unstructured(Piece):
    def __init__(self, block: UnstructuredBlock) -> None:
        super().__init__(block, (1,))
        self._lists = listings_of(block.cells)
        self._defining = [part for each in self._lists for part in each]
        self._check_shapes((sum(each.size for each in self._lists),))

    def _groups(self) -> Iterator[Group]:
        firsts = offsets_of([each.size for each in self._lists])
        for cells, first in zip(self._lists, firsts, strict=False):
            for group in split_by_type(cells):
                yield group._replace(rows=group.rows + first) if first else group


@np.errstate(all="ignore")
def _is_plausible(layers: Floats) -> Any:
    """Say which ghost points, in the first of some layers, go on outward from the next two.

    An array that was never filled holds zeros, so a point at the origin is tested more strictly.
    """
    bridge, beside = layers[0] - layers[1], layers[-2] - layers[-1]
    length, miss, usual = (np.linalg.norm(v, axis=-1) for v in (bridge, bridge - beside, beside))
    is_outward = ((bridge * beside).sum(axis=-1) > 0) & (length < _LONGEST_BRIDGE * usual)
    return is_outward & (layers[0].any(axis=-1) | (miss < usual / 2))


def _components(given: Any, name: str, axes: tuple[int, ...]) -> list[_Array]:
    """Return a view of each component. A list is taken as rows, unless it holds a few arrays."""
    if isinstance(given, list) and [getattr(part, "shape", 0) for part in given[:4]] == [(3,)] * 3:
        raise InputError(f"its {name} could be rows or components; give one array, or a tuple")
    is_split = isinstance(given, tuple) or (
        isinstance(given, list)
        and len(given) in (2, 3)
        and all(isinstance(part, np.ndarray) and part.size > 3 for part in given)
    )
    if any(hasattr(part, "__cuda_array_interface__") for part in (given if is_split else [given])):
        raise InputError(f"its {name} is on a GPU; such a mesh must be in host memory")
    try:
        arrays = [np.asanyarray(part) for part in (given if is_split else [given])]
    except ValueError as error:
        raise InputError(f"its {name} must be an array of numbers: {error}") from error
    found = " and ".join(f"{array.dtype} {array.shape}" for array in arrays)
    if not is_split and arrays[0].ndim and arrays[0].shape[-1] <= 3:
        arrays = list(np.moveaxis(arrays[0], -1, 0))
    is_usable = all(a.dtype.kind in "fiu" and a.shape == arrays[0].shape for a in arrays)
    if len(arrays) not in (2, 3) or not is_usable or arrays[0].ndim not in axes:
        raise InputError(
            f"its {name} must be real numbers, indexed [{'n' if axes == (1,) else 'i, j, k'}, "
            f"component] with 2 or 3 components, or a tuple of one array a component; got {found}"
        )
    return arrays


def _checksum(parts: list[Any]) -> int:
    checksum = 0
    for part in parts:
        if isinstance(part, np.ndarray):
            checksum = crc32(np.ascontiguousarray(part).data, checksum)
            part = part.dtype, part.shape
        checksum = crc32(repr(part).encode(), checksum)
    return checksum


def _joined(parts: list[_Array], dtype: str) -> _Array:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")


def _in_3d(array: _Array) -> _Array:
    return array[..., None] if array.ndim == 2 else array


def _trimmed(low: int, high: int) -> slice:
    return slice(low, -high or None)


def _by(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
