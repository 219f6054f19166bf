"""Join the ranks' meshes into the `Domain` of a cycle."""

from contextlib import suppress
from typing import Any

from insitu_tune.advection import Domain
from insitu_tune.advection.mesh.block_table import BlockTable, KnownBlocks
from insitu_tune.advection.mesh.scalars import SPEED
from insitu_tune.core.collective import extremes, raise_together, together
from insitu_tune.core.errors import InputError
from insitu_tune.hooks.clock import Warn
from insitu_tune.hooks.communicators import HookComm
from insitu_tune.hooks.grid_changes import GridChanges
from insitu_tune.hooks.options import HookOptions
from insitu_tune.meshes.convert import to_scalar_blocks
from insitu_tune.meshes.parts import SkippedPart
from insitu_tune.meshes.reading import NO_DEMANDS, Demands, MeshConverter, MeshFindings


class DomainReader:
    """Reads the mesh of each due cycle of one hook.

    It keeps the last domain's layout, and sets up anew only if that does not fit on some rank.
    """

    def __init__(self, options: HookOptions, comms: HookComm, warn: Warn) -> None:
        self._options, self._warn = options, warn
        self._comm, self._channel = comms.comm, comms.channel
        self._known, self._demands = KnownBlocks(), NO_DEMANDS
        self._layout: Any = None
        self._scalar_layouts: dict[str, Any] = dict.fromkeys(options.scalars())
        self._changes = GridChanges(warn, options.unsteady)

    def read(self, mesh: Any, cycle: int) -> tuple[Domain, bool]:
        """Return the domain, and whether its grid differs from the last one's. Collective."""
        channel, demands, self._demands = self._channel, self._demands, NO_DEMANDS
        try:
            blocks, other, findings = self._read(mesh, demands)
            domain = self._on_last_layout(blocks)
        except Exception as error:
            extremes(channel, 1, None, None, None, None)
            raise_together(channel, error)
        # While the layout stays, this is the velocity's only collective.
        failed, changed, counts, others, concerned = extremes(
            channel,
            None,
            None if domain else 1,
            len(blocks) or None,
            other and other.dimensions,
            findings.concern_others or None,
        )
        if failed:
            raise_together(channel, None)
        if others and not counts:
            raise self._largest(other).refusal()
        if changed or not domain:
            del domain  # its halo blocks are freed before the next are made
            if concerned or demands != NO_DEMANDS:
                blocks, demands = self._agreed(mesh, blocks, findings, demands)
            domain = self._set_up(blocks, cycle, bool(counts))
        self._demands = demands
        if others and others[1] >= sum(not axis.flat for axis in domain.axes):
            self._warn("left out", self._largest(other).warning())
        for name in list(self._scalar_layouts):
            self._add_scalar(domain, mesh, name)
        return domain, self._changes.check(domain, len(blocks), cycle)

    def _add_scalar(self, domain: Domain, mesh: Any, name: str) -> None:
        """Give the domain the host's scalar of this name. Collective."""
        options, layouts = self._options, self._scalar_layouts
        try:
            with together(self._channel):
                own = to_scalar_blocks(
                    mesh, name, options.field, options.ghost_field, self._demands
                )
        except InputError:
            if name != SPEED:
                raise
            del layouts[name]  # the host has none, so it is the built-in one
            return
        domain.add_scalar(name, own, layouts[name])
        layouts[name] = domain.scalars[name].layout

    def _read(
        self, mesh: Any, demands: Demands
    ) -> tuple[BlockTable, SkippedPart | None, MeshFindings]:
        converter = MeshConverter(mesh, self._options.field, self._options.ghost_field, demands)
        return converter.table(self._known), converter.other, converter.findings

    def _agreed(
        self, mesh: Any, blocks: BlockTable, findings: MeshFindings, old: Demands
    ) -> tuple[BlockTable, Demands]:
        """Agree on the `Demands` of all ranks' parts, and convert under them. Collective."""
        if old != NO_DEMANDS:
            with together(self._channel):
                blocks, _, findings = self._read(mesh, NO_DEMANDS)
        everyones = self._channel.allgather(findings)
        if warning := next(filter(None, (each.warning for each in everyones)), None):
            self._warn("in part", warning)
        if (demands := Demands.of(everyones)) != NO_DEMANDS:
            with together(self._channel):
                blocks = self._read(mesh, demands)[0]
        return blocks, demands

    def _on_last_layout(self, blocks: BlockTable) -> Domain | None:
        if self._layout and self._layout.fits(blocks):
            with suppress(InputError):  # a full set-up raises it again, and names the cycle
                return Domain.on_layout(
                    self._layout,
                    blocks,
                    self._comm,
                    self._options.spare_memory,
                    self._options.coordinates,
                )
        return None

    def _set_up(self, blocks: BlockTable, cycle: int, has_blocks: bool) -> Domain:
        # A mismatch in the first cycle shows a wrong set-up. A later one should not end the run.
        options, is_first = self._options, self._layout is None
        try:
            domain = Domain(
                blocks,
                comm=self._comm,
                period=options.period,
                check_overlap=options.check_overlap and is_first,
                spare_memory=options.spare_memory,
                coordinates=options.coordinates,
            )
        except InputError as error:
            if has_blocks and not is_first:
                raise type(error)(f"the mesh changed in cycle {cycle}: {error}") from error
            raise
        self._layout = domain.layout
        return domain

    def _largest(self, own: SkippedPart | None) -> SkippedPart:
        largest: SkippedPart = max(filter(None, self._channel.allgather(own)))
        return largest
