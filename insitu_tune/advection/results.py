"""What an advection call returns."""

from array import array
from typing import Any

import numpy as np

from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.parallel.delivery import gather_columns
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.paths import Paths
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import Intracomm, together, total
from insitu_tune.core.errors import InputError
from insitu_tune.core.runs import offsets_of


class Result:
    """The outcome of `advect` on one rank. Making one is collective.

    Attributes:
        local: The particles that ended on this rank, in no set order.
        local_counters: This rank's counters.
        counters: The sums over all ranks.
        paths: If they were recorded, the paths whose id, modulo the ranks, is this rank.
        backward: After a call in both directions, the backward half; `local` is the forward one.
        start_time: When the particles set out: 0, unless `Tracers` were told.
        duration: The time that a particle travelled if it took all its steps; negative if backward.
        frozen: Whether the particles travelled in one field, and not through time levels.
        channel: The engine's communicator.
        coordinates, axes: Those of the domain.
    """

    def __init__(
        self,
        local: Particles,
        local_counters: Counters,
        comm: Intracomm,
        *,
        start_time: float = 0.0,
        duration: float = 0.0,
        frozen: bool = True,
        paths: Paths | None = None,
        backward: "Result | None" = None,
        domain: Domain | None = None,
    ) -> None:
        self.coordinates = domain.coordinates if domain else "cartesian"
        self.axes = domain.axes if domain else []
        self.local, self.local_counters, self.channel = local, local_counters, comm
        own = vars(local_counters).values()
        comm.Allreduce(array("d", own), sums := array("d", own))
        self.counters = Counters(*(type(a)(b) for a, b in zip(own, sums, strict=True)))
        self.paths, self.backward = paths, backward
        self.start_time, self.duration, self.frozen = start_time, duration, frozen

    def gather(self) -> Particles | None:
        """Return all particles on rank 0, sorted by id, and None elsewhere. Collective."""
        columns = gather_columns(self.channel, self.local.columns(), "particles")
        with together(self.channel):
            order = np.argsort(columns[0], kind="stable")
            for index, column in enumerate(columns):
                columns[index] = column[order]
        return self.local.with_columns(columns) if self.channel.rank == 0 else None

    def gather_paths(self, most: int | None = None) -> Paths | None:
        """Return the paths, or an even sample of about `most`, on rank 0 alone. Collective."""
        comm, paths = self.channel, self.paths
        if paths is None:
            raise InputError("no paths were recorded; give advect record_every=")
        in_all = total(comm, len(paths))
        with together(comm):
            if most is not None and in_all > as_count(most, "most", 1):
                count = -(-len(paths) * most // in_all)
                paths = paths.take(np.arange(count) * len(paths) // max(count, 1))
        columns: list[Any] = [paths.ids, paths.sizes, paths.status_codes]
        columns.append(paths.backward_status_codes)
        ids, sizes, *status = gather_columns(comm, [c for c in columns if c is not None], "paths")
        columns = [paths.positions, paths.times, *paths.samples.values()]
        positions, times, *values = gather_columns(comm, columns, "points of paths")
        with together(comm):
            samples, backward = dict(zip(paths.samples, values, strict=True)), [*status, None][1]
            paths = Paths(ids, offsets_of(sizes), positions, times, status[0], backward, samples)
            paths = paths.take(np.argsort(ids)) if comm.size > 1 else paths
        return paths if comm.rank == 0 else None
