"""Read this rank's share of a mesh file, and convert it to blocks as the hook would."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import groupby
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from insitu_tune.advection import Block
from insitu_tune.advection.mesh.block import interior
from insitu_tune.advection.mesh.cells import pieces as cell_pieces
from insitu_tune.advection.mesh.cells.blocks import CellBlock
from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError
from insitu_tune.files.field import Interface, MeshField, Piece
from insitu_tune.files.guards.child import in_child
from insitu_tune.files.messages import naming
from insitu_tune.files.pieces.cutting import cut_out
from insitu_tune.files.pieces.interfaces import interfaces_of, join_interfaces
from insitu_tune.files.pieces.sharing import Subpiece, own_parts
from insitu_tune.meshes.convert import read_mesh, to_scalar_blocks
from insitu_tune.meshes.ghosts import VTK_GHOSTS, duplicates, hidden_cells
from insitu_tune.meshes.reading import Demands
from insitu_tune.meshes.velocity_arrays import MissingArrayError, choose_arrays
from insitu_tune.meshes.vtk_grid import as_numpy, numeric_arrays
from insitu_tune.meshes.vtk_mesh import vtk_dimensions, vtk_leaves

_MOST_PARTS = 100_000
_SECONDS_PER_PART = 0.02  # that the reader may take, beyond what the file's size allows it
_NO_VELOCITY = re.compile(r"(?i).*(mom|displ|normal|vort|grad|force|stress|coord).*")


class OwnMesh(NamedTuple):
    """This rank's blocks. The checksum and the caveats are those of the whole mesh.

    Attributes:
        labels: For each block, the `label` of its piece.
        scalars: The blocks of each scalar, for `Domain.add_scalar`.
    """

    blocks: list[Any]
    checksum: str
    caveats: list[str]
    labels: list[str]
    scalars: dict[str, list[Any]]

    def name_bad_piece(self) -> None:
        """Raise the engine's error for a block that is bad in itself, under its piece's name."""
        for block, label in zip(self.blocks, self.labels, strict=True):
            try:
                if not isinstance(block, CellBlock):
                    interior(block)
                elif cell_pieces.has_points(block):
                    piece = cell_pieces.Piece.of(block)
                    piece.cells(piece.groups())
            except InputError as error:
                raise InputError(f"{label}{error}") from error


@dataclass
class _Contents:
    """What a rank has found in its data sets of one number of dimensions.

    Attributes:
        arrays: The names of their velocities.
        lack: The error for a data set with no velocity, or "".
        error: The error for a data set that cannot be used, or "".
        has_cells, has_grids: Whether any became a block of cells, and any a plain `Block`.
        scalars: The wanted scalars that were found.
    """

    arrays: set[str] = field(default_factory=set)
    lack: str = ""
    error: str = ""
    checksum: int = 0
    has_cells: bool = False
    has_grids: bool = False
    scalars: set[str] = field(default_factory=set)


class _OwnPieces:
    """A rank's blocks and contents, by the dimensions of their cells.

    Only the data sets with the most dimensions count, and no rank knows alone how many those are.
    """

    def __init__(self, scalars: Sequence[str]) -> None:
        self._wanted = scalars
        self.scalars: list[dict[str, list[Any]]] = [{n: [] for n in scalars} for _ in range(4)]
        self.blocks: list[list[Any]] = [[], [], [], []]
        self.contents = [_Contents() for _ in self.blocks]
        self.labels: list[list[str]] = [[], [], [], []]
        self.interfaces: list[Interface] = []

    def read(
        self,
        mesh: MeshField,
        parts: Sequence[Subpiece],
        along: Sequence[int] | None,
        as_cells: bool,
    ) -> Self:
        own = {piece: list(each) for piece, each in groupby(parts, lambda part: part.piece)}
        for (number, its_parts), piece in zip(own.items(), mesh.read(list(own)), strict=True):
            if len(mesh.sizes) > 1 and not piece.label:
                piece = piece._replace(label=f"its piece {number}, counting from 0: ")
            is_first, leaves = its_parts[0].number == 0, list(_leaves(piece))
            if piece.interface:  # of the ranks that share a piece, one counts its cells
                self.interfaces.append(
                    piece.interface._replace(sums=piece.interface.sums * is_first)
                )
            most = max((vtk_dimensions(leaf.data) for leaf in leaves), default=0)
            found, usable = self.contents[most], []
            for leaf in (leaf for leaf in leaves if most and vtk_dimensions(leaf.data) == most):
                if names := _velocity(leaf, mesh, most, found):
                    usable.append((leaf, names))
                    found.checksum ^= is_first * _checksum(leaf.data, names, number + len(usable))
            try:
                for name, block in _blocks(usable, its_parts, along, as_cells, self._wanted):
                    if name is None:
                        self.blocks[most].append(block)
                        self.labels[most].append(piece.label)
                    else:
                        self.scalars[most][name].append(block)
                        found.scalars.add(name)
            except InputError as error:
                found.error = found.error or f"{piece.label}{error}"
        for blocks, found in zip(self.blocks, self.contents, strict=True):
            found.has_cells = any(isinstance(block, CellBlock) for block in blocks)
            found.has_grids = any(type(block) is Block for block in blocks)
        return self


def read_own(
    mesh: MeshField,
    source: str,
    blocks: Sequence[int] | None,
    comm: Intracomm,
    scalars: Sequence[str] = (),
    as_cells: bool = False,
) -> OwnMesh:
    """Read this rank's parts, each data set cut into `blocks` along the axes. Collective."""
    with together(comm), naming(source):
        along = _checked_cut(blocks, len(mesh.sizes))
        parts = own_parts(mesh.sizes, comm.rank, comm.size, along and math.prod(along))
        read = partial(_OwnPieces(scalars).read, mesh, parts, along, as_cells)
        own = (
            in_child(read, _SECONDS_PER_PART * len(parts) * (1 + len(scalars)))
            if parts
            else _OwnPieces(scalars)
        )
    by_dimensions = list(zip(*comm.allgather(own.contents), strict=True))
    present = [n for n, each in enumerate(by_dimensions) if any(f.arrays or f.lack for f in each)]
    with naming(source):
        if (most := max(present, default=0)) < 2:
            raise InputError("it holds no cells with an area or a volume")
        caveats = _checked_contents(mesh, by_dimensions[most])
    counted = by_dimensions[most]
    if any(found.has_cells for found in counted) and any(found.has_grids for found in counted):
        return read_own(mesh, source, blocks, comm, scalars, as_cells=True)  # the two do not mix
    held = {
        n: each for n, each in own.scalars[most].items() if any(n in f.scalars for f in counted)
    }
    for name, joined in [(None, own.blocks[most]), *held.items()] if mesh.has_interfaces else ():
        join_interfaces(comm, list(interfaces_of(own.interfaces, name)), joined)
    checksum = reduce(operator.xor, (found.checksum for found in counted))
    return OwnMesh(own.blocks[most], f"{checksum:08x}", caveats, own.labels[most], held)


