"""Keep a search for each kind of workload, and start each from what is known already."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.cycle_log.schema import Cycle, log_cost
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning.acquisition import Trials
from insitu_tune.runtime.learning.search import Choice, Search
from insitu_tune.runtime.learning.space import Point, Space
from insitu_tune.runtime.surrogate.oracle import Decision, Oracle
from insitu_tune.runtime.workload_index import WorkloadIndex, hook_of

_SAME, _CLOSE, _RELATED = math.log(2), math.log(5), math.log(30)  # distances between workloads
_LONGEST_LEAP = 32  # times the baseline's launches, on the word of a model that is fully trusted
_MOST_GAIN, _MOST_LOSS = 0.7, 0.3  # in log cost, that a model is believed
_PRESUMED_GAIN = 0.05  # expected of `balance`, in log cost, for it to be the first incumbent
# The reasons under which a cycle runs the incumbent.
_HELD = ("learned", "no_evidence", "measure", "inherited", "resumed", "reverted")


class Origin(NamedTuple):
    """Where cycles were timed. None stands for unknown."""

    machine: str | None = None
    ranks: int | None = None
    kernel: str | None = None


class Learner:
    """Chooses settings from measured cycles, starting from an oracle's scores if it has one.

    Args:
        on_model_error: Called if the oracle fails. Learning goes on without its scores.

    Attributes:
        pending: The cycle that `observe` will end: the one that `decide` started last.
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
        self._random = np.random.default_rng(seed)
        self._on_model_error = on_model_error
        self._searches: WorkloadIndex[Search] = WorkloadIndex()
        self.pending: tuple[Workload, Search] | None = None

    def decide(self, workload: Workload) -> Decision:
        self.pending = None
        if not workload.particles or not workload.steps:
            return Decision(self._knobs.baseline, "no_work")
        caveat = None
        search = self._searches.get((hook_of(workload), self._origin), workload, _SAME)
        if search is None:
            search, caveat = self._start(workload, self._origin)
        self.pending = workload, search
        point, reason, speedup = search.choose()
        return Decision(self._knobs.decode(point), reason, speedup, caveat)

    def observe(
        self,
        settings: Settings,
        seconds: float | None,
        work: float | None = None,
        idle_share: float | None = None,
    ) -> None:
        """Learn from the pending cycle. If it failed, it has no time."""
        if self.pending:
            (workload, search), self.pending = self.pending, None
            self._tell(search, settings, seconds is None, log_cost(workload, seconds, work), False)

    def resume(self, cycles: Iterable[Cycle]) -> None:
        """Learn from an earlier job's cycles, before this one's first."""
        run_ids: WeakKeyDictionary[Search, str] = WeakKeyDictionary()  # keeps no dropped search
        for cycle in cycles:
            settings = self._knobs.recognise(cycle.settings)
            if not (settings and cycle.workload.particles and cycle.workload.steps):
                continue
            origin, workload = Origin(cycle.machine, cycle.ranks, cycle.kernel), cycle.workload
            search = self._searches.get((hook_of(workload), origin), workload, _SAME)
            search = search or self._start(workload, origin)[0]
            if run_ids.setdefault(search, cycle.run_id) != cycle.run_id:
                run_ids[search] = cycle.run_id
                search.interrupt(0.05)
            self._tell(search, settings, cycle.seconds is None, cycle.cost, cycle.reason in _HELD)
        for search in run_ids:
            search.interrupt(0.05)
            if search.has_compared:  # otherwise, as after jobs of one cycle, the model still leads
                search.opening = search.incumbent("resumed")

    def _tell(
        self, search: Search, settings: Settings, failed: bool, cost: float | None, held: bool
    ) -> None:
        if failed:
            search.fail(self._knobs.encode(settings))
        elif cost is not None:
            search.observe(self._knobs.encode(settings), cost, held)

    def _start(self, workload: Workload, origin: Origin) -> tuple[Search, str | None]:
        space = Space(self._knobs, workload, origin.ranks, self._variant)
        advice = self._consult(lambda oracle: oracle.decide(workload))
        presumed = self._presumed(workload, space)
        little_left = bool(presumed or (advice and advice.predicted_speedup == 1))
        budget_share = 1 - 0.6 * self._trust * little_left
        search = Search(Trials(space, partial(self._prior, workload), self._random), budget_share)
        hook = hook_of(workload)
        if found := self._searches.nearest(lambda key: key == (hook, origin), workload, _RELATED):
            distance, other = found
            search.inherit(
                other, inflation=0.6 * (distance / _RELATED) ** 2, follow=distance < _CLOSE
            )
            search.opening = search.incumbent("inherited")
        else:
            if found := self._searches.nearest(lambda key: key[0] == hook, workload, _RELATED):
                search.take_hints(found[1], math.log(_LONGEST_LEAP))
            if presumed:
                search.presume(presumed)
            if advice and advice.reason == "model":
                search.opening = self._first_step(space, workload, advice)
        self._searches.add((hook, origin), workload, search)
        return search, advice.caveat if advice else None

    def _presumed(self, workload: Workload, space: Space) -> Point | None:
        """Return `balance` alone if the model expects a gain: unlike a size, it risks little."""
        point = space.balanced
        return point if point and self._prior(workload, [point]).item() < -_PRESUMED_GAIN else None

    def _first_step(self, space: Space, workload: Workload, advice: Decision) -> Choice | None:
        """Return the model's choice or, if that is too far to risk, its best within reach."""
        target = self._knobs.encode(advice.settings)
        depths = space.depth(space.places([space.baseline, target]))
        limit = depths[0] + math.log(max(_LONGEST_LEAP * self._trust, 4))
        if depths[1] <= limit:
            return Choice(target, "model", advice.predicted_speedup or 1.0)
        near = space.neighbours(space.baseline)
        points = list(dict.fromkeys(near + [p for n in near for p in space.neighbours(n)]))
        costs = self._log_costs(workload, points)
        costs[space.depth(space.places(points)) > limit] = 0
        best = int(costs.argmin()) if points else None
        if best is None or costs[best] >= 0:
            return None
        return Choice(points[best], "model", math.exp(-costs[best]))

    def _prior(self, workload: Workload, points: Sequence[Point]) -> NDArray[np.float64]:
        costs: NDArray[np.float64] = self._log_costs(workload, points).clip(-_MOST_GAIN, _MOST_LOSS)
        return self._trust * costs

    def _log_costs(self, workload: Workload, points: Sequence[Point]) -> NDArray[np.float64]:
        def ask(oracle: Oracle) -> NDArray[np.float64]:
            settings = [self._knobs.baseline, *map(self._knobs.decode, points)]
            costs = -np.log(oracle.speedups(workload, settings).clip(0.01))
            return np.asarray(costs[1:] - costs[0])

        answer: NDArray[np.float64] | None = self._consult(ask)
        return np.zeros(len(points)) if answer is None else answer

    def _consult(self, question: Callable[[Oracle], Any]) -> Any:
        try:
            return question(self._oracle) if self._oracle else None
        except Exception as error:
            self._on_model_error(error)
            return None
