"""One domain of a host's mesh, and the `Block` that it becomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Block
from insitu_tune.core.errors import InputError
from insitu_tune.meshes.geometry import centres

_Window = tuple[slice, ...]

VTK_GHOSTS = "vtkGhostType"
GHOST_FIELDS = ("ascent_ghosts", VTK_GHOSTS, "avtGhostZones")
_VTK_DUPLICATE, _VTK_UNUSABLE_CELL, _VTK_UNUSABLE_POINT = 1, 8 | 32, 2  # refined, hidden; hidden


class Marks(NamedTuple):
    """A ghost field, indexed `[i, j, k]`. Unless it is VTK's, 1 is a copy and more is garbage."""

    name: str
    values: NDArray[Any]
    on_cells: bool

    def masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return what is not this domain's own, and what holds no usable value."""
        if self.name != VTK_GHOSTS:
            return self.values != 0, self.values > 1
        bits = self.values.astype(np.uint8, copy=False)
        unusable = _VTK_UNUSABLE_CELL if self.on_cells else _VTK_UNUSABLE_POINT
        return bits & (_VTK_DUPLICATE | unusable) != 0, bits & unusable != 0


class Patch(NamedTuple):
    """A structured grid with its velocities.

    Attributes:
        lines: The points along i, j and k.
        components: Indexed `[i, j, k]`.
        spacing: Along i, j and k, if the grid is uniform.
        frame: Which of x, y and z each of i, j and k runs along.
    """

    lines: Sequence[NDArray[np.float64]]
    components: Sequence[NDArray[Any]]
    on_cells: bool
    marks: Sequence[Marks] = ()
    spacing: Sequence[float] | None = None
    frame: Sequence[int] = (0, 1, 2)

    def block(self) -> Block | None:
        """Return None if it is all ghosts. Cell values are taken at the cells' centres."""
        if (window := self._window()) is None:
            return None
        order = np.argsort(self.frame)
        lines = [centres(line) if self.on_cells else line for line in self.lines]
        coords = [lines[n][window[n]] for n in order]
        velocity = tuple(_readable([part[window].transpose(order) for part in self.components]))
        if self.spacing is None:
            return Block(velocity, coords=coords)
        return Block(velocity, [line[0] for line in coords], [self.spacing[n] for n in order])

    def _window(self) -> _Window | None:
        """The values that are left when the layers of ghosts are taken off."""
        window = tuple(slice(0, size) for size in self.components[0].shape)
        if not self.marks:
            return window
        # Cells say exactly what a domain owns. Of shared points, one owner is picked at will.
        marks = max(self.marks, key=lambda each: each.on_cells)
        ghost, unusable = marks.masks()
        if self.on_cells and not marks.on_cells:
            ghost = unusable
        if ghost.all():
            return None
        others = ((1, 2), (0, 2), (0, 1))
        own = [np.flatnonzero(~ghost.all(axis=axes)) for axes in others]
        box = tuple(slice(int(found[0]), int(found[-1]) + 1) for found in own)
        window = self._moved(box, marks.on_cells, self.on_cells)
        for each in self.marks:
            read = box if each is marks else self._moved(window, self.on_cells, each.on_cells)
            if each.masks()[1][read].any():
                raise InputError(
                    f"{each.name} blanks values inside the domain, as a refined (AMR) or masked "
                    "mesh does; only whole outer layers can be ghosts"
                )
        return window

    def _moved(self, box: _Window, from_cells: bool, to_cells: bool) -> _Window:
        """The same part of the grid: a row of cells has one more point."""
        return tuple(
            slice(part.start, part.stop + (from_cells - to_cells) * (len(line) > 1))
            for part, line in zip(box, self.lines, strict=True)
        )


def value_shape(lines: Sequence[NDArray[np.float64]], on_cells: bool) -> tuple[int, ...]:
    return tuple(max(len(line) - on_cells, 1) for line in lines)


def as_grid(values: NDArray[Any], shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """View values that have i fastest as `[i, j, k]`."""
    if values.ndim > 1:
        raise InputError(f"{name} must be flat, with i fastest; an indexed array goes in a Block")
    if values.size != np.prod(shape):
        raise InputError(f"{name} has {values.size} values, but its grid has {np.prod(shape)}")
    return values.reshape(shape[::-1]).T


def _readable(components: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """The engine reads floats of one type in place. Anything else is copied."""
    types = {part.dtype for part in components}
    if odd := [kind for kind in types if kind.kind not in "fiu"]:
        raise InputError(f"the velocity must be real numbers, not {odd[0]}")
    if types in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        return [np.require(part, requirements="A") for part in components]
    return [part.astype(np.float64) for part in components]
