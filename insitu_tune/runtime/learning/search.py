"""Online search for one workload: runs the best known settings, and now and then a trial."""

import copy
import math
import random
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.learning.acquisition import Acquisition
from insitu_tune.runtime.learning.budget import TrialBudget
from insitu_tune.runtime.learning.cost_model import CostModel, Forecast
from insitu_tune.runtime.learning.failures import Failures
from insitu_tune.runtime.learning.history import History, Samples
from insitu_tune.runtime.learning.incumbent import Incumbent, Shift
from insitu_tune.runtime.learning.schedule import Schedule
from insitu_tune.runtime.learning.space import STRIDE, Array, Candidates, Point, Space

# The trained model's log costs of some points, given the baseline's share of waiting if known.
Advice = Callable[[Sequence[Point], float | None], Array]

_LEAST_WAIT = 0.04  # with a smaller wait, no built-in setting has anything to gain
_DECISION_SECONDS, _MOST_DECISION_SHARE = 0.004, 0.05  # the assumed cost of choosing a trial
_QUARANTINE_LOSS = math.log(6)  # a trial that is so much slower than the incumbent is no spike
_CUT_OFF_LEAD, _CUT_OFF_LOSS = 0.2, 0.5  # assumed of a baseline, and of a trial, that is cut off

# Evidence: z is a gain in its standard deviations. Gains are in log time.
_LEAVE_GAIN, _LEAVE_Z = 0.025, 2.0  # to leave the baseline
_Z_PER_MISS = 0.03  # is added, since each trial is one more chance of a fluke
_STAY_GAIN, _STAY_Z = 0.01, 1.0  # to stay away from it
_SWAP_Z = 0.4  # to go from one tuned point to another
# A trial that beats its forecast by this z shows a change in the costs. Within so many cycles of
# the start or of the last change, it shows only a great gain.
_SURPRISE_Z, _SURPRISE_GAP = 2.9, 10
_MOST_FORGETTING, _LEAST_FORGETTING = 0.5, 0.05  # at a change; see `History.mark_change`
_CALM, _FAR = 100, 0.3  # a shift counts in full after so many cycles without one, or such a wait


class Choice(NamedTuple):
    point: Point
    reason: Reason
    speedup: float  # expected, over the baseline


class _Trial(NamedTuple):
    point: Point
    cycle: int
    cost: float


