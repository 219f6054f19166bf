"""This rank's blocks as one table.

Checking and converting a block takes far longer than stepping through a small one. But the outcome
is nearly the same for most blocks of a mesh, and for a block in most cycles. So the conversion is
memoized, with the block's `Signature` as the key.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.backend.device_array import DeviceArray, address_of
from insitu_tune.advection.mesh.axes import Axis, Span
from insitu_tune.advection.mesh.block import Block, ConvertedArray, Interior, interior
from insitu_tune.advection.mesh.cells.blocks import (
    AnyBlock,
    CellBlock,
    CurvilinearBlock,
    StraightBlock,
)
from insitu_tune.advection.mesh.cells.pieces import Piece, has_points
from insitu_tune.advection.mesh.storage import ADDRESS, ITEM_SIZE, STRIDES
from insitu_tune.core.errors import InputError
from insitu_tune.core.host_memory import all_readable, check_readable, is_readable

_Given = TypeVar("_Given")
_Made = TypeVar("_Made")
_MOST_BYTES = 1 << 16  # of an array in a signature; a larger block repays its full conversion
_IMMUTABLE = str, bytes, int, float, type(None), np.number, np.dtype
_ZERO = np.zeros(1)
# A component's row is that of `Storage`, but for its first point's address, and this last column.
_HOME, _ABSENT, _HOST, _GPU = ITEM_SIZE + 1, 0, 1, 2


class Signature(NamedTuple):
    """All that the conversion of a block depends on, apart from the velocity's values.

    Attributes:
        form: Whatever is not in the other two.
        places: For each of x, y and z, what bears only on the coordinates along that axis.
        sources: The array that has all of the velocity, or one for each component in turn.
    """

    form: Hashable
    places: Sequence[Hashable]
    sources: Sequence[Any]


def frozen(value: Any) -> Any:
    """Return the present contents of an array or a list, for a signature.

    Anything else is returned as it is. A signature that has a mutable part is never matched.
    """
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple(map(frozen, value))
    is_small = kind is np.ndarray and value.nbytes <= _MOST_BYTES
    if is_small and value.dtype.kind in "biuf" and is_readable(value):
        return value.dtype, value.shape, value.tobytes()
    return value


def block_signature(block: object) -> Signature | None:
    if not isinstance(block, Block) or isinstance(block, StraightBlock):
        return None
    velocity, origin, coords = block.velocity, block.origin, block.coords
    is_split = type(velocity) in (tuple, list)
    if type(origin) is np.ndarray and origin.size <= 3 and is_readable(origin):
        origin = origin.tolist()
    places, other = (frozen(origin), None) if coords is None else (frozen(coords), frozen(origin))
    count = len(places) if type(origin if coords is None else coords) in (tuple, list) else None
    form = is_split, coords is None, count, other, frozen(block.spacing), frozen(block.ghosts)
    places = (places,) * 3 if count is None else (*places, None, None, None)[:3]
    return Signature(
        (form, type(block.level).__name__, block.level),
        places,
        velocity if is_split else (velocity,),
    )


class _Template(NamedTuple):
    """The outcome for one form: its components' rows, with addresses relative to their sources."""

    rows: bytes
    level: int
    spans: tuple[dict[Hashable, Span], ...]  # for each axis, by place


class KnownBlocks:
    """The memo of conversions. It may outlast a `BlockTable`, and keeps no caller's array."""

    def __init__(self) -> None:
        self.templates: dict[Hashable, _Template] = {}
        self._learned = 0

    def learn(
        self, key: Hashable, places: Sequence[Hashable], rows: bytes, block: Interior
    ) -> None:
        if key not in self.templates or self.templates[key].rows != rows:  # as when an axis flips
            self.templates[key] = _Template(rows, block.level, ({}, {}, {}))
        for spans, place, span in zip(self.templates[key].spans, places, block.spans, strict=True):
            spans[place] = span
        self._learned += 1

    def trim(self, blocks: int) -> None:
        """Empty the memo if it holds far more than so many blocks need, as when a mesh moves."""
        if self._learned > 2 * blocks + 64:
            self.templates.clear()
            self._learned = 0


