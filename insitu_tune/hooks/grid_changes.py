"""Tell how a cycle's mesh differs from the last one's, and warn of it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Domain
from insitu_tune.advection.mesh.axes import AXES, Axis
from insitu_tune.advection.mesh.box_sets import covered
from insitu_tune.core.boxes import BoxIndex
from insitu_tune.core.collective import total
from insitu_tune.core.errors import InputError
from insitu_tune.hooks.clock import Warn

_MOST_WARNINGS = 10


class _Cells(NamedTuple):
    """The cells that a domain has, as boxes: all ranks', and this rank's. It holds no field."""

    axes: list[Axis]
    boxes: NDArray[np.int64]
    own_boxes: NDArray[np.int64]

    def lie_within(self, other: "_Cells") -> bool:
        """Whether `other`, on the same axes, has every cell of this rank's."""
        index = BoxIndex(other.boxes, [axis.cells for axis in self.axes])
        return bool(covered(index, self.own_boxes).all())


class _Outline(NamedTuple):
    """What is kept of a domain: its cells if it is rectilinear, its layout if it is of cells."""

    axes: list[Axis]
    cells: _Cells | None
    layout: Any

    @classmethod
    def of(cls, domain: Domain) -> "_Outline":
        if domain.kind == "rectilinear":
            return cls(
                domain.axes, _Cells(domain.axes, domain.mesh.boxes, domain.mesh.own_boxes), None
            )
        return cls(domain.axes, None, domain.layout if domain.kind == "cells" else None)


class GridChanges:
    """Warns of each gap between blocks, and of the first in each run of changed cycles."""

    def __init__(self, warn: Warn, has_tracers: bool) -> None:
        self._warn, self._has_tracers = warn, has_tracers
        self._consequence = ", so the tracers start again" * has_tracers
        self._last: _Outline | None = None
        self._is_changing = self._lacks_block = self._has_moved = False
        self._runs = self._gaps = 0

    def check(self, domain: Domain, own_blocks: int, cycle: int) -> bool:
        """Return whether the grid has changed. Collective.

        Another cut of a rectilinear grid is no change, nor is a regrid of the finer levels.
        """
        now = _Outline.of(domain)
        last, self._last = self._last, now
        change = last and self._change(last, now, domain, cycle)
        gap = _gap(domain, own_blocks) if now.cells and (change or last is None) else None
        changed = f"the grid changed in cycle {cycle}{self._consequence}"
        if gap:
            self._gaps += 1
            self._warn(
                f"gap {self._gaps}",
                f"{changed if change else f'a block seems to be missing in cycle {cycle}'}: "
                f"no rank has points {gap}, and the velocity is interpolated across that gap",
            )
        elif change and not self._is_changing and self._runs < _MOST_WARNINGS:
            self._runs += 1
            no_more = "; later changes get no warning" * (self._runs == _MOST_WARNINGS)
            self._warn(f"grid {self._runs}", f"{changed}: {change}{no_more}")
        self._is_changing = bool(change or gap)
        return bool(change)

    def _change(self, last: _Outline, now: _Outline, domain: Domain, cycle: int) -> str | None:
        """Describe any change."""
        if last.layout and now.layout:
            return self._change_of_cells(last.layout, now.layout, cycle)
        if last.layout or now.layout:
            self._has_moved = False
            return "it is no longer rectilinear" if now.layout else "it has become rectilinear"
        for name, before, axis in zip(AXES, last.axes, now.axes, strict=True):
            if not before.matches(axis):
                return f"along {name} it has {_extent(axis)}, after {_extent(before)}"
        return last.cells and now.cells and self._change_of_boxes(last.cells, now.cells, domain)

    def _change_of_cells(self, last: Any, now: Any, cycle: int) -> str | None:
        """Describe any change. Moving points are refused for tracers, and otherwise no change."""
        if now.has_moved_from(last):
            if not self._has_tracers:
                return None
            self._has_moved = True
            raise InputError(
                f"the mesh moved in cycle {cycle}: pathlines and windowed FTLE cannot be computed "
                "on a moving mesh, though end points, streamlines and frozen FTLE can"
            )
        had_moved, self._has_moved = self._has_moved, False
        if not now.matches(last):
            return "it has other cells"
        return "it has come to rest after moving" if had_moved else None

    def _change_of_boxes(self, last: _Cells, now: _Cells, domain: Domain) -> str | None:
        """Describe any change. A new block counts only if a block went missing before."""
        if last.boxes is now.boxes or np.array_equal(last.boxes, now.boxes):
            return None
        if total(domain.channel, not last.lie_within(now)):
            self._lacks_block = True
            return "a block is missing, and particles end where it was"
        if self._lacks_block and total(domain.channel, not now.lie_within(last)):
            self._lacks_block = False
            return "it has a block that was missing before"
        return None


def _extent(axis: Axis) -> str:
    low, high = axis.bounds
    return f"the plane at {low:g}" if axis.flat else f"{axis.cells} cells from {low:g} to {high:g}"


def _gap(domain: Domain, own_blocks: int) -> str | None:
    """Find a cell between blocks that is wider than its two neighbours together.

    Listed coordinates do not say that points are missing, so the engine joins the blocks on either
    side. The step between the cell centres of two blocks that touch is never so wide.
    """
    blocks = domain.mesh.own_boxes[:own_blocks]  # the boxes of halo cells follow
    for number, axis in enumerate(domain.axes):
        widths = np.diff(axis.coords)
        padded = np.pad(widths, 1, "wrap" if axis.period else "reflect")
        wide = np.flatnonzero(widths > 1.001 * (padded[:-2] + padded[2:]))
        if len(wide):
            held = (blocks[:, number, None] <= wide) & (wide < blocks[:, number + 3, None])
            for cell in wide[total(domain.channel, held.sum(axis=0)) == 0]:
                low, high = axis.coords[cell : cell + 2]
                return f"between {AXES[number]} = {low:g} and {high:g}"
    return None
