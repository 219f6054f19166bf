"""Refined meshes (AMR) on the unit cube, or square."""

import itertools

import numpy as np

from insitu_tune.advection import Block

# For each level, its cells along an axis, and the corners of the part that it covers.
LEVELS = (8, 0.0, 1.0), (16, 0.25, 0.875), (64, 0.375, 0.625)


def refined(flow, centred, cuts=1, dimensions=3, levels=LEVELS):
    """`flow` takes points and their level. Values at the cells' centres share no points."""
    blocks = []
    for level, (cells, low, high) in enumerate(levels):
        edges = np.linspace(low * cells, high * cells, cuts + 1).round().astype(int)
        lines = [
            np.arange(a, b + (not centred)) + centred / 2 for a, b in itertools.pairwise(edges)
        ]
        for parts in itertools.product(lines, repeat=dimensions):
            points = np.stack(np.meshgrid(*parts, indexing="ij"), axis=-1) / cells
            origin = points[(0,) * dimensions]
            blocks.append(Block(flow(points, level), origin, 1 / cells, level=level))
    return blocks
