"""Judge, from the seeds and from earlier calls of the same kind, whether to run a pilot."""

import math
from typing import NamedTuple

import numpy as np

from insitu_tune.advection.mesh.interface import owners
from insitu_tune.advection.parallel.balance.pilot import sample_of
from insitu_tune.advection.parallel.balance.plan import Costs
from insitu_tune.advection.parallel.run import PodRun
from insitu_tune.core.collective import greatest, together, total

_FEW_RANKS = 4  # even seeds seldom load so few ranks unevenly
_MORE_WAITING = 0.12  # of a call's time; such a rise is worth a new pilot
_SAMPLED_SEEDS = 2048


class _Waiting(NamedTuple):
    """Shares of the ranks' time, in calls that ran unbalanced.

    Attributes:
        usual: In the call after the last pilot, which found no cure for it; 0 with no pilot.
    """

    usual: float
    last: float


class CallHistory:
    """The domain's record of calls of about this size and spread. Making one is collective.

    Attributes:
        particles: How many seeds the whole job has.
    """

    def __init__(self, run: PodRun) -> None:
        self._comm = comm = run.domain.channel
        self._entries, parameters = run.domain.layout.balance_history, run.parameters
        with together(comm):
            own = _own_seed_count(run)
        self.particles: int = len(run.seeds.positions) if run.seeds.replicated else total(comm, own)
        fullest = int(greatest(comm, np.array(own, np.int64)))
        self._imbalance = max(fullest * comm.size / max(self.particles, 1), 1)
        self._steps, self._had_pilot = self.particles * parameters.steps, False
        sizes = self.particles, parameters.steps, abs(parameters.step_size), self._imbalance**3
        self._kind = *(round(math.log2(size or 1)) for size in sizes), parameters.step_size > 0

    def is_worth_a_pilot(self, costs: Costs) -> bool:
        ranks, seconds = self._comm.size, self._steps * costs.step
        pilot = costs.pilot + costs.planning * ranks
        if seconds <= 4 * pilot:
            return False
        if self._kind in self._entries:
            waiting: _Waiting = self._entries[self._kind]
            return waiting.last > waiting.usual + _MORE_WAITING
        return self._imbalance > 1.1 or ranks > _FEW_RANKS or pilot < 0.02 * seconds / ranks

    def note_balanced_call(self) -> None:
        self._entries[self._kind] = _Waiting(usual=0.0, last=1.0)

    def note_futile_pilot(self) -> None:
        self._had_pilot = True

    def note_plain_call(self, idle_seconds: float, seconds: float) -> None:
        """Collective."""
        idle, whole = total(self._comm, [idle_seconds * 1e9, seconds * 1e9]).tolist()
        last = idle / max(whole, 1)
        before = self._entries.get(self._kind, _Waiting(0.0, 0.0))
        self._entries[self._kind] = _Waiting(last if self._had_pilot else before.usual, last)


def _own_seed_count(run: PodRun) -> int:
    """Count this rank's seeds. Where every rank has all of them, estimate those in its blocks."""
    mesh, count = run.domain.mesh, len(run.seeds.positions)
    if not run.seeds.replicated or not count:
        return count
    sample = sample_of(run.seeds.positions, min(count, _SAMPLED_SEEDS))
    return round(
        float(np.mean(owners(mesh, mesh.place(sample)[0]) == run.domain.channel.rank)) * count
    )