class Search:
    """Chooses one workload's points. Call `choose` before a cycle, and `observe` or `fail` after.

    `observe` only stores and counts, so a log is replayed quickly. `choose` fits the cost model
    only when a trial may be made, or has to be judged.

    Args:
        one_rank: The job has one rank, so `balance` is tried only if waiting is reported.
        on_gpu: As for `CostModel`.

    Attributes:
        next_choice: If set, it overrides the next cycle's usual choice.
        hint: A point to try early.
        has_compared: Whether a trial was timed against the incumbent, or a first choice lost.
    """

    def __init__(
        self, space: Space, advice: Advice, draw: random.Random, one_rank: bool, on_gpu: bool
    ) -> None:
        self.next_choice: Choice | None = None
        self.hint: Point | None = None
        self.has_compared = False
        self._space, self._baseline, self._advice = space, space.baseline, advice
        self._one_rank, self._on_gpu = one_rank, on_gpu
        self._history, self._budget, self._schedule = History(), TrialBudget(), Schedule(draw)
        self._cost_model, self._incumbent = CostModel(space, on_gpu), Incumbent(space.baseline)
        self._failures = Failures()
        self._candidates: tuple[object, Candidates] | None = None  # and what they were made for
        self._baseline_share: float | None = None  # of waiting
        self._unjudged: _Trial | None = None
        self._seconds: float | None = None  # of the incumbent's last cycle

    def incumbent(self, reason: Reason) -> Choice:
        return Choice(self._incumbent.point, reason, math.exp(self._incumbent.lead))

    def adopt(self, point: Point, lead: float) -> None:
        """Make `point` the incumbent, with this log speedup over the baseline."""
        if point != self._incumbent.point:
            if not self._tuned:
                self._schedule.leave_baseline(self._history.clock, self.has_compared)
            self._incumbent = Incumbent(point)
            self._schedule.end_trials()
            self._schedule.reset_backoff()
        self._incumbent.lead = lead if self._tuned else 0.0

    def inherit(self, other: "Search", forgetting: float, follow: bool) -> None:
        """Start from the history of `other`; with `follow`, from its incumbent too."""
        self._history = copy.deepcopy(other._history)
        self._history.keep(self._space.admits)
        self._failures.inherit(other._failures)
        self.has_compared = other.has_compared
        if follow and self._space.admits(other._incumbent.point):
            self.adopt(other._incumbent.point, other._incumbent.lead)
        self._schedule = copy.copy(other._schedule)
        self.restart(forgetting)

    def restart(self, forgetting: float) -> None:
        """Expect a new level: the next cycles may be on other nodes, or of another size."""
        self._history.restart(forgetting)
        self._schedule.restart()
        if not self.has_compared:  # as after an untuned job, which timed only the baseline
            self._schedule.leave_baseline(self._history.clock, compared=False)
        self._incumbent = Incumbent(self._incumbent.point, self._incumbent.lead)
        self._budget, self._unjudged = TrialBudget(), None

    def choose(self) -> Choice:
        schedule, now, tuned = self._schedule, self._history.clock, self._tuned
        if tuned and schedule.baseline_overdue(now):
            return Choice(self._baseline, Reason.RECHECK, 1.0)
        if self.next_choice:
            choice, self.next_choice = self.next_choice, None
            return choice
        if self._failures.baseline_cut_off and not tuned:
            return self._choose_while_cut_off()
        if schedule.settling:
            return self.incumbent(Reason.MEASURE)
        if tuned and schedule.recheck_due(now):
            return Choice(self._baseline, Reason.RECHECK, 1.0)
        may_fit = schedule.may_fit(now) and not self._incumbent.suspicious
        if may_fit and (found := self._fit_and_choose()):
            return found
        return self.incumbent(Reason.LEARNED if tuned else Reason.NO_EVIDENCE)

    def observe(self, point: Point, cost: float, seconds: float, idle_share: float | None) -> None:
        """Learn from a cycle's log cost for a unit of work."""
        if point == self._baseline:
            self._failures.baseline_cut_off, self._baseline_share = False, idle_share
            self._schedule.after_baseline(self._history.clock, self._incumbent.sure_lead)
        elif self._failures.baseline_cut_off and not self._tuned:
            self.has_compared = True
            self.adopt(point, _CUT_OFF_LEAD)
        self._failures.counts.clear()
        wait = math.nan if idle_share is None else -math.log(max(1 - idle_share, 0.01))
        cost, wait = self._history.add(point, cost, wait)
        waiting_shows_gains = idle_share is not None and not self._gains_without_waiting
        self._budget.earn(self._incumbent.lead, waiting_shows_gains)
        if point == self._incumbent.point:
            self._seconds = seconds
            self.has_compared |= bool(self._unjudged and self._unjudged.cost > cost)
            self._observe_incumbent(cost, wait)
        else:
            self._unjudged = _Trial(point, self._history.clock - 1, cost)
            if (usual := self._incumbent.last_cost) is not None and cost - usual > _QUARANTINE_LOSS:
                self._quarantine(point, math.expm1(cost - usual))
            self.has_compared |= not self._schedule.settling  # a first choice has no reference
            self._schedule.after_trial()

    def fail(self, point: Point, cut_off: bool, seconds: float | None) -> None:
        """Bar a point that failed. The incumbent has worked before, so it gets two chances."""
        failures, incumbent = self._failures, self._incumbent
        if point == self._baseline:
            self._schedule.after_baseline(self._history.clock, incumbent.sure_lead)
            failures.unbar_incumbent()
        self._history.clock += 1
        self._schedule.end_trials()
        failures.counts[point] += 1
        if point == incumbent.point and failures.counts[point] == 1:
            return
        limit_too_tight = cut_off and failures.baseline_cut_off and not self._tuned
        if point == self._baseline:
            failures.baseline_cut_off |= cut_off
        elif not limit_too_tight:
            failures.barred.append(point)
            if point == incumbent.point:
                self.adopt(self._baseline, 0.0)
                self.next_choice = self.incumbent(Reason.REVERTED)
            elif cut_off:
                self._budget.pay(_CUT_OFF_LOSS)
                if seconds and self._seconds:
                    self._quarantine(point, seconds / self._seconds - 1)

    def _quarantine(self, point: Point, loss: float) -> None:
        if point != self._baseline:
            launches = map(self._space.launches, (point, self._incumbent.point))
            self._failures.quarantine(point, loss, self._history.clock, *launches)

    @property
    def _decision_share(self) -> float:
        """The share of a cycle that choosing a trial takes."""
        return min(_DECISION_SECONDS / (self._seconds or math.inf), _MOST_DECISION_SHARE)

    @property
    def _tuned(self) -> bool:
        return self._incumbent.point != self._baseline

    @property
    def _gains_without_waiting(self) -> bool:
        """Whether a gain may appear that the reported waiting does not show."""
        return self._on_gpu or self._space.has_declared

    def _observe_incumbent(self, cost: float, wait: float) -> None:
        history, schedule, incumbent = self._history, self._schedule, self._incumbent
        step = 0.0 if incumbent.last_cost is None else cost - incumbent.last_cost
        if shift := incumbent.add(cost, wait, history.noise):
            self._respond_to_shift(shift)
        was_settling = schedule.settling
        schedule.after_incumbent(history.clock, step, not math.isnan(wait))
        if was_settling and not schedule.settling:
            history.refresh()

    def _respond_to_shift(self, shift: Shift) -> None:
        """Forget in proportion to how likely it is that the settings' own costs have changed.

        A shift soon after another is more often a restless machine, unless the waiting moved far.
        """
        calm = min(self._history.since_shift / _CALM, 1.0) ** 2
        changed = renewal = calm
        if shift.wait is not None:
            changed = min(max(calm * (shift.wait != 0), (shift.wait / _FAR) ** 2), 1.0)
            renewal = changed * (shift.wait > 0)
            if self._gains_without_waiting:
                changed, renewal = max(changed, calm), max(renewal, calm)
        forgetting = max(_MOST_FORGETTING * changed, _LEAST_FORGETTING)
        self._history.mark_change(shift.ago, True, forgetting)
        self._budget.renew(renewal)
        self._schedule.reset_backoff()
        if self._tuned and (max(changed, calm) > 0.5 or shift.cost > self._incumbent.lead / 2):
            self.next_choice = Choice(self._baseline, Reason.DRIFT, 1.0)

    def _fit_and_choose(self) -> Choice | None:
        """Judge the last trial, and return a new incumbent or the next trial, if there is one."""
        trial, self._unjudged = self._unjudged, None
        space, history, wait = self._space, self._history, self._incumbent.wait
        overhead = space.launches(self._incumbent.point) > 1
        if trial or overhead or space.has_declared or self._sizes_may_gain(wait):
            candidates, samples, forecast = self._fit(wait)
            if trial and trial.point in samples.points:
                own = len(samples.points) - 1 - samples.points[::-1].index(trial.point)
                if trial.point != self._baseline:
                    loss = forecast.loss(candidates.rows[trial.point], own)
                    self._budget.pay(loss + self._decision_share)
                if forecast.surprises[own] < -_SURPRISE_Z and history.since_shift > _SURPRISE_GAP:
                    history.mark_change(history.clock - trial.cycle, False, _MOST_FORGETTING)
                    candidates, samples, forecast = self._fit(wait)
            acquisition = Acquisition(candidates, samples, forecast, history.noise[0].deviation)
            if choice := self._choose_among(candidates, forecast, acquisition):
                return choice
        self._schedule.back_off(history.clock)
        return None

    def _sizes_may_gain(self, wait: float | None) -> bool:
        """Whether more launches may gain: only if ranks wait, or a GPU's lanes may be idle."""
        return wait is None or wait >= _LEAST_WAIT + self._decision_share or self._on_gpu

    def _fit(self, wait: float | None) -> tuple[Candidates, Samples, Forecast]:
        samples, space, incumbent = self._history.samples(), self._space, self._incumbent.point
        known = dict.fromkeys([incumbent, self._baseline, self.hint or incumbent, *samples.points])
        reach = space.launches(incumbent)
        if self._sizes_may_gain(wait):
            reach = STRIDE * max(map(space.launches, known))
        balance = not self._one_rank if wait is None else wait >= _LEAST_WAIT + self._decision_share
        share = self._baseline_share
        key = incumbent, reach, balance, None if share is None else round(5 * share)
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
        """Go back to the baseline, or adopt a point that has won, or else choose a trial."""
        (gains, deviations), runs, rows = forecast.moments(), acquisition.runs, candidates.rows
        allowed = self._failures.allowed(candidates, self._history.clock)
        baseline, budget = rows[self._baseline], self._budget
        lead, error = -gains.item(baseline), deviations.item(baseline)
        if self._failures.baseline_cut_off:
            allowed[baseline], lead, error = False, max(lead, _CUT_OFF_LEAD), 0.0
        allowed[0], self._incumbent.lead, self._incumbent.lead_error = False, lead, error
        if self._tuned and lead - _STAY_Z * error < _STAY_GAIN:
            self.adopt(self._baseline, 0.0)
            return self.incumbent(Reason.REVERTED)

        z, least_runs = (_SWAP_Z, 1) if self._tuned else (_LEAVE_Z + _Z_PER_MISS * budget.misses, 2)
        eligible = allowed & (runs >= least_runs) & (gains + lead > _LEAVE_GAIN)
        margins = (gains - z * deviations) * eligible
        if margins[best := int(margins.argmax())] > 0:
            self.adopt(candidates.points[best], lead + gains.item(best))
            return self.incumbent(Reason.LEARNED)

        # `balance` is tried first, since it may gain most and loses little. A hint comes next.
        first = [rows[point] for point in (self._space.balanced, self.hint) if point in rows]
        row = next((each for each in first if allowed[each] and not runs[each]), None)
        if row is None:
            fee = budget.fee + self._decision_share
            if (row := acquisition.best(allowed, budget.tokens, lead, fee)) is None:
                return None
        point = candidates.points[row]
        self.hint = None if point == self.hint else self.hint
        reason = Reason.CONFIRM if runs[row] else Reason.EXPLORE
        speedup = math.exp(lead + gains[row])
        return Choice(point, Reason.RECHECK if row == baseline else reason, speedup)

    def _choose_while_cut_off(self) -> Choice:
        """While the baseline is cut off, give every second cycle to a point that may finish."""
        space, failures = self._space, self._failures
        newest = list(failures.counts)[-1:]  # of the points that were tried
        starts = dict.fromkeys([self._baseline, *newest])
        near = (space.neighbours(start, STRIDE**3, not self._one_rank) for start in starts)
        points = [each for each in dict.fromkeys(chain(*near)) if each != self._baseline]
        if points and not failures.is_turn_of(self._baseline):
            candidates = space.candidates(points, self._advice(points, None))
            if point := failures.likeliest_to_finish(candidates):
                return Choice(point, Reason.EXPLORE, 1.0)
        return self.incumbent(Reason.MEASURE)
