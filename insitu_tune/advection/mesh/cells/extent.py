"""What all ranks agree on before they join their cells: the bounds, the plane and the slack."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from insitu_tune.advection.mesh.axes import AXES, Axis, flat_axis
from insitu_tune.advection.mesh.cells.blocks import END_OF_FACE
from insitu_tune.advection.mesh.cells.geometry import (
    FLAGS,
    Cells,
    Flags,
    Floats,
    compiled_for_cells,
    dot,
    minus,
    node_range,
    point_at,
)
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.advection.mesh.rectilinear import END, PERIOD, PERIODS_PER_UNIT, SLACK, START
from insitu_tune.core.collective import Intracomm, greatest, together
from insitu_tune.core.errors import InputError

_SINGLE, _DOUBLE = 2.4e-7, 1e-14  # of the largest coordinate: what each precision may be off by
MOST_SLACK = 0.01  # of the shortest edge
_LARGEST = 1e75  # coordinate, whose fourth power must be finite


class Extent(NamedTuple):
    """The job's mesh as a whole.

    Attributes:
        flat, slack: As in `CellMesh`.
        rounding: What `slack` would be, if no cell were small.
    """

    low: Floats
    high: Floats
    periods: Floats
    flat: int
    slack: float
    rounding: float

    @classmethod
    def of(
        cls,
        comm: Intracomm,
        cells: Cells,
        ghost_points: Flags,
        dimensions: int,
        periods: Sequence[float | None],
    ) -> Self:
        """Collective."""
        with together(comm):
            points = cells.points.T.compress(cells.used_points() & ~ghost_points, axis=1)
            ends = np.array([-points.min(1, initial=np.inf), points.max(1, initial=-np.inf)])
        low, high = greatest(comm, ends) * [[-1], [1]]
        if (scale := np.abs([low, high]).max()) > _LARGEST:
            raise InputError(f"the mesh has a point as far out as {scale:g}; is it damaged?")
        shortest = np.array([-_shortest_edge(cells, ghost_points, 100 * _DOUBLE * scale)])
        if (shortest := -greatest(comm, shortest)[0]) == math.inf:
            raise InputError("every cell of the mesh is a single point")
        slack = float(max(min(_SINGLE * scale, MOST_SLACK * shortest), _DOUBLE * scale))
        flat = max((a for a in range(3) if high[a] - low[a] <= 2 * slack), default=NOWHERE)
        if dimensions == 2 and flat == NOWHERE:
            raise InputError(
                "the mesh is a surface in space; 2-D cells must all lie in one plane of "
                "constant x, y or z"
            )
        if dimensions == 3 and flat != NOWHERE:
            raise InputError(f"the mesh has 3-D cells, but all its points have one {AXES[flat]}")
        lengths = np.array([(p or 0.0) * (a != flat) for a, p in enumerate(periods)])
        for name, period, span in zip(AXES, lengths, high - low, strict=True):
            if period and abs(period - span) > 2 * slack + 1e-6 * span:
                raise InputError(
                    f"the period {period:g} does not fit the {name} axis: "
                    f"it must be the span of the mesh's points, {span:g}"
                )
        return cls(low, high, (high - low) * (lengths > 0), flat, slack, float(_SINGLE * scale))

    def frame(self) -> Floats:
        frame = np.zeros((SLACK + 1, 3))
        frame[[START, END, PERIOD]] = self.low, self.high, self.periods
        np.divide(1, self.periods, out=frame[PERIODS_PER_UNIT], where=self.periods > 0)
        return frame

    def axes(self, cells: int) -> list[Axis]:
        """Return the axes of an even lattice over the bounds, with about so many cells."""
        axes, spans = [flat_axis(float(at)) for at in self.low], self.high - self.low
        along = [a for a in np.argsort(spans).tolist() if a != self.flat]
        while along:  # the narrowest first, since it has one cell at the least
            axis, *wider = along
            ratios = spans[axis] / np.maximum(spans[wider], self.slack)
            count = max(round((cells * ratios.prod()) ** (1 / len(along))), 1)
            coords = np.linspace(self.low[axis], self.high[axis], count + 1)
            axes[axis] = Axis(coords, period=float(self.periods[axis]))
            along, cells = wider, max(cells // count, 1)
        return axes


@compiled_for_cells(Cells, FLAGS, float)
def _shortest_edge(cells: Cells, ghost_points: Any, least: float) -> float:
    """Return the least distance, above `least`, from a cell's first node to another."""
    shortest = np.inf
    for cell in range(len(cells.kinds)):
        first = np.uint64(cells.nodes[cells.offsets[cell]])
        corner, is_ghost = point_at(cells.points, first), ghost_points[first]
        for n in node_range(cells, cell):
            node = cells.nodes[n]
            if node != END_OF_FACE and not (ghost_points[np.uint64(node)] | is_ghost):
                edge = minus(point_at(cells.points, node), corner)
                squared = dot(edge, edge)
                if (squared < shortest) & (squared > least * least):
                    shortest = squared
    return math.sqrt(shortest)
