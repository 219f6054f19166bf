"""From points that were recorded on many ranks to whole paths, each on one rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from insitu_tune.advection.delivery import PARCEL, Parcel, deliver
from insitu_tune.advection.paths import Paths, offsets_of, runs
from insitu_tune.advection.records import FINISHED, POINT, Records, in_pages, join
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_fits

if TYPE_CHECKING:
    from insitu_tune.advection.domain import Domain
    from insitu_tune.advection.kernels import Integration

_POINTS_BETWEEN_CHECKS = 1 << 21


class Recording:
    """The points that one rank records in one call."""

    def __init__(self, domain: Domain, integration: Integration) -> None:
        self._domain, self._integration = domain, integration
        self._pages: list[Records] = []
        self._count = self._checked = 0

    def add(self, points: Records) -> None:
        """Keep `points`. How many will come is not known, so memory is checked as they do."""
        self._pages.append(points)
        self._count += len(points)
        if self._count >= self._checked + _POINTS_BETWEEN_CHECKS:
            self._checked = self._count
            check_fits(
                (self._count + _POINTS_BETWEEN_CHECKS) * POINT.itemsize,
                f"going on with paths of {self._count:,} points a rank (record fewer steps)",
                self._domain.node_size,
            )

    def stitch(self, finished: list[Records]) -> Paths:
        """Return the paths whose id, modulo the ranks, is this rank. Collective.

        The ends go first. They say how long each path is, so a point goes straight to its row.
        """
        comm, every = self._domain.channel, self._integration.record_every
        arrived = [np.empty(0, FINISHED)]
        deliver(comm, FINISHED, self._homeward(list(finished)), arrived.append)
        with together(comm):
            ends = join(arrived)
            ends = ends.take(np.argsort(ends["id"]))
            ids = ends["id"].copy()
            if len(twins := ids[1:][np.diff(ids) == 0]):
                raise InputError(f"several seeds have the id {twins[0]}; paths need distinct ids")
            sizes = -(-ends["steps"] // every) + 1
            offsets = offsets_of(sizes)
            times = (runs(np.zeros_like(sizes), sizes) * every).astype(np.float64)
            times[offsets[1:] - 1] = ends["steps"]
            times *= self._integration.step_size
            positions = np.empty((offsets[-1], 3))
            positions[offsets[1:] - 1] = ends["position"]

        def place(points: Records) -> None:
            rows = offsets[np.searchsorted(ids, points["id"])] + points["steps"] // every
            positions[rows] = points["position"]

        deliver(comm, POINT, self._homeward(self._pages), place)
        return Paths(ids, offsets, positions, times, ends["status"].copy())

    def _homeward(self, pages: list[Records]) -> Iterator[Parcel]:
        for page in in_pages(pages, PARCEL):
            yield page["id"] % self._domain.channel.size, page
