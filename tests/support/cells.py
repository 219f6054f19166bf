"""Meshes that list their cells, and VTK's own interpolation on them."""

import itertools
from typing import NamedTuple

import numpy as np

from insitu_tune.advection import UnstructuredBlock

SOLIDS = "hexahedron", "tetra", "wedge", "pyramid", "polyhedron", "mixed"
FLATS = "quad", "triangle", "polygon"
VTK_TYPES = {"triangle": 5, "polygon": 7, "quad": 9, "tetra": 10, "hexahedron": 12, "wedge": 13}
VTK_TYPES |= {"pyramid": 14, "polyhedron": 42}
_FACES = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
_TETRA = [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]]


def lattice(shape, jitter=0.0, seed=0):
    """Points `[i, j, k, axis]` in the unit cube or square. Those on its sides stay on them."""
    points = np.stack(np.meshgrid(*(np.linspace(0, 1, n + 1) for n in shape), indexing="ij"), -1)
    shifts = np.random.default_rng(seed).uniform(-jitter, jitter, points.shape) / shape
    return points + shifts * (points > 0) * (points < 1)


class Mesh(NamedTuple):
    """`cells` lists a name and its nodes for each cell; a polyhedron's nodes are its faces."""

    points: np.ndarray
    cells: list

    @classmethod
    def of(cls, kind, grid):
        numbers = np.arange(grid[..., 0].size).reshape(grid.shape[:-1])
        points, cells = list(grid.reshape(numbers.size, -1)), []
        square = [(0, 0), (1, 0), (1, 1), (0, 1)]
        corners = square if numbers.ndim == 2 else [(*c, k) for k in (0, 1) for c in square]
        for first in itertools.product(*(range(n - 1) for n in numbers.shape)):
            own = np.array([numbers[tuple(np.add(first, corner))] for corner in corners])
            name = (
                ("hexahedron", "pyramid", "polyhedron")[sum(first) % 3] if kind == "mixed" else kind
            )
            if name == "pyramid":
                points.append(np.mean([points[n] for n in own], axis=0))
                parts = [[*own[face[::-1]], len(points) - 1] for face in _FACES]
            elif name == "polyhedron":
                parts = [own[_FACES].tolist()]
            else:
                rows = {"tetra": _TETRA, "wedge": [[0, 2, 1, 4, 6, 5], [0, 3, 2, 4, 7, 6]]}
                rows["triangle"] = [[0, 1, 2], [0, 2, 3]]
                parts = own[rows.get(name, [[*range(len(own))]])].tolist()
            cells += [(name, part) for part in parts]
        return cls(np.array(points), cells)

    @property
    def centres(self):
        return np.array([self.points[_flat(nodes)].mean(axis=0) for _, nodes in self.cells])

    def block(self, values, rows=None, ghosts=(), on="points"):
        """The cells in `rows`, and `ghosts` with NaN for their own values, on their own points."""
        rows = [*(range(len(self.cells)) if rows is None else rows)]
        order = sorted([*rows, *ghosts], key=lambda row: self.cells[row][0])
        used = np.unique([n for row in order for n in _flat(self.cells[row][1])])
        cells = {}
        for name, nodes in (self.cells[row] for row in order):
            cells.setdefault(name, []).append([np.searchsorted(used, part) for part in nodes])
        is_ghost = np.isin(order, ghosts)
        real = np.isin(used, [n for row in rows for n in _flat(self.cells[row][1])])
        chosen, is_real = (used, real) if on == "points" else (order, ~is_ghost)
        velocity = np.where(is_real[:, None], values[chosen], np.nan)
        flags = is_ghost if len(ghosts) else None
        return UnstructuredBlock(velocity, self.points[used], cells, on=on, ghost_cells=flags)

    def cut(self, values, pieces, ghosts="none", on="points", seed=0):
        """Pieces round random centres, so that their boxes overlap. Ghosts may be "unmarked"."""
        centres, random = self.centres, np.random.default_rng(seed)
        hubs = centres[random.choice(len(centres), pieces, replace=False)]
        distances = np.linalg.norm(centres[:, None] - hubs, axis=2)
        blocks = []
        for piece in range(pieces):
            own = distances.argmin(axis=1) == piece
            near = ~own & (distances[:, piece] < distances.min(axis=1) + 0.3) & (ghosts != "none")
            rows, marked = (own | near, near & False) if ghosts == "unmarked" else (own, near)
            blocks.append(self.block(values, np.flatnonzero(rows), np.flatnonzero(marked), on))
        return blocks

    def sampler(self, values):
        """Return a function from a point to the value there, by VTK's own cells and weights."""
        from vtkmodules.util.numpy_support import numpy_to_vtk
        from vtkmodules.vtkCommonCore import reference, vtkIdList, vtkPoints
        from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

        grid, points = vtkUnstructuredGrid(), vtkPoints()
        padded = np.pad(self.points, ((0, 0), (0, 3 - self.points.shape[1])))
        points.SetData(numpy_to_vtk(padded, deep=True))
        grid.SetPoints(points)
        for name, nodes in self.cells:
            if name == "polyhedron":
                nodes = [len(nodes), *(n for face in nodes for n in (len(face), *face))]
            ids = vtkIdList()
            for n in nodes:
                ids.InsertNextId(n)
            grid.InsertNextCell(VTK_TYPES[name], ids)
        centres = self.centres

        def sample(point):
            for row in np.linalg.norm(centres - point[: centres.shape[1]], axis=1).argsort()[:40]:
                cell = grid.GetCell(row)
                if cell.IsA("vtkPolygon"):
                    cell.SetUseMVCInterpolation(True)
                weights, place = [0.0] * cell.GetNumberOfPoints(), [0.0] * 3
                found = cell.EvaluatePosition(
                    point, [0.0] * 3, reference(0), place, reference(0.0), weights
                )
                if found == 1:
                    return np.array(weights) @ values[[*map(cell.GetPointId, range(len(weights)))]]
            raise AssertionError(f"VTK finds no cell at {point}")

        return sample


def _flat(nodes):
    return np.unique(np.hstack(nodes))


def rk4(velocity, points, steps, step_size):
    """The textbook method, for a function of an array of points."""
    for _ in range(steps):
        a = velocity(points)
        b = velocity(points + step_size / 2 * a)
        c = velocity(points + step_size / 2 * b)
        points = points + step_size / 6 * (a + 2 * b + 2 * c + velocity(points + step_size * c))
    return points


def spin(points):
    """A linear flow that turns about the middle of the cube, or of the square."""
    axis = np.array([0.3, -0.4, 1.0] if points.shape[-1] == 3 else [0, 0, 1.0])
    arms = np.concatenate([points - 0.5, np.zeros((*points.shape[:-1], 3 - points.shape[-1]))], -1)
    return np.cross(axis, arms)[..., : points.shape[-1]]


def swirl(points):
    """Far from linear, and it carries some particles out."""
    return spin(points) + 0.2 * np.sin(5 * np.roll(points, 1, -1)) * np.cos(3 * points)
