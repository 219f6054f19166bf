"""Judge, from the seeds and the last call of the same kind, whether to run a pilot.

Any plan gives the right answer, so a call may use an old one. It can only be slower for that.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.interface import owners
from insitu_tune.advection.parallel.balance.pilot import route_count, sample_of
from insitu_tune.advection.parallel.balance.plan import Costs, Plan
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.core.collective import greatest, together, total

_FEW_RANKS = 4  # even seeds seldom load so few ranks unevenly
_BUNCHED = 0.25  # of the domain's volume; seeds in less tend to travel together
_MORE_WAITING = 0.12  # of a call's time; such a rise is worth a new pilot
_PILOT_SHARE = 0.02  # of the time, that may go on pilots for which there is no sign of need
_MOVED = 0.05  # of the domain; seeds whose centre is this far from the pilot's make a new kind
_SAMPLED_SEEDS, _SCALE = 1024, 1 << 16


class _Entry(NamedTuple):
    """What is known of one kind of call.

    Attributes:
        centre: Of the seeds at the last pilot, in the unit cube.
        usual: The share of the ranks' time spent waiting after that pilot; 0 with no pilot.
        waiting: That share in the last call.
        stale_in: The seconds of calls after which `plan` is made again.
    """

    centre: NDArray[np.float64]
    plan: Plan | None = None
    usual: float = 0.0
    waiting: float = 0.0
    stale_in: float = math.inf


class CallHistory:
    """The domain's record of calls of about this size and spread. Making one is collective.

    Attributes:
        particles: How many seeds the whole job has; and `fullest`, the most that a rank has.
        plan: The one that the last such call followed.
    """

    def __init__(self, run: PodRun) -> None:
        self._comm = comm = run.domain.channel
        self._entries, parameters = run.domain.layout.balance_history, run.parameters
        with together(comm):
            own, moments = _own_seeds(run)
        count, *sums = total(comm, [own, *(own * _SCALE * moments)]).tolist()
        self.particles: int = len(run.seeds.positions) if run.seeds.replicated else count
        self._centre, squares = np.divide(sums, _SCALE * max(count, 1)).reshape(2, 3)
        widths = np.sqrt(abs(12 * (squares - self._centre**2)))  # of a box with these variances
        self._volume = widths[[not axis.flat for axis in run.domain.axes]].prod()
        self.fullest = int(greatest(comm, np.array(own, np.int64)))
        self._imbalance = max(self.fullest * comm.size / max(self.particles, 1), 1)
        self._steps = self.particles * parameters.steps
        sizes = self.particles, parameters.steps, abs(parameters.step_size), self._imbalance**3
        self._kind = *(round(math.log2(size or 1)) for size in sizes), parameters.step_size > 0
        self._last: _Entry | None = self._entries.get(self._kind)
        if self._last and np.abs(self._last.centre - self._centre).max() > _MOVED:
            self._last = None
        self.plan = self._last.plan if self._last else None

    def is_worth_a_pilot(self, costs: Costs) -> bool:
        ranks, seconds = self._comm.size, self._steps * costs.step
        pilot = costs.pilot + costs.planning * ranks
        if seconds <= 4 * pilot:
            return False
        if last := self._last:
            return last.waiting > last.usual + _MORE_WAITING or last.stale_in <= 0
        # Its routes count in full, since they may all be on one rank at a time.
        pilot += seconds * route_count(self.particles, ranks) / self.particles
        is_cheap = pilot < _PILOT_SHARE * seconds / ranks
        return self._imbalance > 1.1 or self._volume < _BUNCHED or ranks > _FEW_RANKS or is_cheap

    def note(self, plan: Plan | None, pilot: float, idle: float, whole: float) -> None:
        """Remember a call by this rank's seconds: in the pilot, if any, and after. Collective."""
        pilot, idle, whole = total(self._comm, [1e9 * pilot, 1e9 * idle, 1e9 * whole]) / 1e9
        waiting, entry = idle / max(whole, 1e-9), self._last or _Entry(self._centre)
        if pilot:
            stale_in = pilot / _PILOT_SHARE if plan else math.inf
            entry = _Entry(self._centre, usual=waiting, stale_in=stale_in)
        self._entries[self._kind] = entry._replace(
            plan=plan, waiting=waiting, stale_in=entry.stale_in - whole
        )


def _own_seeds(run: PodRun) -> tuple[int, NDArray[np.float64]]:
    """Return this rank's count of seeds, and their means and mean squares in the unit cube.

    Where every rank has all the seeds, the count is an estimate of those in its blocks.
    """
    mesh, count = run.domain.mesh, len(run.seeds.positions)
    if not count:
        return 0, np.zeros(6)
    sample = sample_of(run.seeds.positions, min(count, _SAMPLED_SEEDS))
    if run.seeds.replicated:
        count = round(
            count * np.mean(owners(mesh, mesh.place(sample)[0]) == run.domain.channel.rank)
        )
    low, high = run.domain.bounds
    inside = np.fmin(np.fmax(sample.T.copy(), low[:, None]), high[:, None])  # NaN goes too
    unit = (inside - low[:, None]) / np.where(high > low, high - low, 1)[:, None]
    return count, np.concatenate([unit, unit * unit]).mean(axis=1)
