"""Check a curvilinear or an unstructured block, and bring it to one form.

Making a `Piece` is cheap, and is done in every cycle. Its cells are read only for a new mesh.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.block import checked_ghosts
from insitu_tune.advection.mesh.cells import types
from insitu_tune.advection.mesh.cells.blocks import (
    END_OF_FACE,
    CellBlock,
    CellList,
    CurvilinearBlock,
    UnstructuredBlock,
)
from insitu_tune.advection.mesh.cells.geometry import (
    Cells,
    Flags,
    Floats,
    check_countable,
)
from insitu_tune.advection.mesh.cells.types import CellType
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.runs import offsets_of, runs

_Array = NDArray[Any]
_SQUARE = (0, 0), (1, 0), (1, 1), (0, 1)
_SAMPLED = 509
_LONGEST_BRIDGE = 10  # times the cell beside it; a ghost point that is further off is garbage


class Group(NamedTuple):
    """Cells of one type: their rows among the piece's, and their nodes one after another."""

    type: CellType
    rows: NDArray[np.intp]
    sizes: NDArray[np.int64]
    nodes: _Array


class Piece:
    """A checked block, which keeps the caller's arrays.

    Attributes:
        shape: Of the values that it stands for. It has those in `window`; any others are ghosts.
    """

    def __init__(self, block: CellBlock, axes: tuple[int, ...]) -> None:
        if block.on not in ("points", "cells"):
            raise InputError(f'on must be "points" or "cells", not {block.on!r}')
        for name, values in vars(block).items():
            check_readable(
                values if isinstance(values, np.ndarray | tuple) else None, f"its {name}"
            )
        self.on_cells = block.on == "cells"
        self.velocity = _components(block.velocity, "velocity", axes)
        self._points = _components(block.points, "points", axes)
        self._left_out = None if block.ghost_cells is None else np.asarray(block.ghost_cells) != 0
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
        form = self.on_cells, self.shape, self.window, len(self.velocity), self._left_out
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
                _check_nodes(found[-1], count)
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


class _Structured(Piece):
    """Blocks whose values are on points need not share any, once their ghosts are left out.

    So one layer of ghost points is kept, without values. The layout keeps the cells whose ghost
    points some block has, and they bridge the gap.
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
        yield _of_one_size(kind, np.arange(len(firsts)), nodes)

    def _ghost_points(self, points: Floats) -> Flags:
        is_ghost = np.ones(points.shape[:-1], bool)
        is_ghost[self.window] = False
        for axis, part in enumerate(self.window):
            layers = points.swapaxes(0, axis)
            for side in [layers] * bool(part.start) + [layers[::-1]] * bool(part.stop):
                with np.errstate(all="ignore"):
                    gaps = np.abs(np.diff(side[:3], axis=0)).max(axis=-1)
                    side[0][gaps[0] > _LONGEST_BRIDGE * gaps[-1]] = np.nan
        return is_ghost


class _Unstructured(Piece):
    def __init__(self, block: UnstructuredBlock) -> None:
        super().__init__(block, (1,))
        cells = block.cells
        if isinstance(cells, CellList):
            self._lists = [CellList(*map(_integers, cells, cells._fields))]
        elif isinstance(cells, Mapping):
            self._lists = [_listed(name, given) for name, given in cells.items() if len(given)]
        else:
            raise InputError(
                f'cells must be a dict such as {{"tetra": rows}}, not {type(cells).__name__}'
            )
        self._defining = [part for each in self._lists for part in each]
        self._check_shapes((sum(map(_count, self._lists)),))

    def _groups(self) -> Iterator[Group]:
        firsts = offsets_of([*map(_count, self._lists)])
        for cells, first in zip(self._lists, firsts, strict=False):
            for group in _split_by_type(cells):
                yield group._replace(rows=group.rows + first) if first else group


def _listed(name: object, given: Any) -> Any:
    """Return an entry of meshio's dict as a `CellList`. Rows of one size need no offsets."""
    kind = types.type_named(name)
    try:
        if kind.name == "polyhedron":
            given = [[n for face in cell for n in (*face, END_OF_FACE)] for cell in given]
        if kind.corners or (isinstance(given, np.ndarray) and given.ndim == 2):
            rows = _integers(given, f"{name} cells")
            if rows.ndim != 2:
                raise ValueError(f"their shape is {rows.shape}")
            return kind, None, rows
        nodes = _integers([*itertools.chain.from_iterable(given)], f"{name} cells")
        return kind, offsets_of([*map(len, given)]), nodes
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        each = "a list of faces" if kind.name == "polyhedron" else "a row of points"
        raise InputError(f"each of its {name} cells must be {each}: {error}") from error


