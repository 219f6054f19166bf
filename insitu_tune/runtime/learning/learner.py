"""Keep a search for each kind of workload, and start each from what is known already."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from insitu_tune.core.features import device_of
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.cycle_log.schema import NO_WORKLOAD, Cycle, log_cost
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning.search import Choice, Search
from insitu_tune.runtime.learning.space import Array, Point, Space
from insitu_tune.runtime.surrogate.oracle import Decision, LastCycle, Oracle
from insitu_tune.runtime.workload_index import WorkloadIndex, labels_of

_SAME, _CLOSE, _RELATED = math.log(2), math.log(5), math.log(30)  # distances between workloads
# A first choice may make so many times the baseline's launches: if the model was trained on this
# machine, ranks and kernel; and if not.
_LONG_REACH, _SHORT_REACH = 32, 2.01
_MOST_GAIN = 0.7  # in log cost; a greater gain that the model predicts is clipped
_PRESUMED_GAIN = 0.05  # if the model expects this of `balance`, that is the first incumbent
_RESTART = 0.01  # the forgetting between two jobs, as for `History.mark_change`
_RAN_INCUMBENT = {Reason.LEARNED, Reason.NO_EVIDENCE, Reason.MEASURE}
_RAN_INCUMBENT |= {Reason.INHERITED, Reason.RESUMED, Reason.REVERTED}


class Origin(NamedTuple):
    """Where cycles were timed. None stands for unknown."""

    machine: str | None = None
    ranks: int | None = None
    kernel: str | None = None


class Learner:
    """Chooses settings from measured cycles, starting from an oracle's scores if it has one.

    Args:
        on_model_error: Called if the oracle fails. Learning goes on without its scores.
    """

    def __init__(
        self,
        knobs: Knobs | None = None,
        oracle: Oracle | None = None,
        *,
        origin: Origin | None = None,
        variant: str = "II",
        seed: int = 0,
        on_model_error: Callable[[Exception], None] = lambda _: None,
    ) -> None:
        self._knobs, self._oracle = knobs or Knobs(None), oracle
        self._origin, self._variant = origin or Origin(), variant
        self._trust = oracle.trust(*self._origin) if oracle else 0.0
        named = oracle and oracle.card.machine.get("kernel") and self._origin.kernel
        self._reach = _LONG_REACH if self._trust == 1 and named else _SHORT_REACH
        self._random = random.Random(seed)
        self._on_model_error = on_model_error
        self._searches: WorkloadIndex[Search] = WorkloadIndex()
        self._latest = NO_WORKLOAD

    def decide(self, workload: Workload) -> Decision:
        self._latest = workload
        if not workload.particles or not workload.steps:
            return Decision(self._knobs.baseline, Reason.NO_WORK)
        caveat = None
        if (search := self._find(workload, self._origin)) is None:
            search, caveat = self._start(workload, self._origin)
        point, reason, speedup = search.choose()
        return Decision(self._knobs.decode(point), reason, speedup, caveat)

    def observe(
        self,
        settings: Settings,
        seconds: float | None,
        work: float | None = None,
        idle_share: float | None = None,
        *,
        workload: Workload | None = None,
        cut_off: bool = False,
    ) -> None:
        """Learn from a cycle, by default of the workload decided last. A failed one has no time."""
        workload = workload or self._latest
        if search := self._find(workload, self._origin):
            point = self._knobs.encode(settings)
            if seconds is None or cut_off:
                search.fail(point, cut_off, seconds)
            elif (cost := log_cost(workload, seconds, work)) is not None:
                search.observe(point, cost, seconds, idle_share)

    def resume(self, cycles: Iterable[Cycle]) -> None:
        """Learn from an earlier job's cycles, before this one's first."""
        run_ids: WeakKeyDictionary[Search, str] = WeakKeyDictionary()  # keeps no dropped search
        for cycle in cycles:
            settings = self._knobs.recognise(cycle.settings)
            if not (settings and cycle.workload.particles and cycle.workload.steps):
                continue
            origin, workload = Origin(cycle.machine, cycle.ranks, cycle.kernel), cycle.workload
            search = self._find(workload, origin) or self._start(workload, origin)[0]
            if run_ids.setdefault(search, cycle.run_id) != cycle.run_id:
                run_ids[search] = cycle.run_id
                search.restart(_RESTART)
            point = self._knobs.encode(settings)
            if cycle.seconds is None or cycle.cut_off:
                search.fail(point, cycle.cut_off, cycle.seconds)
            elif (cost := cycle.cost) is not None:
                if cycle.reason in _RAN_INCUMBENT:
                    search.adopt(point, math.log(cycle.predicted_speedup or 1))
                search.observe(point, cost, cycle.seconds, cycle.idle_share)
        for search in run_ids:
            search.restart(_RESTART)
            if search.has_compared:  # otherwise, as after jobs of one cycle, the model still leads
                search.next_choice = search.incumbent(Reason.RESUMED)

    def _find(self, workload: Workload, origin: Origin) -> Search | None:
        if not workload.particles or not workload.steps:
            return None
        return self._searches.get((labels_of(workload), origin), workload, _SAME)

    def _start(self, workload: Workload, origin: Origin) -> tuple[Search, str | None]:
        space = Space(self._knobs, workload, origin.ranks, self._variant)
        one_rank, on_gpu = origin.ranks == 1, device_of(origin.kernel) == "gpu"
        prior, labels = partial(self._prior, workload), labels_of(workload)
        search = Search(space, prior, self._random, one_rank, on_gpu)
        advice = self._consult(lambda oracle: oracle.decide(workload))
        if found := self._searches.nearest(lambda key: key == (labels, origin), workload, _RELATED):
            distance, other = found
            search.inherit(other, (distance / _RELATED) ** 2, follow=distance < _CLOSE)
            search.next_choice = search.incumbent(Reason.INHERITED)
        else:
            if found := self._searches.nearest(lambda key: key[0] == labels, workload, _RELATED):
                hint = found[1].incumbent(Reason.EXPLORE).point
                limit = _LONG_REACH * space.launches(space.baseline)
                if hint != space.baseline and space.admits(hint) and space.launches(hint) <= limit:
                    search.hint = hint
            # Unlike a size, `balance` risks little, so a prediction is enough to start with it.
            balanced = None if one_rank else space.balanced
            if balanced and (gain := -prior([balanced], None).item()) > _PRESUMED_GAIN:
                search.adopt(balanced, gain)
            if advice and advice.reason is Reason.MODEL:
                search.next_choice = self._first_step(space, balanced, workload, advice)
        self._searches.add((labels, origin), workload, search)
        return search, advice.caveat if advice else None

    def _first_step(
        self, space: Space, balanced: Point | None, workload: Workload, advice: Decision
    ) -> Choice | None:
        """Return the model's choice or, if that is too far to risk, its best within reach."""
        target = self._knobs.encode(advice.settings)
        limit = self._reach * space.launches(space.baseline)
        if space.launches(target) <= limit:
            return Choice(target, Reason.MODEL, advice.predicted_speedup or 1.0)
        starts = filter(None, (space.baseline, balanced))
        points = [p for start in starts for p in space.neighbours(start, limit, bool(balanced))]
        costs = self._log_costs(workload, points, None)
        if not points or costs.min() >= 0:
            return None
        return Choice(points[costs.argmin()], Reason.MODEL, math.exp(-costs.min()))

    def _prior(self, workload: Workload, points: Sequence[Point], waiting: float | None) -> Array:
        return self._trust * np.maximum(self._log_costs(workload, points, waiting), -_MOST_GAIN)

    def _log_costs(
        self, workload: Workload, points: Sequence[Point], waiting: float | None
    ) -> Array:
        """Return the model's log costs over the baseline. `waiting` is the baseline's share."""

        def ask(oracle: Oracle) -> Array:
            settings = [self._knobs.baseline, *map(self._knobs.decode, points)]
            last = None if waiting is None else LastCycle(self._knobs.baseline, waiting)
            costs = -np.log(oracle.speedups(workload, settings, last).clip(0.01))
            return np.asarray(np.nan_to_num(costs[1:] - costs[0], posinf=0, neginf=0))

        answer: Array | None = self._consult(ask)
        return np.zeros(len(points)) if answer is None else answer

    def _consult(self, question: Callable[[Oracle], Any]) -> Any:
        try:
            return question(self._oracle) if self._oracle else None
        except Exception as error:
            self._on_model_error(error)
            return None
