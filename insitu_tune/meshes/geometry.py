"""Recognise a rectilinear grid in points that are listed one by one."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError

GRIDS = "only uniform and rectilinear grids can be advected through"
_STRAIGHTNESS = 1e-3  # of a cell: how far a structured grid's point may be off its lines


def vtk_mesh_name(kind: str) -> str:
    """Say in the field's words what a VTK type, such as "PUnstructuredGrid", holds."""
    words = {
        "unstructured|polydata": "an unstructured mesh",
        "amr|hierarchical|hypertree": "a refined mesh (AMR)",
        "structured": "a structured grid in pieces",
        "multi|partitioned": "several data sets",
    }
    found = (text for part, text in words.items() if re.search(part, kind, re.IGNORECASE))
    return f"{next(found, 'another kind of data')} ({kind or 'of no stated type'})"


def centres(line: NDArray[np.float64]) -> NDArray[np.float64]:
    """The middles of the cells along a line of points. A flat axis keeps its one point."""
    return (line[1:] + line[:-1]) / 2 if len(line) > 1 else line


def straight_lines(points: NDArray[Any]) -> tuple[list[NDArray[np.float64]], list[int]]:
    """Return the points along i, j and k, and which of x, y and z each of those runs along."""
    edges = points[:, 0, 0], points[0, :, 0], points[0, 0, :]
    frame = frame_of(np.array([edge[-1] - edge[0] for edge in edges]))
    coords = [edge[:, axis].astype(np.float64) for edge, axis in zip(edges, frame, strict=True)]
    narrowest = min(np.abs(np.diff(line)).min(initial=np.inf) for line in coords)
    for line, axis in zip(np.ix_(*coords), frame, strict=True):
        rounding = 4 * np.finfo(np.float32).eps * np.abs(line).max()
        if points.dtype != np.float32:  # they may once have been, but that excuses no real bend
            rounding = min(rounding, 0.02 * narrowest)
        if not np.abs(points[..., axis] - line).max() <= _STRAIGHTNESS * narrowest + rounding:
            raise InputError(f"its structured grid is curvilinear; {GRIDS}")
    return coords, frame


def frame_of(directions: NDArray[Any]) -> list[int]:
    """Return the axis that each direction is nearest. One of no length takes what is left."""
    nearest = [int(np.abs(d).argmax()) if d.any() else None for d in directions]
    spare = iter(axis for axis in range(3) if axis not in nearest)
    frame = [next(spare) if axis is None else axis for axis in nearest]
    if sorted(frame) != [0, 1, 2]:
        raise InputError(f"its grid is curvilinear; {GRIDS}")
    return frame
