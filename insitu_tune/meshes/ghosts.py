"""Ghost fields: which points or cells are copies of another domain's, and which are blanked.

A host's domain loses its outer layers of ghosts (`owned_box`). In a file, a piece's duplicates give
way to their owner's values (`duplicates`), and blanked values become NaN (`blanked`).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import same_region, value_shape

VTK_GHOSTS = "vtkGhostType"
OLD_VTK_GHOSTS = "vtkGhostLevels"  # in files before version 2; VTK converts it as it reads
GHOST_FIELDS = ("ascent_ghosts", VTK_GHOSTS, "avtGhostZones")
_DUPLICATE, _HIDDEN_POINT, _REFINED_CELL, _HIDDEN_CELL = 1, 2, 8, 32  # the bits of VTK's array

_Mask = NDArray[np.bool_]


class GhostField(NamedTuple):
    """Flags indexed `[i, j, k]`. Unless they are VTK's, 1 marks a copy and more marks garbage."""

    name: str
    flags: NDArray[Any]
    on_cells: bool

    def foreign(self) -> Any:
        """Return where the values are not this domain's own."""
        if self.name != VTK_GHOSTS:
            return self.flags != 0
        return duplicates(self.flags) | self.unusable()

    def unusable(self) -> _Mask:
        if self.name != VTK_GHOSTS:
            return self.flags > 1
        return _has(self.flags, _REFINED_CELL | _HIDDEN_CELL if self.on_cells else _HIDDEN_POINT)

    def refined(self) -> _Mask | None:
        """Return the cells that VTK says a finer level covers, if these are its cell flags."""
        is_vtks = self.name == VTK_GHOSTS and self.on_cells
        return _has(self.flags, _REFINED_CELL) if is_vtks else None

    def keeping(self, covered: _Mask) -> "GhostField":
        """Return the field without the marks that cells have only for being `covered`.

        Ascent gives those the mark of a ghost. Where a finer level covers a part of a ghost layer,
        the ghosts are taken to be equally deep on all sides, as in AMReX.
        """
        if not self.on_cells:
            return self
        if (refined := self.refined()) is not None and refined.any():
            return self._replace(flags=np.where(refined, duplicates(self.flags), self.flags))
        marked = self.foreign()
        ghosts = marked & ~covered
        if not ghosts.all() and ghosts[box_without(ghosts).window].any():
            rim = _even_rim(ghosts)
            if marked[rim].all() and not rim.all():
                covered = covered & ~rim
        return self._replace(flags=np.where(covered, 0, self.flags))


def _even_rim(cells: _Mask) -> _Mask:
    """Return the thinnest rim that holds these cells, and is equally deep on all sides."""
    depths = np.full(cells.shape, max(cells.shape))
    indices = np.ix_(*map(range, cells.shape))
    for index, count in zip(indices, cells.shape, strict=True):
        if count > 1:
            depths = np.minimum(depths, np.minimum(index, count - 1 - index))
    rim: _Mask = depths <= depths[cells].max()
    return rim


class BlankedError(InputError):
    """A grid has holes, which a `Block` cannot have."""


def owned_box(fields: Sequence[GhostField], shape: Sequence[int], on_cells: bool) -> Box | None:
    """Return the values that are left of a grid of `shape` points without its ghosts, if any."""
    if not fields:
        return Box((0, 0, 0), value_shape(shape, on_cells))
    # Cells say exactly what a domain owns. Of shared points, one owner is picked at will.
    best = max(fields, key=lambda each: each.on_cells)
    ghost = best.unusable() if on_cells and not best.on_cells else best.foreign()
    if ghost.all():
        return None
    box = box_without(ghost)
    values = same_region(box, shape, best.on_cells, on_cells)
    for each in fields:
        read = box if each is best else same_region(values, shape, on_cells, each.on_cells)
        if each.unusable()[read.window].any():
            raise BlankedError(
                f"{each.name} blanks values inside the domain, but only whole outer layers can "
                "be ghosts"
            )
    return values


def box_without(ghost: _Mask) -> Box:
    """Return the box that is left without the outer layers that are all ghosts."""
    own = [np.flatnonzero(~ghost.all(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return Box.from_extent([int(layers[end]) for layers in own for end in (0, -1)])


def cells_left_out(fields: Sequence[GhostField], shape: Sequence[int]) -> _Mask:
    """Return which cells of a grid of `shape` points are copies, or have an unusable value."""
    left_out = np.zeros(value_shape(shape, on_cells=True), bool)
    for each in fields:
        left_out |= each.foreign() if each.on_cells else _paired(each.unusable(), np.logical_or)
    return left_out


def duplicates(flags: NDArray[Any]) -> _Mask:
    """Return where VTK's ghost array says that another piece owns the value."""
    return _has(flags, _DUPLICATE)


def hidden_cells(flags: NDArray[Any]) -> _Mask:
    """Return the cells that VTK's ghost array blanks, and not because a finer level covers them."""
    return _has(flags, _HIDDEN_CELL) & ~_has(flags, _REFINED_CELL)


def blanked(
    box: Box,
    shape: Sequence[int],
    on_cells: bool,
    read_flags: Callable[[Box], NDArray[Any]],
    flags_on_cells: bool,
) -> _Mask:
    """Return which values in `box` VTK's ghost array blanks, in a grid of `shape` points.

    A cell is blanked if any of its points is hidden, and a point if all of its cells are. That
    would leave a wall of one cell open, so a hidden cell with no such point blanks all its points.
    """
    bit = _HIDDEN_CELL if flags_on_cells else _HIDDEN_POINT
    if flags_on_cells == on_cells:
        return _has(read_flags(box), bit)
    long = [int(points > 1) for points in shape]
    below, more = (2, 3) if flags_on_cells else (0, 1)
    around = box.shifted([-below * n for n in long]).extended(more * n for n in long)
    present = around.common(Box((0, 0, 0), value_shape(shape, flags_on_cells)))
    hidden = np.ones(around.shape, bool)
    hidden[present.within(around)] = _has(read_flags(present), bit)
    if not flags_on_cells:
        return _paired(hidden, np.logical_or)
    inner = tuple(slice(n, -n or None) for n in long)
    enclosed = _paired(hidden, np.logical_and)
    thin = hidden[inner] & ~_paired(enclosed, np.logical_or)
    return enclosed[inner] | _paired(thin, np.logical_or)


def _paired(marks: _Mask, combine: np.ufunc) -> _Mask:
    """Combine neighbours along each axis that is not flat, as from points to their cells."""
    for axis in np.flatnonzero(np.greater(marks.shape, 1)):
        layers = marks.swapaxes(0, axis)
        marks = combine(layers[1:], layers[:-1]).swapaxes(0, axis)
    return marks


def _has(flags: NDArray[Any], bits: int) -> _Mask:
    return flags.astype(np.uint8, copy=False) & bits > 0
