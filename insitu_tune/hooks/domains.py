"""Join the ranks' meshes into the `Domain` of a cycle, and warn of a grid that changes."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection import Domain
from insitu_tune.advection.mesh.axes import AXES, Axis
from insitu_tune.advection.mesh.block_table import BlockTable, KnownBlocks
from insitu_tune.advection.mesh.box_sets import covered
from insitu_tune.advection.mesh.layout import Layout
from insitu_tune.core.boxes import BoxIndex
from insitu_tune.core.collective import extremes, raise_together, together, total
from insitu_tune.core.errors import InputError
from insitu_tune.hooks.clock import Warn
from insitu_tune.hooks.communicators import HookComm
from insitu_tune.hooks.options import HookOptions
from insitu_tune.meshes.convert import OtherPart, read_table, refinement_levels

_MOST_WARNINGS = 10


class DomainReader:
    """Reads the mesh of each due cycle of one hook.

    It keeps the last domain's layout, and sets up anew only if that does not fit on some rank.
    """

    def __init__(self, options: HookOptions, comms: HookComm, warn: Warn) -> None:
        self._options, self._warn = options, warn
        self._comm, self._channel = comms.comm, comms.channel
        self._known = KnownBlocks()
        self._layout: Layout | None = None
        self._changes = _GridChanges(warn, options.unsteady)

    def read(self, mesh: Any, cycle: int) -> tuple[Domain, bool]:
        """Return the domain, and whether its grid differs from the last one's. Collective."""
        options, channel = self._options, self._channel
        try:
            blocks, other = read_table(mesh, options.field, options.ghost_field, self._known)
            domain = self._on_last_layout(blocks)
        except Exception as error:
            extremes(channel, 1, None, None, None)
            raise_together(channel, error)
        # While the layout stays, this is the only collective.
        failed, changed, counts, others = extremes(
            channel, None, None if domain else 1, len(blocks) or None, other and other.dimensions
        )
        if failed:
            raise_together(channel, None)
        if others and not counts:
            raise self._largest(other).refusal()
        if changed or not domain:
            del domain  # its halo blocks are freed before the next are made
            domain = self._set_up(mesh, blocks, cycle, bool(counts))
        if others and others[1] >= sum(not axis.flat for axis in domain.axes):
            self._warn("left out", self._largest(other).warning())
        return domain, self._changes.check(domain, len(blocks), cycle)

    def _on_last_layout(self, blocks: BlockTable) -> Domain | None:
        if self._layout and self._layout.fits(blocks):
            with suppress(InputError):  # a full set-up raises it again, and names the cycle
                return Domain.on_layout(
                    self._layout, blocks, self._comm, self._options.spare_memory
                )
        return None

    def _set_up(self, mesh: Any, blocks: BlockTable, cycle: int, has_blocks: bool) -> Domain:
        # A mismatch in the first cycle shows a wrong set-up. A later one should not end the run.
        options, is_first = self._options, self._layout is None
        try:
            domain = Domain(
                blocks,
                comm=self._comm,
                period=options.period,
                check_overlap=options.check_overlap and is_first,
                spare_memory=options.spare_memory,
            )
        except InputError as error:
            self._refuse_refined(mesh, error)
            if has_blocks and not is_first:
                raise type(error)(f"the mesh changed in cycle {cycle}: {error}") from error
            raise
        self._layout = domain.layout
        return domain

    def _largest(self, own: OtherPart | None) -> OtherPart:
        largest: OtherPart = max(filter(None, self._channel.allgather(own)))
        return largest

    def _refuse_refined(self, mesh: Any, error: InputError) -> None:
        with together(self._channel):
            own = refinement_levels(mesh)
        if len(levels := set().union(*self._channel.allgather(own))) > 1:
            raise InputError(
                f"the mesh is refined (AMR), with {len(levels)} levels, and only one level can be "
                f"advected through: {error}"
            ) from error


class _Cells(NamedTuple):
    """The cells that a domain has, as boxes: all ranks', and this rank's. It holds no field."""

    axes: list[Axis]
    boxes: NDArray[np.int64]
    own_boxes: NDArray[np.int64]

    def lie_within(self, other: "_Cells") -> bool:
        """Whether `other`, on the same axes, has every cell of this rank's."""
        index = BoxIndex(other.boxes, [axis.cells for axis in self.axes])
        return bool(covered(index, self.own_boxes).all())


class _GridChanges:
    """Warns of each gap between blocks, and of the first in each run of changed cycles."""

    def __init__(self, warn: Warn, has_tracers: bool) -> None:
        self._warn = warn
        self._consequence = ", so the tracers start again" * has_tracers
        self._last: _Cells | None = None
        self._is_changing = self._lacks_block = False
        self._runs = self._gaps = 0

    def check(self, domain: Domain, own_blocks: int, cycle: int) -> bool:
        """Return whether the grid has changed. Another cut of it is no change. Collective."""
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
        """Describe any change. A new block is one only if it was seen to go missing."""
        for name, before, axis in zip(AXES, last.axes, now.axes, strict=True):
            if not before.matches(axis):
                return f"along {name} it has {_extent(axis)}, after {_extent(before)}"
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
