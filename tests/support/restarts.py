"""A flow that changes, on every kind of mesh and in any number of pieces."""

import itertools

import numpy as np

from insitu_tune.advection import Block, CurvilinearBlock, Ftle, UnstructuredBlock
from tests.support.cells import Mesh, lattice, swirl
from tests.support.flows import Grid
from tests.support.refined import LEVELS, refined

KINDS = "uniform", "stretched", "periodic", "refined", "curvilinear", "mixed", "cells", "baffle"
SEEDS = np.random.default_rng(0).uniform(-0.02, 1.0, (60, 3))
_POINTS = lattice((6, 5, 4), 0.2)
_MIXED = Mesh.of("mixed", lattice((4, 4, 3), 0.15))


def period_of(kind):
    return (1.0, None, None) if kind == "periodic" else None


def blocks_of(kind, state, pieces):
    """`state` is a number that the flow depends on. A refined mesh is regridded by it too."""

    def flow(points, level=0):
        return swirl(points) * (1 + state / 4) + 0.1 * np.sin(state + level + points)

    if kind in ("uniform", "stretched"):
        lines = [np.linspace(0, 1, n) ** (1 if kind == "uniform" else 1.3) for n in (10, 8, 7)]
        velocity = flow(np.stack(np.meshgrid(*lines, indexing="ij"), -1)).astype("f4")
        return Grid(lines, velocity).cut((pieces, 2, 1), shared=pieces % 2, ghosts=1)
    if kind == "periodic":
        velocity = flow(lattice((12, 8)))[:-1] + np.array([1.0, 0.0])
        rows = np.array_split(range(12), pieces)
        return [Block(velocity[r], (r[0] / 12, 0), (1 / 12, 1 / 8)) for r in rows]
    if kind == "refined":
        return refined(flow, True, pieces, levels=LEVELS[: 2 + int(10 * state) % 2])
    if kind == "curvilinear":
        edges = itertools.pairwise(np.linspace(0, 6, pieces + 1).astype(int))
        return [CurvilinearBlock(flow(_POINTS)[a : b + 1], _POINTS[a : b + 1]) for a, b in edges]
    if kind == "baffle":  # each cell has points of its own, and the flow jumps between cells
        rows = np.array([nodes for _, nodes in Mesh.of("hexahedron", _POINTS).cells])
        corners = _POINTS.reshape(-1, 3)[rows]
        values = flow(corners) + 0.05 * np.sin(np.arange(len(rows)))[:, None, None]
        return [
            UnstructuredBlock(
                values[own].reshape(-1, 3),
                corners[own].reshape(-1, 3),
                {"hexahedron": np.arange(8 * len(own)).reshape(-1, 8)},
            )
            for own in np.array_split(np.arange(len(rows)), pieces)
        ]
    on = "cells" if kind == "cells" else "points"
    values = flow(_MIXED.centres if kind == "cells" else _MIXED.points)
    return _MIXED.cut(values, pieces, "marked" if pieces % 2 else "none", on, seed=pieces)


def arrays_of(result):
    """Return all of a result by name, on rank 0. Collective."""
    if isinstance(result, Ftle):
        return dict(vars(grid)) if (grid := result.gather()) else None
    parts = {"ends": result.gather()}
    parts |= {} if result.paths is None else {"paths": result.gather_paths()}
    if parts["ends"] is None:
        return None
    found = {"start_time": result.start_time, "duration": result.duration}
    return found | {name: dict(vars(part)) for name, part in parts.items()}
