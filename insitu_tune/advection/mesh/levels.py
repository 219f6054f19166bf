"""Fit the levels of a refined mesh to one lattice, or say why they do not nest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.mesh.axes import AXES, Axis, Span
from insitu_tune.advection.mesh.box_sets import Boxes, Indices
from insitu_tune.core.errors import InputError

NOT_NESTED = "the levels do not nest"
_TOLERANCE = 0.01  # of a cell
_MOST_CELLS = 1 << 44  # along an axis of the lattice; a float64 still has 8 bits within one


class Scale(NamedTuple):
    """A level's point `i` is at `offset + i * ratio` on the lattice, along each axis."""

    offset: Indices
    ratio: Indices

    def on_lattice(self, boxes: Boxes) -> Boxes:
        return np.asarray(boxes[:, :6] * np.tile(self.ratio, 2) + np.tile(self.offset, 2))


class LevelAxis(NamedTuple):
    """A level's points along one axis of the coarsest level's grid.

    Attributes:
        refinement: Its cells in one of the coarsest level's.
        first: Its first point, in half cells from the coarsest level's first.
    """

    refinement: int
    first: int

    def indexed(self, span: Span, base: Axis) -> Span:
        """Return a block's span in this level's indices."""
        if base.flat:
            return Span.even(0.0, 1.0, span.points)
        start = (round(_half_cells(span.start, base, self.refinement)) - self.first) // 2
        return Span.even(float(start), 1.0, span.points)


def fit_level(level: int, a: int, spans: Sequence[Span], base: Axis, coarser: int) -> LevelAxis:
    """Fit all the job's spans of one level along axis `a`, given the last level's refinement."""
    name, spans = AXES[a], sorted(set(spans), key=lambda span: (-span.points, span))
    if base.flat:
        if any(span.points > 1 for span in spans):
            raise InputError(
                f"{NOT_NESTED}: level {level} has cells along {name}, unlike the coarsest"
            )
        return LevelAxis(1, 0)
    width, longest = _width(base), spans[0]
    spacing = longest.spacing or np.ptp(longest.coords()) / max(longest.points - 1, 1)
    refinement = round(width / spacing) if spacing else coarser
    if (
        refinement < coarser
        or refinement % coarser
        or abs(refinement * spacing / width - 1) > _TOLERANCE
    ):
        raise InputError(
            f"{NOT_NESTED}: along {name}, the spacing of level {level}, {spacing:g}, does not "
            f"divide that of the level before it, {width / coarser:g}"
        )
    if refinement * base.cells > _MOST_CELLS:
        raise InputError(
            f"level {level} is too fine: over {_MOST_CELLS:.1e} of its cells span {name}"
        )
    starts = [round(_half_cells(span.start, base, refinement)) for span in spans]
    for span, start in zip(spans, starts, strict=True):
        places = _half_cells(span.coords(), base, refinement) - 2 * np.arange(span.points)
        if np.abs(places - start).max() > 2 * _TOLERANCE or (start - starts[0]) % 2:
            raise InputError(
                f"{NOT_NESTED}: the block of level {level} that starts at {name}={span.start:g} is "
                f"not on that level's even grid, of spacing {width / refinement:g}"
            )
    return LevelAxis(refinement, min(starts))


def scales_of(levels: Sequence[Sequence[LevelAxis]], base: Sequence[Axis]) -> list[Scale]:
    """Place each level on a lattice of half the finest cells, since values may be at centres."""
    refinements, firsts = np.moveaxis(np.array(levels, np.int64), -1, 0)
    halves = refinements[-1] // refinements
    ratios = halves * [1 if axis.flat else 2 for axis in base]
    return list(map(Scale, firsts * halves, ratios))


def _width(base: Axis) -> float:
    return float(base.coords[-1] - base.coords[0]) / base.cells


def _half_cells(x: Any, base: Axis, refinement: int) -> Any:
    return (x - base.coords[0]) * (2 * refinement / _width(base))
