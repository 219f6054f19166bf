"""Online search for one workload: runs the best known settings, and now and then a trial."""

import copy
import math
import random
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from insitu_tune.runtime.learning.acquisition import Acquisition
from insitu_tune.runtime.learning.budget import TrialBudget
from insitu_tune.runtime.learning.cost_model import CostModel, Forecast
from insitu_tune.runtime.learning.history import History, Samples
from insitu_tune.runtime.learning.incumbent import Incumbent
from insitu_tune.runtime.learning.space import STRIDE, Array, Candidates, Point, Space

# The trained model's log costs of some points, given the baseline's share of waiting if known.
Advice = Callable[[Sequence[Point], float | None], Array]

_SETTLING, _LONG_SETTLING = 3, 8  # cycles before a first trial; the second if they scatter,
_SCATTERED = 0.2  # by this much in log cost, so that a period can show
_MOST_IN_ROW = 3  # trials
_SHORTEST_REST, _LONGEST_REST = 16, 48  # cycles before looking again, when no trial would pay
_FIRST_RECHECK, _RECHECK, _RECHECK_PER_GAIN = 16, 95, 500  # cycles between runs of the baseline
_LEAST_WAIT = 0.04  # under which no built-in setting has anything to win
_DECISION_SECONDS, _MOST_FEE = 0.001, 0.1  # choosing a trial takes time, which short cycles feel
_CUT_OFF_LEAD = 0.2  # assumed over a baseline that does not finish

# Evidence: z is a gain in its standard deviations. Gains are in log time.
_LEAVE_Z, _LEAVE_GAIN, _STAY_GAIN = 2.0, 0.025, 0.01  # to leave the baseline; to stay away
_MISS_Z = 0.03
_STAY_Z, _RECHECK_Z = 1.0, 2.0
_SWAP_Z = 0.2  # to go from one tuned point to another
_SURPRISE_Z = 3.8  # a trial that is so much faster than expected shows a change
_SHIFT, _LEVEL_ONLY = 0.5, 0.1  # the forgetting at a change; if the waiting stayed the same


class Choice(NamedTuple):
    point: Point
    reason: str
    speedup: float  # expected, over the baseline


