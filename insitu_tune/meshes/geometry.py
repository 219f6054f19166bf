"""The geometry of a structured grid: its points and cells, and whether it is rectilinear."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.boxes import Box
from insitu_tune.core.errors import InputError

GRIDS = (
    "advection takes uniform and rectilinear grids, and VTK's or Blueprint's curvilinear, "
    "unstructured and AMR meshes, in x, y and z"
)
STRAIGHTNESS = 1e-3  # of a cell: how far a point of a rectilinear grid may be off its lines

Lines = list[NDArray[np.float64]]  # the coordinates of the points along each of three axes
Frame = Sequence[int]  # which of x, y and z each of the indices i, j and k runs along


class CurvedGridError(InputError):
    """A structured grid is not rectilinear."""


def value_shape(shape: Sequence[int], on_cells: bool) -> tuple[int, ...]:
    """Return how many values a grid of `shape` points has along each axis."""
    return tuple(max(points - on_cells, 1) for points in shape)


def same_region(box: Box, shape: Sequence[int], from_cells: bool, to_cells: bool) -> Box:
    """Convert between a box of cells and the box of their points, in a grid of `shape` points."""
    return box.extended((from_cells - to_cells) * (points > 1) for points in shape)


def centres(line: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the middles of the cells along a line of points. A flat axis keeps its one point."""
    return (line[1:] + line[:-1]) / 2 if len(line) > 1 else line


def narrowest_cell(line: NDArray[np.float64]) -> float:
    return float(np.abs(np.diff(line)).min(initial=np.inf))


def lie_on(
    points: NDArray[Any], line: NDArray[np.float64], cell: float, maybe_single: bool = False
) -> bool:
    """Whether coordinates equal those of `line`, to rounding and a small share of the width `cell`.

    Args:
        maybe_single: The points may once have been float32, whatever their type is.
    """
    rounding = 4 * np.finfo(np.float32 if maybe_single else points.dtype).eps * np.abs(line).max()
    if maybe_single and points.dtype != np.float32:  # a mere possibility excuses no real bend
        rounding = min(rounding, 0.02 * cell)
    return bool((np.abs(points - line) <= STRAIGHTNESS * cell + rounding).all())


def straight_lines(points: Sequence[NDArray[Any]]) -> tuple[Lines, Frame]:
    """Reduce x, y and z, each indexed `[i, j, k]`, to a rectilinear grid, or refuse them."""
    along = np.s_[:, 0, 0], np.s_[0, :, 0], np.s_[0, 0, :]
    edges = [np.stack([part[edge] for part in points], -1, dtype=np.float64) for edge in along]
    frame = frame_of(np.array([edge[-1] - edge[0] for edge in edges]))
    lines = [edge[:, axis] for edge, axis in zip(edges, frame, strict=True)]
    cell = min(map(narrowest_cell, lines))
    for line, axis in zip(np.ix_(*lines), frame, strict=True):
        if not lie_on(points[axis], line, cell, maybe_single=True):
            raise CurvedGridError("its structured grid is curvilinear")
    return lines, frame


def frame_of(directions: NDArray[Any]) -> Frame:
    """Return the axis that each direction is nearest. One of no length takes what is left."""
    nearest = [int(np.abs(d).argmax()) if d.any() else None for d in directions]
    spare = iter(axis for axis in range(3) if axis not in nearest)
    frame = [next(spare) if axis is None else axis for axis in nearest]
    if sorted(frame) != [0, 1, 2]:
        raise CurvedGridError("its grid is curvilinear")
    return frame
