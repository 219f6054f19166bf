"""Sort the cells that a caller lists into groups of one type, and check them."""

import itertools
from collections.abc import Iterator, Mapping
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.cells import types
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE, CellList
from insitu_tune.advection.mesh.cells.types import CellType
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import check_readable
from insitu_tune.core.runs import offsets_of, runs

_Array = NDArray[Any]


class Group(NamedTuple):
    """Cells of one type: their rows among the piece's, and their nodes one after another."""

    type: CellType
    rows: NDArray[np.intp]
    sizes: NDArray[np.int64]
    nodes: _Array


class Listing(NamedTuple):
    """A list of cells like a `CellList`, whose indices have not been checked yet.

    Attributes:
        types: VTK's numbers, or one `CellType`.
        offsets: None if `nodes` has a row for each cell.
    """

    types: Any
    offsets: _Array | None
    nodes: _Array

    @property
    def size(self) -> int:
        return len(self.nodes) if self.offsets is None else max(self.offsets.size - 1, 0)


def listings_of(cells: object) -> list[Listing]:
    if isinstance(cells, CellList):
        return [Listing(*map(_integers, cells, cells._fields))]
    if not isinstance(cells, Mapping):
        raise InputError(
            f'cells must be a dict such as {{"tetra": rows}}, not {type(cells).__name__}'
        )
    return [_listed(name, given) for name, given in cells.items() if length_hint(given, 1)]


def _listed(name: object, given: Any) -> Listing:
    """Take an entry of meshio's dict."""
    kind = types.type_named(name)
    try:
        if kind.name == "polyhedron":
            given = [[n for face in cell for n in (*face, END_OF_FACE)] for cell in given]
        if kind.corners or (isinstance(given, np.ndarray) and given.ndim == 2):
            rows = _integers(given, f"{name} cells")
            if rows.ndim != 2:
                raise ValueError(f"their shape is {rows.shape}")
            return Listing(kind, None, rows)
        nodes = _integers([*itertools.chain.from_iterable(given)], f"{name} cells")
        return Listing(kind, offsets_of([*map(len, given)]), nodes)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        each = "a list of faces" if kind.name == "polyhedron" else "a row of points"
        raise InputError(f"each of its {name} cells must be {each}: {error}") from error


def split_by_type(cells: Listing) -> Iterator[Group]:
    (numbers, offsets, nodes), count = cells, cells.size
    if offsets is None:
        yield of_one_size(numbers, np.arange(count), nodes)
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
                yield of_one_size(kind, rows, nodes[offsets[0] : offsets[-1]].reshape(count, size))
            else:
                yield of_one_size(kind, alike, nodes[offsets[alike, None] + np.arange(size)])


def of_one_size(kind: CellType, rows: _Array, nodes: _Array) -> Group:
    size = nodes.shape[1]
    if not kind.corners:
        return _of_any_size(kind, rows, np.full(len(rows), size), nodes.ravel())
    if size < kind.corners or (size > kind.corners and not kind.has_orders):
        raise InputError(f"a {kind.name} has {kind.corners} points, but it lists one with {size}")
    nodes = nodes[:, kind.nodes] if kind.nodes else nodes[:, : kind.corners]
    if END_OF_FACE in kind.nodes:
        nodes = np.where(np.equal(kind.nodes, END_OF_FACE), END_OF_FACE, nodes.astype(np.int64))
    kind = kind._replace(has_orders=size > kind.corners)
    return Group(kind, rows, np.broadcast_to(nodes.shape[1], len(rows)), nodes.ravel())


def _of_any_size(kind: CellType, rows: _Array, sizes: _Array, nodes: _Array) -> Group:
    if kind.name == types.STRIP.name:  # every three points in a row are a triangle
        counts = np.maximum(sizes - 2, 0)
        triangles = nodes[runs(offsets_of(sizes)[:-1], counts)[:, None] + np.arange(3)]
        return of_one_size(types.type_named("triangle"), rows.repeat(counts), triangles)
    return Group(kind._replace(has_orders=False), rows, sizes, nodes)


def check_nodes(group: Group, points: int) -> None:
    kind, _, sizes, nodes = group
    if not kind.corners and sizes.min() < 3:
        raise InputError(f"it lists a {kind.name} with only {sizes.min()} points")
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


def _integers(given: Any, name: str) -> _Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"its {name} must be an array of integers: {error}") from error
    check_readable(array, f"its {name}")
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"its {name} must be integers, not {array.dtype}")
    return array
