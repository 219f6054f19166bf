"""Notice a grid that differs from the last due cycle's, or that has a block missing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Domain
from insitu_tune.advection.mesh.axes import AXES, Axis
from insitu_tune.core.boxes import Box, BoxIndex
from insitu_tune.core.collective import total

_MOST_WARNINGS = 10


class _Cells(NamedTuple):
    """The cells that a domain has, as boxes: all ranks', and this rank's. It holds no field."""

    axes: list[Axis]
    boxes: NDArray[np.int64]
    own_boxes: NDArray[np.int64]

    def lie_within(self, other: "_Cells") -> bool:
        """Whether `other`, on the same axes, has every cell of this rank's."""
        index = BoxIndex(other.boxes, [axis.cells for axis in self.axes])
        own = map(Box.from_row, self.own_boxes.tolist())
        return all(box.empty or index.covers(box) for box in own)


class GridChanges:
    """Warns of each gap, and of the first of each run of changes. Another cut is no change."""

    def __init__(self, warn: Callable[[str, str], None], has_tracers: bool) -> None:
        self._warn = warn
        self._consequence = ", so the tracers start again" * has_tracers
        self._last: _Cells | None = None
        self._is_changing = self._lacks_block = False
        self._runs = self._gaps = 0

    def check(self, domain: Domain, own_blocks: int, cycle: int) -> bool:
        """Return whether the grid has changed. Collective."""
        now = _Cells(domain.axes, domain.mesh.boxes, domain.mesh.own_boxes)
        last, self._last = self._last, now
        change = last and self._change(last, now, domain)
        gap = _gap(domain, own_blocks) if change or last is None else None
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

    def _change(self, last: _Cells, now: _Cells, domain: Domain) -> str | None:
        """A new block is no change, unless tracers may have been released while it was missing."""
        for name, before, axis in zip(AXES, last.axes, now.axes, strict=True):
            if not before.matches(axis):
                return f"along {name} it has {_extent(axis)}, after {_extent(before)}"
        if np.array_equal(last.boxes, now.boxes):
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
    blocks = domain.mesh.own_boxes[:own_blocks]  # the seams follow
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
