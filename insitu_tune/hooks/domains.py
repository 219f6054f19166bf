"""Join the ranks' meshes into the `Domain` of a cycle, and tell what is amiss with them."""

from collections.abc import Callable
from typing import Any

from insitu_tune.advection import Domain
from insitu_tune.core.collective import extremes, together
from insitu_tune.core.errors import InputError
from insitu_tune.hooks.communicators import Duplicate
from insitu_tune.hooks.grid_changes import GridChanges
from insitu_tune.hooks.options import Options
from insitu_tune.meshes.convert import OtherPart, read_mesh, refinement_levels


class DomainReader:
    """Reads the mesh of each due cycle of one hook."""

    def __init__(
        self, options: Options, duplicate: Duplicate, warn: Callable[[str, str], None]
    ) -> None:
        self._options, self._warn = options, warn
        self._comm, self._channel = duplicate.comm, duplicate.channel
        self._has_read = False
        self._changes = GridChanges(warn, options.unsteady)

    def read(self, mesh: Any, cycle: int) -> tuple[Domain, bool]:
        """Return the domain, and whether its grid differs from the last one's. Collective."""
        options, channel = self._options, self._channel
        with together(channel):
            blocks, other = read_mesh(mesh, options.field, options.ghost_field)
        counts, others = extremes(channel, len(blocks) or None, other and other.dimensions)
        if others and not counts:
            raise self._largest(other).refusal()
        # A set-up can be wrong; later, a blip should not end the run.
        checks_overlap = options.check_overlap and not self._has_read
        try:
            domain = Domain(
                blocks, comm=self._comm, period=options.period, check_overlap=checks_overlap
            )
        except InputError as error:
            self._refuse_refined(mesh, error)
            if self._has_read and counts:
                raise type(error)(f"the mesh changed in cycle {cycle}: {error}") from error
            raise
        self._has_read = True
        if others and others[1] >= sum(not axis.flat for axis in domain.axes):
            self._warn("left out", self._largest(other).warning())
        return domain, self._changes.check(domain, len(blocks), cycle)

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
