"""Hold the hook's cost to a share of the wall time, by choosing which due cycles run."""

from array import array
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

from numba.core import event

from insitu_tune.core.collective import Intracomm, greatest
from insitu_tune.hooks.clock import Warn

_MANY_SKIPPED = 100  # skipped cycles, after which the debt should have shrunk
_GROWTH, _GROWING_RUNS = 1.25, 3  # so many runs in a row, each so much dearer, are a trend


class Budget:
    """A token bucket: the hook earns `share` of the wall time from its first call, and spends it.

    A cycle runs once half of its expected cost is earned. So the share that was spent swings about
    the budget, by half a cycle's cost, and its error does not add up over the run.

    Args:
        share: None lets every cycle run.
    """

    def __init__(self, comm: Intracomm, share: float | None, warn: Warn) -> None:
        self._comm, self._share, self._warn = comm, share, warn
        self._first_call: float | None = None
        self._own = 0.0  # this rank's seconds in the hook since the ranks last compared them
        self._spent = 0.0
        self._costs = deque([0.0], maxlen=2)  # of the last runs; the lesser is expected
        self._skipped: int | None = None  # cycles since the last run; None before the first
        self._debt_after_run = 0.0
        self._has_waited, self._growing_runs = False, 0

    def charge(self, started: float) -> None:
        """Count a call, due or not, that began at `started` and ends now."""
        if self._first_call is None:
            self._first_call = started
        self._own += perf_counter() - started

    def without_compiling(self) -> AbstractContextManager[Any]:
        """Do not count compiling, which a new kind of mesh brings in its first cycle."""

        def refund(seconds: float) -> None:
            self._own -= seconds

        return event.install_timer("numba:compiler_lock", refund) if self._share else nullcontext()

    def allows(self) -> bool:
        """Whether this due cycle runs. Collective, and the answer is the same on every rank."""
        if (share := self._share) is None:
            return True
        wall = 0.0 if self._first_call is None else perf_counter() - self._first_call
        # The least time counts: a rank that came early has also waited for the simulation.
        least, wall = greatest(self._comm, array("d", (-self._own, wall)))
        self._spent, self._own = self._spent - least, 0.0
        debt = self._spent - share * wall
        if self._skipped == 0:
            self._count_run(-least)
            self._debt_after_run = debt
        if self._skipped is None or debt + (1 - share) * min(self._costs) / 2 <= 0:
            self._has_waited, self._skipped = bool(self._skipped), 0
            return True
        self._skipped += 1
        if self._skipped % _MANY_SKIPPED == 0 and debt > self._debt_after_run:
            self._warn(
                "budget too small",
                f"calls that advect nothing take more than the budget of {share:g}, so no cycle "
                "runs; call the hook less often, or raise the budget",
            )
        return False

    def _count_run(self, cost: float) -> None:
        has_grown = self._has_waited and 0 < _GROWTH * self._costs[-1] < cost
        self._growing_runs = self._growing_runs + 1 if has_grown else 0
        self._costs.append(cost)
        if self._growing_runs == _GROWING_RUNS:
            self._warn(
                "budget outgrown",
                f"each cycle costs more than the last, so the budget of {self._share:g} lets ever "
                "fewer run; for tracers, which must take the skipped cycles' steps, lengthen "
                "step_size or use fewer",
            )
