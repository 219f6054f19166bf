"""The measured waiting that the oracle is given when `learn` is off."""

import math
from dataclasses import dataclass

from insitu_tune.core.features import LastCycle
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.workload_index import WorkloadIndex, labels_of

_SAME = math.log(2)  # distance between workloads
_SHIFT = 0.2  # in the idle share
_LASTING = 3  # cycles in a row


@dataclass
class _History:
    """A workload's waiting.

    Attributes:
        told: What the oracle is told.
        usual: The waiting of the first cycle after that one; None until there is one.
        shifted: How many cycles in a row have been far from `usual`.
    """

    told: LastCycle
    usual: float | None = None
    shifted: int = 0


class WaitingHistory:
    """Keeps one measured cycle for each workload, with hysteresis.

    New settings change the waiting, which would change the settings again. So the oracle is told
    of a workload's first cycle, and of a later one only when the waiting under its own choice has
    shifted and stayed so.
    """

    def __init__(self) -> None:
        self._histories: WorkloadIndex[_History] = WorkloadIndex()

    def last(self, workload: Workload) -> LastCycle | None:
        history = self._find(workload)
        return history.told if history else None

    def add(self, workload: Workload, cycle: LastCycle) -> None:
        if (history := self._find(workload)) is None:
            if workload.particles and workload.steps:
                self._histories.add(labels_of(workload), workload, _History(cycle))
        elif history.usual is None:
            history.usual = cycle.idle_share
        elif abs(cycle.idle_share - history.usual) < _SHIFT:
            history.shifted = 0
        elif history.shifted + 1 < _LASTING:
            history.shifted += 1
        else:
            history.told, history.usual, history.shifted = cycle, None, 0

    def _find(self, workload: Workload) -> _History | None:
        if not (workload.particles and workload.steps):
            return None
        return self._histories.get(labels_of(workload), workload, _SAME)
