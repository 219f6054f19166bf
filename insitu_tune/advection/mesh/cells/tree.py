"""A bounding volume hierarchy over cells, split along their Morton order (Lauterbach, 2009)."""

import heapq
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from insitu_tune.advection.backend.jit import array_of, inlined
from insitu_tune.advection.mesh.cells.geometry import (
    FLAGS,
    FLOATS,
    INDICES,
    NUMBERS,
    Bounds,
    Cells,
    Flags,
    Floats,
    Numbers,
    around,
    bounds_at,
    bounds_of,
    centre_of,
    compiled_for_cells,
    meet,
    minus,
    point_at,
    put,
    union,
)

FIRST, STOP, SKIP = range(3)  # columns of `links`
_LINKS = array_of(np.int64, 2)
_LEAF = 16  # cells, at the most
_AXIS_BITS = 21


class Tree(NamedTuple):
    """The hierarchy's nodes in depth-first order, so that a search needs no stack.

    Attributes:
        links: A node has the cells `order[FIRST:STOP]`. `SKIP` is the next node that is not below
            it, which for a leaf is the very next.
    """

    boxes: Annotated[Floats, FLOATS]
    links: Annotated[NDArray[np.int64], _LINKS]
    order: Annotated[Numbers, NUMBERS]

    @classmethod
    def of(cls, cells: Cells, leaf: int = _LEAF) -> Self:
        keys, rows = np.empty(cells.size, np.int64), (1 << cells.size.bit_length()) - 1
        _fill_keys(cells, rows, keys)
        keys.sort()
        links = np.empty((2 * cells.size, 3), np.int64)  # memory that is not touched is not taken
        links = links[: _split(keys, leaf, np.empty((66, 3), np.int64), links)].copy()
        tree = cls(np.empty((len(links), 6)), links, (keys & rows).astype(np.int32))
        _fill_boxes(cells, tree)
        return tree

    def outline(self, most: int) -> tuple[Floats, NDArray[np.int64]]:
        """Return boxes that cover all the cells, with about as many in each, and those counts."""
        links, nodes = self.links, [(0, 0)] * bool(len(self.links))
        while 0 < len(nodes) < most and links[node := nodes[0][1], SKIP] > node + 1:
            heapq.heappop(nodes)
            for child in (node + 1, links[node + 1, SKIP]):
                heapq.heappush(nodes, (links[child, FIRST] - links[child, STOP], child))
        chosen = np.array([node for _, node in nodes], np.intp)
        return self.boxes[chosen], links[chosen, STOP] - links[chosen, FIRST]

    def meeting(self, cells: Cells, boxes: Floats) -> tuple[Flags, Flags]:
        """Return which cells' bounds meet any of `boxes`, and which boxes meet any cell's."""
        met = np.zeros(cells.size, bool), np.zeros(len(boxes), bool)
        _mark_meeting(self, cells, np.ascontiguousarray(boxes), *met)
        return met


@inlined
def next_leaf(tree: Tree, node: int, box: Bounds) -> int:
    """Return the first leaf from `node` on that meets the box, or else the count of nodes."""
    while node < len(tree.links):
        skip = tree.links[np.uint64(node), SKIP]
        if not meet(bounds_at(tree.boxes, node), box):
            node = skip
        elif skip == node + 1:
            break
        else:
            node += 1
    return node


@inlined
def places_in(tree: Tree, node: int) -> Any:
    """Return the places in `order` of a node's cells."""
    return range(np.uint64(tree.links[node, FIRST]), np.uint64(tree.links[node, STOP]))


@inlined
def morton_code(offset: Any, per_width: float) -> Any:
    """Return the 63-bit Morton code of an offset in a cube, clamped to the cube."""
    code, most = 0, (1 << _AXIS_BITS) - 1.0
    for axis in range(3):
        along = offset[axis] * per_width
        bits = int(min(along, 1.0) * most) if along > 0 else 0
        bits = (bits | bits << 32) & 0x1F00000000FFFF
        bits = (bits | bits << 16) & 0x1F0000FF0000FF
        bits = (bits | bits << 8) & 0x100F00F00F00F00F
        bits = (bits | bits << 4) & 0x10C30C30C30C30C3
        code |= ((bits | bits << 2) & 0x1249249249249249) << axis
    return code


@compiled_for_cells(Cells, int, INDICES)
def _fill_keys(cells: Cells, rows: int, keys: Any) -> None:
    """A key is the high bits of the code of a cell's centre, and the cell's row in the low ones."""
    box = around((0.0, 0.0, 0.0), -np.inf)
    for cell in range(len(keys)):
        box = union(box, around(point_at(cells.points, cells.nodes[cells.offsets[cell]]), 0.0))
    per_width = 1.0 / max(box[3] - box[0], box[4] - box[1], box[5] - box[2])
    for cell in range(len(keys)):
        keys[cell] = morton_code(minus(centre_of(cells, cell), box), per_width) & ~rows | cell


@compiled_for_cells(INDICES, int, _LINKS, _LINKS)
def _split(keys: Any, leaf: int, stack: Any, links: Any) -> int:
    """Split each node at the highest bit in which its keys differ. Return the count of nodes."""
    count, depth = 0, min(len(keys), 1)
    put(stack, 0, (0, len(keys)))
    while depth:
        depth -= 1
        first, stop = stack[depth, FIRST], stack[depth, STOP]
        put(links, count, (first, stop))
        count += 1
        if stop - first > leaf:
            bit = 1 << (63 - leading_zeros(keys[first] ^ keys[stop - 1]))
            low, high = first, stop - 1
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (low, middle) if keys[middle] & bit else (middle, high)
            put(stack, depth, (high, stop))
            put(stack, depth + 1, (first, high))
            depth += 2
    for node in range(count - 1, -1, -1):
        is_leaf = links[node, STOP] - links[node, FIRST] <= leaf
        links[node, SKIP] = node + 1 if is_leaf else links[links[node + 1, SKIP], SKIP]
    return count


@compiled_for_cells(Cells, Tree)
def _fill_boxes(cells: Cells, tree: Tree) -> None:
    boxes, links = tree.boxes, tree.links
    for node in range(len(links) - 1, -1, -1):
        if links[node, SKIP] == node + 1:
            box = around((0.0, 0.0, 0.0), -np.inf)
            for place in places_in(tree, node):
                box = union(box, bounds_of(cells, tree.order[place]))
        else:
            box = union(bounds_at(boxes, node + 1), bounds_at(boxes, links[node + 1, SKIP]))
        put(boxes, node, box)


@compiled_for_cells(Tree, Cells, FLOATS, FLAGS, FLAGS)
def _mark_meeting(tree: Tree, cells: Cells, boxes: Any, cells_met: Any, boxes_met: Any) -> None:
    for row in range(len(boxes)):
        box = bounds_at(boxes, row)
        node = next_leaf(tree, 0, box)
        while node < len(tree.links):
            for place in places_in(tree, node):
                cell = tree.order[place]
                if not (cells_met[cell] and boxes_met[row]) and meet(bounds_of(cells, cell), box):
                    cells_met[cell] = boxes_met[row] = True
            node = next_leaf(tree, node + 1, box)