def _checked_cut(blocks: Sequence[int] | None, pieces: int) -> Any:
    if blocks is None:
        return None
    counts = [as_count(count, "a count of blocks") for count in [*blocks, 1][:3]]
    if len(counts) != 3 or not 0 < pieces * math.prod(counts) <= _MOST_PARTS:
        raise InputError(f"its pieces cannot be cut into {'x'.join(map(str, counts))} blocks each")
    return counts


def _checked_contents(mesh: MeshField, contents: Sequence[_Contents]) -> list[str]:
    """Raise what any rank has found wrong, or else return the caveats."""
    arrays = sorted(set().union(*(found.arrays for found in contents)))
    lack = next((found.lack for found in contents if found.lack), "")
    if error := next((found.error for found in contents if found.error), ""):
        raise InputError(error)
    if lack and not (arrays and mesh.has_regions):
        raise InputError(lack)
    if len(arrays) > 1:
        raise InputError(f"its parts have different vectors; choose with --array: {arrays}")
    caveats = []
    if lack:
        caveats.append(f"a part of it lacks {arrays[0]}; it is left out, so particles end there")
    if mesh.array is None and _NO_VELOCITY.fullmatch(arrays[0]):
        caveats.append(f"its only vector, {arrays[0]}, is taken as the velocity")
    return caveats


