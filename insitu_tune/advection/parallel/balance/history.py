"""Remember the last call of each kind: its plan, and how long the ranks waited.

Any plan gives the right answer, so a call may use an old one. That can only make it slower.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of
from insitu_tune.advection.mesh.domain import Domain
from insitu_tune.advection.mesh.interface import owners
from insitu_tune.advection.mesh.rectilinear import END, START
from insitu_tune.advection.parallel.balance.pilot import sample_of
from insitu_tune.advection.parallel.balance.pilot_rule import PILOTS_A_PLAN, CallSize
from insitu_tune.advection.parallel.balance.plan import Costs
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.core.collective import greatest, together, total

_MOVED = 0.05  # of the domain; seeds whose centre is this far from the pilot's make a new kind
_SAMPLED_SEEDS, _SCALE = 1024, 1 << 16


class _Entry(NamedTuple):
    """What is known of one kind of call.

    Attributes:
        centre: Of the seeds at the last pilot, in the unit cube.
        usual: The share of the ranks' time spent waiting after that pilot; 0 with no pilot.
        waiting: That share in the last call.
        stale_in: The seconds of waiting after which a pilot runs again, plan or no plan.
    """

    centre: list[float]
    copy_layout: Any = None
    usual: float = 0.0
    waiting: float = 0.0
    stale_in: float = math.inf


class CallHistory:
    """The domain's record of calls of about this size and spread. Making one is collective.

    Attributes:
        particles: How many seeds the whole job has.
        fullest: The most seeds that a rank has.
        item_size: The most bytes that a value has on any rank.
        copy_layout: This rank's part in the plan that the last such call followed, if any.
    """

    def __init__(self, run: PodRun, levels: Sequence[Domain]) -> None:
        self._comm = comm = run.domain.channel
        self._entries, parameters = run.domain.layout.balance_history, run.parameters
        with together(comm):
            own, moments = _own_seeds(run)
            # Values that have been interpolated onto the domain's points need all of float64.
            may_regrid = len(levels) > 1 and any(level.kind == "refined" for level in levels)
            widest = 8 if may_regrid or run.domain.watched else max(n.item_size for n in levels)
            sizes = np.array([own, widest], np.int64)
        count, *sums = total(comm, [own, *(own * _SCALE * each for each in moments)]).tolist()
        self.fullest, self.item_size = greatest(comm, sizes).tolist()
        self.particles: int = len(run.seeds.positions) if run.seeds.replicated else count
        moments = [each / (_SCALE * max(count, 1)) for each in sums]
        self._centre = moments[:3]
        volume = math.prod(  # of a box with these variances
            abs(12 * (moments[3 + a] - moments[a] ** 2)) ** 0.5
            for a, axis in enumerate(run.domain.axes)
            if not axis.flat
        )
        imbalance = max(self.fullest * comm.size / max(self.particles, 1), 1)
        self._call = CallSize(comm.size, self.particles, parameters.steps, imbalance, volume)
        scales = self.particles, parameters.steps, abs(parameters.step_size), imbalance**3
        self._kind = *(round(math.log2(each or 1)) for each in scales), parameters.step_size > 0
        self._last: _Entry | None = self._entries.get(self._kind)
        if self._last and math.dist(self._last.centre, self._centre) > _MOVED:
            self._last = None
        self.copy_layout = self._last.copy_layout if self._last else None

    def is_worth_a_pilot(self, costs: Costs) -> bool:
        call, last = self._call, self._last
        if last is None:
            return call.is_worth_a_first_pilot(costs)
        if last.stale_in <= 0:
            return not call.is_too_short(costs)
        return call.is_worth_another(costs, last.waiting, last.usual, last.copy_layout is not None)

    def note(self, copy_layout: object, pilot: float, idle: float, whole: float) -> None:
        """Remember a call, from this rank's seconds in any pilot, and after it. Collective."""
        sums = total(self._comm, [1e9 * pilot, 1e9 * idle, 1e9 * whole]).tolist()
        pilot, idle, whole = (each / 1e9 for each in sums)
        waiting, entry = idle / max(whole, 1e-9), self._last or _Entry(self._centre)
        if pilot:
            entry = _Entry(self._centre, usual=waiting, stale_in=pilot * PILOTS_A_PLAN)
        self._entries[self._kind] = entry._replace(
            copy_layout=copy_layout, waiting=waiting, stale_in=entry.stale_in - idle
        )


def _own_seeds(run: PodRun) -> tuple[int, list[float]]:
    """Return this rank's count of seeds, and their means and mean squares in the unit cube.

    Where every rank has all the seeds, the count is an estimate of those in its blocks.
    """
    mesh, count, sums = run.domain.mesh, len(run.seeds.positions), np.zeros(6)
    sample = sample_of(run.seeds.positions, min(count, _SAMPLED_SEEDS))
    if run.seeds.replicated and count:
        share = np.mean(owners(mesh, mesh.place(sample)[0]) == run.domain.channel.rank)
        count = round(count * share)
    add_moments(mesh.frame, sample, sums)
    return count, sums.tolist()


def _add_moments(frame: Any, positions: Any, sums: Any) -> None:
    for axis in range(3):
        start, end = frame[START, axis], frame[END, axis]
        for n in range(len(positions)):
            x = (positions[n, axis] - start) / (end - start)
            x = min(x, 1.0) if x > 0 else 0.0  # NaN goes too
            sums[axis] += x / len(positions)
            sums[3 + axis] += x * x / len(positions)


add_moments = EntryPoint(_add_moments, *[array_of(np.float64, 2)] * 2, array_of(np.float64))