class Search:
    """Joins the history, the cost model, the acquisition, the budget and the incumbent.

    `observe` only stores and counts, so a log is replayed quickly. `choose` fits the cost model,
    and only when it may make a trial or has one to judge.

    Args:
        alone: The job has one rank, so `balance` is tried only if waiting is reported.
        lanes: As for `CostModel`.

    Attributes:
        opening: What to choose in the next cycle, in place of the usual.
        hint: A point to try early.
        has_compared: Whether anything has been timed against the incumbent.
    """

    def __init__(
        self, space: Space, advice: Advice, draw: random.Random, alone: bool, lanes: bool
    ) -> None:
        self.opening: Choice | None = None
        self.hint: Point | None = None
        self.has_compared = False
        self._space, self._baseline, self._advice, self._draw = space, space.baseline, advice, draw
        self._alone, self._lanes = alone, lanes
        self._history, self._budget = History(), TrialBudget()
        self._cost_model, self._incumbent = CostModel(space, lanes), Incumbent(space.baseline)
        self._failures = _Failures()
        self._candidates: tuple[object, Candidates] | None = None  # and what they were made for
        self._baseline_share: float | None = None  # of waiting
        self._doubt = 0.0
        self._unjudged: _Trial | None = None
        self._settling, self._trials_in_row, self._fee = _SETTLING, 0, 0.0
        self._look_at, self._rest, self._recheck_at = 0, 0, math.inf

    def incumbent(self, reason: str) -> Choice:
        return Choice(self._incumbent.point, reason, math.exp(self._incumbent.lead))

    def adopt(self, point: Point, lead: float) -> None:
        """Make `point` the incumbent, with this log speedup over the baseline."""
        if point == self._baseline:
            self._recheck_at, lead = math.inf, 0.0
        elif not self._tuned:
            self._recheck_at = self._history.clock + _FIRST_RECHECK * self.has_compared
        if point != self._incumbent.point:
            self._incumbent, self._trials_in_row = Incumbent(point), _MOST_IN_ROW
            self._look_at = self._rest = 0
        self._incumbent.lead = lead

    def inherit(self, other: "Search", forgetting: float, follow: bool) -> None:
        """Start from the history of `other`; with `follow`, from its incumbent too."""
        self._history = copy.deepcopy(other._history)
        self._history.keep(self._space.admits)
        self._failures.barred.extend(other._failures.barred)
        self.has_compared = other.has_compared
        if follow and self._space.admits(other._incumbent.point):
            self.adopt(other._incumbent.point, other._incumbent.lead)
            self._recheck_at = other._recheck_at
        self.restart(forgetting)

    def restart(self, forgetting: float) -> None:
        """Expect a new level: the next cycles may be on other nodes, or of another size."""
        self._history.restart(forgetting)
        self._incumbent = Incumbent(self._incumbent.point, self._incumbent.lead)
        self._settling, self._look_at, self._unjudged = _SETTLING, 0, None
        self._budget = TrialBudget()

    def choose(self) -> Choice:
        if self.opening:
            choice, self.opening = self.opening, None
            return choice
        if self._failures.baseline_cut_off and not self._tuned:
            return self._rescue()
        if self._settling:
            return self.incumbent("measure")
        if self._trials_in_row < _MOST_IN_ROW:
            if self._history.clock >= self._recheck_at:
                return Choice(self._baseline, "recheck", 1.0)
            due = self._history.clock >= self._look_at and not self._incumbent.suspicious
            if due and (choice := self._look()):
                return choice
        return self.incumbent("learned" if self._tuned else "no_evidence")

    def observe(self, point: Point, cost: float, seconds: float, idle_share: float | None) -> None:
        """Learn from a cycle's log cost for a unit of work."""
        if point == self._baseline:
            self._failures.baseline_cut_off, self._baseline_share = False, idle_share
            self._plan_recheck()
        elif self._failures.baseline_cut_off and not self._tuned:
            self.has_compared = True
            self.adopt(point, _CUT_OFF_LEAD)
        self._failures.counts.clear()
        wait = math.nan if idle_share is None else -math.log(max(1 - idle_share, 0.01))
        cost, wait = self._history.add(point, cost, wait)
        self._budget.earn(self._incumbent.lead)
        if point == self._incumbent.point:
            self._trials_in_row, self._fee = 0, min(_DECISION_SECONDS / seconds, _MOST_FEE)
            self._observe_incumbent(cost, wait)
            return
        self._unjudged = _Trial(point, self._history.clock - 1)
        self._look_at = self._rest = 0
        if not self._settling:  # a model's opening has nothing to be compared with yet
            self.has_compared, self._trials_in_row = True, self._trials_in_row + 1

    def fail(self, point: Point, cut_off: bool) -> None:
        """Bar a point that failed. The incumbent has worked before, so it gets two chances."""
        failures = self._failures
        self._history.clock += 1
        self._trials_in_row = _MOST_IN_ROW
        failures.counts[point] += 1
        if point == self._incumbent.point and failures.counts[point] == 1:
            return
        if point == self._baseline:
            failures.baseline_cut_off |= cut_off
            self._plan_recheck()
        elif self._tuned or not (
            cut_off and failures.baseline_cut_off
        ):  # else the limit is at fault
            failures.barred.append(point)
            if point == self._incumbent.point:
                self.adopt(self._baseline, 0.0)
                self.opening = self.incumbent("reverted")

    @property
    def _tuned(self) -> bool:
        return self._incumbent.point != self._baseline

    def _observe_incumbent(self, cost: float, wait: float) -> None:
        history, costs = self._history, self._incumbent.costs
        if shift := self._incumbent.add(cost, wait, history.noise):
            level_only = shift.same_wait and not (self._lanes or self._space.has_declared)
            history.mark_change(shift.ago, True, _LEVEL_ONLY if level_only else _SHIFT)
            self._look_at = self._rest = 0
            self._budget.misses *= level_only
            if self._tuned:
                self.opening = Choice(self._baseline, "drift", 1.0)
        if self._settling:
            self._settling -= 1
            if not self._settling and len(costs) > 1 and abs(cost - costs[-2]) > _SCATTERED:
                self._settling = max(_LONG_SETTLING - history.clock, 0)
            if not self._settling:
                history.refresh()

    def _look(self) -> Choice | None:
        """Judge the last trial, and return a new incumbent or the next trial, if there is one."""
        trial, self._unjudged = self._unjudged, None
        space, wait = self._space, self._incumbent.wait
        overhead = space.launches(self._incumbent.point) > 1
        if trial or overhead or space.has_declared or self._sizes_may_gain(wait):
            candidates, samples, forecast = self._fit(wait)
            if trial and trial.point in samples.points:
                own = len(samples.points) - 1 - samples.points[::-1].index(trial.point)
                if trial.point != self._baseline:
                    self._budget.pay(forecast.loss(candidates.rows[trial.point], own))
                if forecast.surprises[own] < -_SURPRISE_Z:  # no spike is fast
                    self._history.mark_change(self._history.clock - trial.cycle, False, _SHIFT)
                    candidates, samples, forecast = self._fit(wait)
            acquisition = Acquisition(candidates, samples, forecast, self._history.noise[0])
            if choice := self._choose_among(candidates, forecast, acquisition):
                return choice
        self._rest = min(max(2 * self._rest, _SHORTEST_REST), _LONGEST_REST)
        self._look_at = self._history.clock + self._rest
        return None

    def _sizes_may_gain(self, wait: float | None) -> bool:
        """Whether more launches may gain: only if ranks wait, or lanes do."""
        return wait is None or wait >= _LEAST_WAIT or self._lanes

    def _fit(self, wait: float | None) -> tuple[Candidates, Samples, Forecast]:
        samples, space, incumbent = self._history.samples(), self._space, self._incumbent.point
        known = dict.fromkeys([incumbent, self._baseline, self.hint or incumbent, *samples.points])
        reach = space.launches(incumbent)
        if self._sizes_may_gain(wait):
            reach = STRIDE * max(map(space.launches, known))
        balance = not self._alone if wait is None else wait >= _LEAST_WAIT
        share = self._baseline_share
        key = incumbent, reach, balance, share is None or round(5 * share)
        made_for, candidates = self._candidates or (None, None)
        if candidates is None or made_for != key or not known.keys() <= candidates.rows.keys():
            points = list(known | dict.fromkeys(space.neighbours(incumbent, reach, balance)))
            candidates = space.candidates(points, self._advice(points, share))
            self._candidates = key, candidates
        noise = self._history.noise
        return candidates, samples, self._cost_model.forecast(samples, noise, candidates, wait)

    def _choose_among(
        self, candidates: Candidates, forecast: Forecast, acquisition: Acquisition
    ) -> Choice | None:
        (gains, deviations), runs, rows = forecast.moments(), acquisition.runs, candidates.rows
        allowed = np.array([point not in self._failures.barred for point in candidates.points])
        lead = -gains.item(rows[self._baseline])
        if self._failures.baseline_cut_off:
            allowed[rows[self._baseline]], lead = False, max(lead, _CUT_OFF_LEAD)
        allowed[0], self._incumbent.lead = False, lead
        self._doubt = deviations.item(rows[self._baseline])
        if self._tuned and lead - _STAY_Z * self._doubt < _STAY_GAIN:
            self.adopt(self._baseline, 0.0)
            return self.incumbent("reverted")
        z, least_runs = (_SWAP_Z, 1) if self._tuned else (_LEAVE_Z + _MISS_Z * self._budget.misses, 2)
        eligible = allowed & (runs >= least_runs) & (gains + lead > _LEAVE_GAIN)
        margins = (gains - z * deviations) * eligible
        if margins[best := int(margins.argmax())] > 0:
            self.adopt(candidates.points[best], lead + gains.item(best))
            return self.incumbent("learned")

        # `balance` may gain most and loses little, so it does not wait its turn. Nor does a hint.
        first = (self._space.balanced, self.hint)
        untried = [rows[p] for p in first if p in rows and allowed[rows[p]] and not runs[rows[p]]]
        row = (
            untried[0]
            if untried
            else acquisition.best(allowed, self._budget.balance, lead, self._fee + self._budget.fee)
        )
        if row is None:
            return None
        point = candidates.points[row]
        self.hint = None if point == self.hint else self.hint
        reason = "recheck" if point == self._baseline else "confirm" if runs[row] else "explore"
        return Choice(point, reason, math.exp(lead + gains[row]))

    def _rescue(self) -> Choice:
        """While the baseline is cut off, give every second cycle to a point that may finish."""
        space, counts = self._space, self._failures.counts
        points = space.neighbours(self._baseline, STRIDE**3, not self._alone)
        points = [point for point in points if point not in self._failures.barred]
        if not points or 2 * counts[self._baseline] <= counts.total() + 1:
            return self.incumbent("measure")
        candidates = space.candidates(points, self._advice(points, None))
        costs = candidates.advice - candidates.hopes + 0.005 * candidates.launches
        best = min(range(len(points)), key=lambda row: (counts[points[row]], costs[row]))
        return Choice(points[best], "explore", 1.0)

    def _plan_recheck(self) -> None:
        """Plan the baseline's next run. A small gain is more often an illusion, and cheap to check.

        The gap is random, so that it does not fall in step with a periodic cost.
        """
        if self._tuned:
            sure = self._incumbent.lead - _RECHECK_Z * self._doubt
            gap = min(max(_RECHECK_PER_GAIN * sure, _FIRST_RECHECK), _RECHECK)
            self._recheck_at = self._history.clock + gap * self._draw.uniform(0.75, 1)


class _Trial(NamedTuple):
    point: Point
    cycle: int


class _Failures:
    """What is known of the cycles that gave no time.

    Attributes:
        barred: The points that are not run again.
        counts: Each point's failures since a cycle was last timed.
        baseline_cut_off: The baseline runs into a time limit.
    """

    def __init__(self) -> None:
        self.barred: deque[Point] = deque(maxlen=96)
        self.counts: Counter[Point] = Counter()
        self.baseline_cut_off = False