def _leaves(piece: Piece) -> Iterator[Piece]:
    """Yield the data sets that have cells, each with its level if it is a patch of a hierarchy."""
    for data, level, is_leaf in () if piece.data is None else vtk_leaves(piece.data):
        if data.IsA("vtkHyperTreeGrid"):
            raise InputError("it holds a hyper tree grid; save it as an unstructured grid")
        if data.IsA("vtkDataSet") and data.GetNumberOfCells():
            level = piece.level if level is None else level
            yield piece._replace(data=data, level=level, is_leaf=is_leaf or piece.is_leaf)


def _arrays(data: Any) -> dict[str, Any]:
    return numeric_arrays(data.GetCellData()) | numeric_arrays(data.GetPointData())


def _velocity(leaf: Piece, mesh: MeshField, dimensions: int, found: _Contents) -> list[str]:
    """Return the names of the velocity's arrays, or none, and note the outcome in `found`."""
    widths = {name: array.GetNumberOfComponents() for name, array in _arrays(leaf.data).items()}
    usual = (each for each in mesh.usual_arrays if widths.keys() >= set(each.split(",")))
    wanted = mesh.array or next(usual, None)
    try:
        names = choose_arrays(widths, wanted, max(dimensions, 2))
    except MissingArrayError as error:
        found.lack = found.lack or f"{leaf.label}{error}"
        return []
    except InputError as error:
        found.error = found.lack = f"{leaf.label}{error}"
        return []
    found.arrays.add(",".join(names))
    return names


def _checksum(data: Any, names: Sequence[str], place: int) -> int:
    total, arrays = crc32(repr(data.GetBounds()).encode(), place), _arrays(data)
    for name in names:
        total = crc32(as_numpy(arrays[name]).data, total)
    return total


def _blocks(
    leaves: Sequence[tuple[Piece, list[str]]],
    parts: Sequence[Subpiece],
    along: Sequence[int] | None,
    as_cells: bool,
    scalars: Sequence[str],
) -> Iterator[tuple[str | None, Any]]:
    """Yield the blocks of some parts of a piece, each after its scalar's name or None.

    The data sets of a piece are shared out as pieces are.
    """
    sizes = [leaf.data.GetNumberOfCells() for leaf, _ in leaves]
    if along:
        shares = [part._replace(piece=number) for number in range(len(leaves)) for part in parts]
    else:
        shares = sorted(each for part in parts for each in own_parts(sizes, part.number, part.of))
    for number, of_leaf in groupby(shares, lambda share: share.piece):
        leaf, names = leaves[number]
        if leaf.level is not None:
            _unmask_refined(leaf.data, names)
        for data in cut_out(leaf.data, list(of_leaf), along):
            array, demands = ",".join(names), Demands(as_cells or leaf.is_leaf)
            for block in read_mesh(data, array, None, demands.as_cells)[0]:
                yield None, _on_level(block, leaf.level)
            for name in scalars:
                if name != SPEED or name in _arrays(data):
                    for block in to_scalar_blocks(data, name, array, None, demands):
                        yield name, _on_level(block, leaf.level)


def _on_level(block: Any, level: int | None) -> Any:
    return replace(block, level=level) if level and type(block) is Block else block


def _unmask_refined(patch: Any, names: Sequence[str]) -> None:
    """Clear a patch's flags of refined cells, so that they are read. Blanked cells become NaN."""
    cells = patch.GetCellData()
    if (array := cells.GetArray(VTK_GHOSTS)) is None:
        return
    flags = as_numpy(array)
    if (solid := hidden_cells(flags)).any():
        on_cells = [name for name in names if not patch.GetPointData().HasArray(name)]
        values = [as_numpy(cells.GetArray(name)) for name in on_cells]
        if not values or any(each.dtype.kind != "f" for each in values):
            raise InputError(
                "it is a patch of a refined mesh (AMR) with blanked cells, which are taken only "
                "with floating-point values on the cells; save it as an unstructured grid"
            )
        for each in values:
            each[solid] = np.nan
    flags[:] = duplicates(flags)
