"""Choose a step size from how fast the flow crosses the mesh's cells."""

import math
from typing import Any

import numpy as np

from insitu_tune.advection.analysis.walls import rounded_down
from insitu_tune.advection.backend.jit import EntryPoint, array_of, dispatched, inlined, variants
from insitu_tune.advection.mesh.cells.geometry import centre_of
from insitu_tune.advection.mesh.cells.mesh import CellMesh
from insitu_tune.advection.mesh.coordinates import Chart, counted_scales
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import Location, Point, crossing_rate
from insitu_tune.advection.mesh.rectilinear import CELLS_PER_UNIT, HIGH, LOW, START, RectilinearGrid
from insitu_tune.advection.mesh.refined import RATIO, RefinedGrid
from insitu_tune.advection.mesh.storage import Storage
from insitu_tune.core.collective import together, total
from insitu_tune.core.errors import InputError

_BINS_AN_OCTAVE, _OCTAVES = 32, 128  # on either side of a rate of 1


def choose_step_size(domain: Domain, courant: float | None = None) -> float | None:
    """Return the step in which the flow crosses half a cell, or None if it is at rest. Collective.

    That is in the cell that it crosses fastest. With `courant`, which splits the steps that are too
    long, it is in the median cell. Every cell is read.
    """
    domain.refresh()
    counts, mesh = np.zeros(2 * _OCTAVES * _BINS_AN_OCTAVE, np.int64), domain.mesh
    with together(domain.channel):
        if domain.device_address is not None:
            raise InputError("give a step size, since the velocity is on a GPU")
        strides = np.ones((len(mesh.slots), 3), np.int64)
        if isinstance(mesh, RefinedGrid):
            strides = mesh.scales[:, RATIO:].copy()
        _counter(type(mesh))(mesh, domain.storage, domain.chart, strides, counts)
    reached = total(domain.channel, counts).cumsum()
    if not reached[-1]:
        return None
    edge = np.searchsorted(reached, reached[-1] / 2 if courant else reached[-1]) + 1
    return rounded_down(0.5 / 2 ** (edge / _BINS_AN_OCTAVE - _OCTAVES))


@variants
def _counter(mesh: type) -> EntryPoint:
    count = _count_cells if mesh is CellMesh else _count_boxes
    return EntryPoint(count, mesh, Storage, Chart, array_of(np.int64, 2), array_of(np.int64))


def _count_cells(
    mesh: CellMesh, storage: Storage, chart: Chart, _strides: Any, counts: Any
) -> None:
    for cell in range(len(mesh.blocks)):
        if mesh.blocks[cell] == mesh.rank:
            scales = counted_scales(chart, centre_of(mesh.cells, cell))
            _count(mesh, storage, mesh.rank, (cell, 0, 0), scales, counts)


def _count_boxes(grid: Any, storage: Storage, chart: Chart, strides: Any, counts: Any) -> None:
    for block in range(grid.first_block, grid.first_block + grid.block_count):
        box = grid.boxes[block]
        for i in range(box[LOW], box[HIGH], strides[block, 0]):
            for j in range(box[LOW + 1], box[HIGH + 1], strides[block, 1]):
                scales = counted_scales(chart, (_middle(grid, 0, i), _middle(grid, 1, j), 0.0))
                for k in range(box[LOW + 2], box[HIGH + 2], strides[block, 2]):
                    _count(grid, storage, block, (i, j, k), scales, counts)


@dispatched
def _middle(grid: Any, axis: int, cell: int) -> float:
    raise NotImplementedError


_middle.register(
    RectilinearGrid, lambda g, axis, n: (g.coords[axis, n] + g.coords[axis, n + 1]) / 2
)
_middle.register(
    RefinedGrid, lambda g, a, n: g.frame[START, a] + (n + 0.5) / g.frame[CELLS_PER_UNIT, a]
)


@inlined
def _count(mesh: Any, storage: Storage, block: int, cell: Any, scales: Point, counts: Any) -> None:
    rate = crossing_rate(mesh, storage, Location(block, cell, (0.0, 0.0, 0.0), False), scales)
    if 0 < rate < math.inf:
        place = int((math.log2(rate) + _OCTAVES) * _BINS_AN_OCTAVE)
        counts[min(max(place, 0), len(counts) - 1)] += 1
