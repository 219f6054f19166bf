"""The path recorder: keep the points that a rank records, and assemble whole paths from them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import array_of, compiled
from insitu_tune.advection.parallel.delivery import Parcel, deliver
from insitu_tune.advection.particles import BYTES_A_POINT, Particles
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.records import (
    FINISHED,
    NO_POINTS,
    POINT,
    ROUND_RECORDS,
    Records,
    in_pages,
    join,
    step_fractions,
)
from insitu_tune.core.collective import Intracomm, together, total
from insitu_tune.core.communicators import private_comms
from insitu_tune.core.errors import AdvectionError, InputError
from insitu_tune.core.memory import check_all_fit, check_fits
from insitu_tune.core.runs import offsets_of

_POINTS_BETWEEN_CHECKS = 1 << 21
_INDICES = array_of(np.int64)


class PathRecorder:
    """The points that one rank records, in one call or in several that follow each other.

    Attributes:
        every: 0 if nothing is recorded.
        first_step: The count of steps at which the paths start.
    """

    def __init__(self, comm: Intracomm, every: int) -> None:
        self.every, self.first_step = every, 0
        private = private_comms(comm)
        self._comm, self._channel, self._sharers = comm, private.comm, private.node.size
        self._pages: list[Records] = []
        self._count = self._checked = 0

    def first_sequence(self, step: int) -> int | None:
        """Return the sequence number of seeds injected at `step`, if they start the paths."""
        return step // self.every if self.every and step == self.first_step else None

    def add(self, points: Records) -> None:
        """Keep `points`. How many will come is not known, so memory is checked as they do."""
        self._pages.append(points)
        self._count += len(points)
        if self._count >= self._checked + _POINTS_BETWEEN_CHECKS:
            self._checked = self._count
            check_fits(
                (self._count + _POINTS_BETWEEN_CHECKS) * POINT.itemsize,
                f"going on with paths of {self._count:,} points a rank (record fewer steps)",
                self._sharers,
            )

    def pages(self) -> Iterator[Records]:
        """Yield the points so far, and keep them."""
        return in_pages(list(self._pages), ROUND_RECORDS)

    def sample_new_points(self, sample: Callable[[Any, Any], Any]) -> None:
        """Add columns to the points that have none, from their positions and steps. Collective."""
        if not self.every:
            return
        with together(self._channel):
            old = [page for page in self._pages if page.dtype != POINT]
            new = join([NO_POINTS, *self._pages[len(old) :]])
        columns = sample(new["position"], new["sequence"] * self.every)
        with together(self._channel):
            self._pages = [*old, _sampled(new["id"], new["sequence"], new["position"], columns)]

    @contextmanager
    def undone_by_failure(self) -> Iterator[None]:
        """Drop the points of a call that fails. They lie past the ends of their paths."""
        pages, count = len(self._pages), self._count
        try:
            yield
        except BaseException:
            del self._pages[pages:]
            self._count = self._checked = count
            raise

    def assemble(self, ended: Particles, keep: bool = False) -> Paths:
        """Return the paths whose id, modulo the ranks, is this rank, with steps for times.

        The end points are sent first, and give each path's length. Each recorded point then goes
        straight to the row of its id and sequence number. Collective. Unless `keep` is set, the
        recorded points are freed.
        """
        comm, every, first = self._channel, self.every, self.first_step
        arrived = [np.empty(0, FINISHED)]
        deliver(comm, FINISHED, self._addressed(ended.pages()), arrived.append)
        with together(comm):
            ends = join(arrived)
            ends = ends.take(np.argsort(ends["id"]))
            ids, steps = ends["id"].copy(), ends["steps"]
            if len(twins := ids[1:][np.diff(ids) == 0]):
                raise InputError(f"several seeds have the id {twins[0]}; paths need distinct ids")
            fractions = step_fractions(ends["part"])
            offsets = offsets_of(self._last_sequence(steps, fractions) - first // every + 1)
        size = offsets[-1] * (BYTES_A_POINT + 8 * len(ended.samples))
        check_all_fit(self._comm, size, "assembling the paths")
        with together(comm):
            positions, times = np.empty((offsets[-1], 3)), np.zeros(offsets[-1])
            positions[offsets[1:] - 1] = ends["position"]
            starts = offsets[:-1] - first // every
            values = np.empty((len(ended.samples), offsets[-1]))

        def place(points: Records) -> None:
            if ended.samples:
                rows = starts[np.searchsorted(ids, points["id"])] + points["sequence"]
                positions[rows], times[rows] = points["position"], points["sequence"] * every
                values[:, rows] = points["samples"].T
            else:
                _place(points, ids, starts, every, positions, times)

        kind, pages = POINT, list(self._pages)
        if ended.samples:  # the end points are placed again, with their samples
            with together(comm):
                last = self._last_sequence(ended.steps, ended.step_fractions)
                columns = np.column_stack([*ended.samples.values()])
                pages.append(_sampled(ended.ids, last, ended.positions, columns))
            kind = pages[-1].dtype
        if not keep:
            self._pages, self._count, self._checked = [], 0, 0
        deliver(comm, kind, self._addressed(in_pages(pages, ROUND_RECORDS)), place)
        times[offsets[:-1]] = times[offsets[1:] - 1] = 1.0
        if total(comm, not times.all()):
            raise AdvectionError("the observer did not record every point of the paths")
        times[offsets[:-1]], times[offsets[1:] - 1] = first, steps + fractions
        samples = dict(zip(ended.samples, values, strict=True))
        return Paths(ids, offsets, positions, times, ends["status"].copy(), None, samples)

    def _last_sequence(self, steps: Any, fractions: Any) -> Any:
        """Return the sequence number of the end point of each particle that got so far."""
        begun, every = steps + (fractions > 0), self.every
        return np.where(begun > self.first_step, -(-begun // every), self.first_step // every)

    def _addressed(self, pages: Iterable[Records]) -> Iterator[Parcel]:
        for page in pages:
            yield page["id"] % self._channel.size, page


def _sampled(ids: Any, sequences: Any, positions: Any, columns: Any) -> Records:
    """Return `POINT` records with one more field."""
    page = np.empty(len(ids), [*POINT.descr, ("samples", "f8", columns.shape[1:])])
    page["id"], page["sequence"] = ids, sequences
    page["position"], page["samples"] = positions, columns
    return page


@compiled(array_of(POINT), _INDICES, _INDICES, int, array_of(np.float64, 2), array_of(np.float64))
def _place(points: Records, ids: Any, starts: Any, every: int, positions: Any, times: Any) -> None:
    """Put each point in its row. Ids are mostly evenly spaced, so a guess spares the search."""
    last = len(ids) - 1
    density = last / max(float(ids[last]) - float(ids[0]), 1.0) if len(points) else 0.0
    for n in range(len(points)):
        point = points[n]
        path = min(int((float(point["id"]) - float(ids[0])) * density + 0.5), last)
        if ids[path] != point["id"]:
            path = np.searchsorted(ids, point["id"])
        row = starts[path] + point["sequence"]
        times[row] = point["sequence"] * every
        for axis in range(3):
            positions[row, axis] = point["position"][axis]