class GridForm(NamedTuple):
    """All about one rank's blocks that the layout of a rectilinear or a refined grid depends on."""

    spans: list[Span]
    levels: list[int]
    has_conversions: bool
    has_cell_blocks: bool


class BlockTable:
    """Collects a rank's blocks, and keeps their arrays alive.

    Attributes:
        spans: Along x, y and z for each block in turn.
        levels: Of each `Block`.
        conversions: The copies that their user must refresh.
        error: What is wrong with the first bad block, for the table's user to raise.
        swirls: The coordinates are cylindrical, so a field that is flat along φ flows along it.
    """

    def __init__(self, known: KnownBlocks | None = None) -> None:
        self._known = known or KnownBlocks()
        self.spans: list[Span] = []
        self.levels: list[int] = []
        self.conversions: list[ConvertedArray] = []
        self.error: InputError | None = None
        self._rows: list[bytes] = []
        self._addresses: list[int] = []
        self._arrays: list[tuple[Any, ...]] = []
        self._pieces: list[Piece | CurvilinearBlock] = []  # the latter for a `StraightBlock`
        self._straight, self.swirls = 0, False

    @classmethod
    def of(cls, blocks: "Iterable[AnyBlock] | BlockTable") -> "BlockTable":
        if isinstance(blocks, BlockTable):
            return blocks
        if isinstance(blocks, AnyBlock):
            blocks = [blocks]
        if isinstance(blocks, np.ndarray) or not isinstance(blocks, Iterable):
            raise InputError(f"blocks must be a list of Block, not {type(blocks).__name__}")
        table = cls()
        for block in blocks:
            signature = block_signature(block)
            if not table.add_known(signature):
                table.add(block, signature)
        return table

    def __len__(self) -> int:
        return len(self._rows) + len(self._pieces) - self._straight + (self.error is not None)

    @property
    def has_plain_blocks(self) -> bool:
        """Whether it has blocks that can only be part of a rectilinear grid."""
        return len(self._rows) > self._straight

    @property
    def has_cell_blocks(self) -> bool:
        return len(self._pieces) > self._straight

    @property
    def form(self) -> GridForm:
        return GridForm(self.spans, self.levels, bool(self.conversions), self.has_cell_blocks)

    def as_pieces(self) -> list[Piece]:
        """Return all but the plain blocks, as blocks that list their cells."""
        pieces = for_each_block(self._pieces, lambda b: b if isinstance(b, Piece) else Piece.of(b))
        self._pieces = [*pieces]
        return pieces

    def on_level(self, level: int) -> "BlockTable":
        """Return one level's blocks. The lowest level has all the conversions."""
        table, rows = BlockTable(), [n for n, own in enumerate(self.levels) if own == level]
        table.spans = [self.spans[3 * n + axis] for n in rows for axis in range(3)]
        table._addresses = [self._addresses[3 * n + axis] for n in rows for axis in range(3)]
        table._rows, table._arrays = [self._rows[n] for n in rows], [self._arrays[n] for n in rows]
        table.swirls = self.swirls
        table.conversions = self.conversions if level == min(self.levels, default=0) else []
        return table

    def add_known(self, signature: Signature | None) -> bool:
        """Add the block that has this signature, if its like has been converted before."""
        if signature is None or (key := _key(signature)) is None:
            return False
        _, (x, y, z), sources = signature
        try:
            rows, level, (along_x, along_y, along_z) = self._known.templates[key]
            self.spans += along_x[x], along_y[y], along_z[z]
        except (KeyError, TypeError, ValueError):  # the last two: it cannot be hashed
            return False
        self._rows.append(rows)
        self.levels.append(level)
        self._addresses += _addresses(sources)
        self._arrays.append(tuple(sources))
        return True

    def add(self, block: AnyBlock, signature: Signature | None = None) -> None:
        """Check and convert a block in full, and note the outcome under its signature."""
        if self.error:
            return
        try:
            if isinstance(block, CellBlock):
                self._pieces += [Piece.of(block)] if has_points(block) else []
                return
            found = interior(block)
        except InputError as error:
            self.error = type(error)(f"block {len(self)}: {error}")
            return
        if isinstance(block, StraightBlock):
            self._pieces.append(block.curvilinear)
            self._straight, signature = self._straight + 1, None
        parts, rows = found.components, np.zeros((3, _HOME + 1), np.int64)
        home = _GPU if isinstance(parts[0], DeviceArray) else _HOST
        rows[: len(parts)] = [(address_of(p), *p.strides, p.itemsize, home) for p in parts]
        addresses = [0, 0, 0]
        if signature and (key := _key(signature)) and _can_learn(signature, found):
            addresses = _addresses(signature.sources)
            rows[: len(parts), ADDRESS] -= addresses[: len(parts)]
            self._known.learn(key, signature.places, rows.tobytes(), found)
        self._rows.append(rows.tobytes())
        self._addresses += addresses
        self._arrays.append(tuple(parts))
        self.spans += found.spans
        self.levels.append(found.level)
        self.conversions += found.conversions

    def components(self, axes: Sequence[Axis]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the rows for `to_storage`, and which components are on a GPU.

        A 2-D field is stretched over the one cell of its flat axis, with no flow along it.
        """
        if not all_readable(chain.from_iterable(self._arrays)):  # `add_known` has not looked
            for number, arrays in enumerate(self._arrays):
                check_readable(arrays, f"block {number}: its velocity")
        rows = np.frombuffer(bytearray().join(self._rows), np.int64).reshape(-1, 3, _HOME + 1)
        rows[:, :, ADDRESS] += np.array(self._addresses, np.int64).reshape(-1, 3)
        along = [index for index, axis in enumerate(axes) if not axis.flat]
        pairs = np.flatnonzero(rows[:, 2, _HOME] == _ABSENT)
        if len(along) == 3 and len(pairs):
            raise InputError("a 3-D field needs three velocity components, but a block has two")
        if len(pairs) and 2 in along:  # two components are x and y, unless the field is along z
            rows[pairs[:, None], along] = rows[pairs, : len(along)]
        for index in {0, 1, 2}.difference(along):
            rows[:, :, STRIDES + index] = 0
            still = pairs if self.swirls and index == 1 else slice(None)
            rows[still, index] = address_of(_ZERO), 0, 0, 0, _ZERO.itemsize, _HOST
        return rows, rows[:, :, _HOME] == _GPU


def for_each_block(blocks: Iterable[_Given], convert: Callable[[_Given], _Made]) -> list[_Made]:
    """Convert each block. An error says which it was."""
    made: list[_Made] = []
    try:
        for block in blocks:
            made.append(convert(block))
    except InputError as error:
        raise type(error)(f"block {len(made)}: {error}") from None
    return made


def _key(signature: Signature) -> Hashable | None:
    """Return the form with the sources' layout, or None unless they are plain, aligned arrays."""
    key = [signature.form]
    for source in signature.sources:
        if type(source) is not np.ndarray or not source.flags.aligned:
            return None
        key += source.shape, source.strides, source.dtype
    return tuple(key)


def _addresses(sources: Sequence[NDArray[Any]]) -> list[int]:
    return ([source.ctypes.data for source in sources] * 3)[:3]


def _can_learn(signature: Signature, block: Interior) -> bool:
    """Whether the block is read in place, and its signature can never change."""
    sources = [*signature.sources] * 3
    return (
        not block.conversions
        and len(signature.sources) in (1, len(block.components))
        and all(map(np.may_share_memory, block.components, sources))
        and _is_immutable((signature.form, *signature.places))
    )


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return isinstance(value, _IMMUTABLE)
