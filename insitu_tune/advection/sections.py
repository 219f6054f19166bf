"""`poincare`: follow lines from crossing to crossing of a plane.

It advects in rounds, with the section as a stop condition. A line's own rank, its id modulo the
ranks, counts its crossings between the rounds. So particles carry nothing more than usual.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from insitu_tune.advection.analysis.path_recorder import PathRecorder
from insitu_tune.advection.analysis.poincare import (
    LEAST_TURNS,
    Crossings,
    PoincareSection,
    PoloidalAngles,
    safety_factors,
)
from insitu_tune.advection.analysis.sampling import sample_at
from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.analysis.walls import warn_of_long_steps
from insitu_tune.advection.call import AdvectionCall, check_time_limit
from insitu_tune.advection.integrate import stops
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.integrate.stop_notation import checked_section, checked_stops
from insitu_tune.advection.integrate.stops import Plane, Stop
from insitu_tune.advection.mesh.cells.blocks import AnyBlock
from insitu_tune.advection.mesh.domain import Domain, as_domain
from insitu_tune.advection.mesh.scalars import check_known, checked_names
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.parallel.pod import Counters
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.paths import Paths
from insitu_tune.advection.records import DONE, LEFT_DOMAIN, MOST_PARTS, STOPPED
from insitu_tune.advection.results import Result
from insitu_tune.advection.seeds import AnySeeds
from insitu_tune.core.checks import as_count
from insitu_tune.core.collective import (
    Intracomm,
    check_agreed,
    interrupt_ends_job,
    together,
    total,
)
from insitu_tune.core.errors import InputError
from insitu_tune.core.memory import check_all_fit
from insitu_tune.core.notices import warn_once
from insitu_tune.core.runs import runs
from insitu_tune.core.settings import Settings

CROSSINGS, STEPS = 200, 100_000  # the defaults
ROUND_STEPS = 1024
_POLOIDAL_STRIDE = 4  # steps between the points from which a line's turning is found
_BYTES_A_CROSSING = 160  # while they are sorted
_CROSSING = np.dtype([("line", "i8"), ("position", "f8", 3), ("time", "f8"), ("angle", "f8")])


@interrupt_ends_job
def poincare(
    blocks: Domain | Iterable[AnyBlock],
    seeds: AnySeeds,
    *,
    section: Plane | str | None = None,
    crossings: int = CROSSINGS,
    step_size: float | None = None,
    steps: int = STEPS,
    sample: Sequence[str] | None = None,
    stop: Sequence[Stop | str] | None = None,
    settings: Settings | None = None,
    kernel: str = "cpu",
    comm: Intracomm | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
    courant: float | None = None,
) -> PoincareSection:
    """Find where the line from each seed crosses a plane. Collective.

    Args:
        section: Crossings count where the flow is along its normal; or, if the plane repeats along
            a periodic axis or an angle, either way. Default, in cylindrical coordinates: φ = 0.
        crossings: A line ends when it has made so many.
        step_size: Default: that in which the flow crosses half a cell.
        steps: A line ends when it has taken so many without a crossing.
        sample: Scalars to give at the crossings. The other arguments are those of `advect`.
    """
    started, domain = perf_counter(), as_domain(blocks, comm)
    channel = domain.channel
    with together(channel):
        check_time_limit(time_limit)
        plane = checked_section(section, domain.coordinates).on(domain)
        names = checked_names(sample)
        limits = as_count(crossings, "crossings", 1), as_count(steps, "steps", 1)
        check_known(names, domain.scalars)
        row = plane.row_on(domain)
    check_agreed(
        channel, "crossings, steps, step_size and sample", limits, names, step_size is None
    )
    if step_size is None and not (step_size := choose_step_size(domain, courant)):
        raise InputError("the flow crosses no cell, so no step size suits it; give one")

    def check() -> IntegrationParameters:
        count = min(limits[1], ROUND_STEPS)
        every = _POLOIDAL_STRIDE if domain.coordinates == "cylindrical" else count
        given = IntegrationParameters.checked(count, step_size, every).split_by(courant)
        normal = np.multiply(plane.normal, math.copysign(1, given.step_size))
        ahead = Plane(plane.point, normal, one_way=plane.one_way or not stops.repeats(row))
        return given.watching(
            None, [ahead, *checked_stops(stop, domain.coordinates)], domain.coordinates
        )

    call = AdvectionCall(domain, seeds, check, settings, kernel, None, threads)
    parameters, deadline = call.parameters, started + float(time_limit or math.inf)
    lines, going, counters = None, None, Counters()
    while lines is None or total(channel, len(lines.going)):
        recorder = PathRecorder(domain.comm, parameters.record_every)
        ended, of_round = call.run(parameters, recorder, deadline, going)
        paths, counters = recorder.assemble(ended), counters + of_round
        if lines is None:
            size = len(paths) * limits[0] * _BYTES_A_CROSSING
            check_all_fit(domain.comm, size, f"{limits[0]:,} crossings of each line")
        with together(channel):
            lines = lines or _Lines(paths.ids, row, *limits, domain.coordinates == "cylindrical")
            going = lines.follow(paths)
    with together(channel):
        found = lines.crossings(plane, parameters.step_size, domain.chart.is_axisymmetric)
        ends = lines.ends()
    ends = replace(ends, samples=sample_at(domain, ends.positions, names))
    result = Result(ends, counters, channel, domain=domain)
    warn_of_long_steps([domain], parameters, result.counters.steps)
    _warn_of_gaps(domain, found, ends, limits[1])
    found = replace(found, samples=sample_at(domain, found.positions, names))
    return PoincareSection(found, plane, result)


class _Lines:
    """What one rank knows of its lines.

    Attributes:
        going: The rows of the lines that have not ended.
    """

    def __init__(
        self, ids: Any, plane: Sequence[float], crossings: int, steps: int, has_q: bool
    ) -> None:
        self._ids, self._plane, self._limits = ids, plane, (crossings, steps)
        self.going, self._counts = np.arange(len(ids)), np.zeros(len(ids), np.int64)
        self._steps, self._steps_at_crossing = np.zeros(len(ids)), np.zeros(len(ids))
        self._positions, self._status = np.empty((len(ids), 3)), np.empty(len(ids), np.uint8)
        self._turning = PoloidalAngles(len(ids)) if has_q else None
        self._found = [np.empty(0, _CROSSING)]

    def follow(self, paths: Paths) -> LocalSeeds:
        """Take a round's piece of each line that is going. Return the next round's seeds."""
        rows, last = self.going, paths.offsets[1:] - 1
        self._positions[rows] = ends = paths.positions[last]
        self._status[rows] = status = paths.status_codes
        has_crossed = (status == STOPPED) & (paths.sizes > 1) & stops.lie_on(self._plane, ends)
        # A stop is counted at the end of its part, so on average it is half a part earlier.
        self._steps[rows] += paths.times[last] - has_crossed * 0.5 / MOST_PARTS
        page = np.zeros(len(crossed := rows[has_crossed]), _CROSSING)
        page["line"], page["time"] = crossed, self._steps[crossed]
        page["position"] = ends[has_crossed]
        if self._turning:
            self._turning.follow(rows, paths)
            page["angle"] = self._turning.angles[crossed]
        self._found += [page] * bool(len(page))
        self._counts[crossed] += 1
        self._steps_at_crossing[crossed] = self._steps[crossed]
        has_steps = (self._steps - self._steps_at_crossing)[rows] < self._limits[1] - 0.5
        wants_more = has_crossed & (self._counts[rows] < self._limits[0])
        self.going = rows[wants_more | ((status == DONE) & has_steps)]
        return LocalSeeds(self._positions[self.going], self._ids[self.going])

    def crossings(self, section: Plane, step_size: float, is_axisymmetric: bool) -> Crossings:
        found, self._found = np.concatenate(self._found), []
        found, counts = found.take(np.argsort(found["line"], kind="stable")), self._counts
        positions, q = found["position"].copy(), None
        if self._turning:
            q = safety_factors(counts, positions, found["angle"], is_axisymmetric).repeat(counts)
        if np.count_nonzero(section.normal) == 1:
            axis = np.flatnonzero(section.normal)[0]
            positions[:, axis] = np.asarray(section.point)[axis]
        numbers = runs(np.ones_like(counts), counts)
        return Crossings(self._ids[found["line"]], numbers, positions, found["time"] * step_size, q)

    def ends(self) -> Particles:
        return Particles(self._ids, self._positions, self._steps.astype(np.int64), self._status)


def _warn_of_gaps(domain: Domain, found: Crossings, ends: Particles, steps: int) -> None:
    """Say why lines have no crossings, or no safety factor. Collective."""
    without_q, status = 0 if found.q is None else np.isnan(found.q).sum(), ends.status_codes
    counts = [len(found), without_q, (status == DONE).sum(), (status == LEFT_DOMAIN).sum()]
    crossings, without_q, idle, left = total(domain.channel, counts)
    if domain.channel.rank:
        return
    if idle:
        warn_once(
            f"some lines took {steps:,} steps without crossing the section, and ended as done; "
            "check the plane and the way that its normal points, or allow more steps"
        )
    if left and not crossings:
        warn_once(
            "no line crossed the section before it left the domain; if the field repeats, as one "
            "field period does along φ, give that axis's period"
        )
    if without_q:
        causes = f"made fewer than {LEAST_TURNS} poloidal turns (ask for more crossings)"
        if not domain.chart.is_axisymmetric:
            causes += ", or loop round a helical axis or an island, or are chaotic"
        warn_once(f"some lines have a q of NaN, since they {causes}")