def _count(cells: Any) -> int:
    _, offsets, nodes = cells
    return len(nodes) if offsets is None else max(offsets.size - 1, 0)


def _split_by_type(cells: Any) -> Iterator[Group]:
    (numbers, offsets, nodes), count = cells, _count(cells)
    if offsets is None:
        yield _of_one_size(numbers, np.arange(count), nodes)
    if offsets is None or not count:
        return
    offsets, nodes = offsets.ravel().astype(np.int64, copy=False), nodes.ravel()
    sizes = np.diff(offsets)
    if offsets[0] < 0 or offsets[-1] > len(nodes) or sizes.min() < 0:
        raise InputError(f"its offsets must ascend, within its connectivity of {len(nodes)}")
    if isinstance(numbers, CellType):
        parts = [(numbers, np.arange(count))]
    elif numbers.size not in (1, count):
        raise InputError(f"it has {numbers.size} cell types, but offsets for {count} cells")
    elif numbers.min() == numbers.max():
        parts = [(types.type_numbered(int(numbers.min())), np.arange(count))]
    else:
        found = np.unique(numbers).tolist()
        parts = [(types.type_numbered(n), np.flatnonzero(numbers == n)) for n in found]
    for kind, rows in parts:
        own = sizes[rows]
        if not kind.corners:
            yield _of_any_size(kind, rows, own, nodes[runs(offsets[rows], own)])
            continue
        for size in [own[0]] if own.min() == own.max() else np.unique(own):
            alike = rows[own == size]
            if len(alike) == count:
                yield _of_one_size(kind, rows, nodes[offsets[0] : offsets[-1]].reshape(count, size))
            else:
                yield _of_one_size(kind, alike, nodes[offsets[alike, None] + np.arange(size)])


def _of_one_size(kind: CellType, rows: _Array, nodes: _Array) -> Group:
    size = nodes.shape[1]
    if not kind.corners:
        return _of_any_size(kind, rows, np.full(len(rows), size), nodes.ravel())
    if size < kind.corners or (size > kind.corners and not kind.has_orders):
        raise InputError(f"a {kind.name} has {kind.corners} points, but one of its has {size}")
    nodes = nodes[:, kind.nodes] if kind.nodes else nodes[:, : kind.corners]
    if END_OF_FACE in kind.nodes:
        nodes = np.where(np.equal(kind.nodes, END_OF_FACE), END_OF_FACE, nodes.astype(np.int64))
    kind = kind._replace(has_orders=size > kind.corners)
    return Group(kind, rows, np.broadcast_to(nodes.shape[1], len(rows)), nodes.ravel())


def _of_any_size(kind: CellType, rows: _Array, sizes: _Array, nodes: _Array) -> Group:
    if kind is types.STRIP:  # its outline goes out along the even points, and back along the odd
        firsts, counts = np.repeat(offsets_of(sizes)[:-1], sizes), np.repeat(sizes, sizes)
        places = np.arange(len(nodes)) - firsts
        nodes = nodes[firsts + np.minimum(2 * places, 2 * (counts - places) - 1)]
    return Group(kind._replace(has_orders=False), rows, sizes, nodes)


def _check_nodes(group: Group, points: int) -> None:
    kind, _, sizes, nodes = group
    if not kind.corners and sizes.min() < 3:
        raise InputError(f"a {kind.name} of its has only {sizes.min()} points")
    if kind.kind == types.POLYHEDRON:
        ends = np.flatnonzero(nodes == END_OF_FACE)
        is_closed = (nodes[sizes.cumsum() - 1] == END_OF_FACE).all()
        if not is_closed or np.diff(ends, prepend=-1).min() < 4:
            raise InputError(f"each face of a {kind.name} needs three points or more, and then -1")
        nodes = np.delete(nodes, ends)
    for index in (nodes.min(), nodes.max()):
        if not 0 <= index < points:
            raise InputError(
                f"a {kind.name} has the point index {index}, which is out of range: "
                f"there are {points} points, counted from 0"
            )


def _components(given: Any, name: str, axes: tuple[int, ...]) -> list[_Array]:
    """Return a view of each component. A list is taken as rows, unless it holds a few arrays."""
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


def _integers(given: Any, name: str) -> _Array:
    check_readable(array := np.asarray(given), f"its {name}")
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"its {name} must be integers, not {array.dtype}")
    return array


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
