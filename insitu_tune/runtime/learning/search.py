"""Online search for one workload. The incumbent is the best known settings."""

import math
from typing import NamedTuple

from insitu_tune.runtime.learning.acquisition import Trials
from insitu_tune.runtime.learning.change_detector import ChangeDetector
from insitu_tune.runtime.learning.space import Point

# The budget for trials is counted in cycles of the incumbent. A trial pays what it lost.
_MOST_BUDGET, _LEAST_BUDGET = 3.0, -3.0
_INCOME, _CHANGE_INCOME = 0.013, 0.006  # each cycle; and once, for each calm one before a change
_FEE, _USUAL_NOISE = 0.07, 0.05  # a fee for each trial, so trials stay few if they lose nothing
_LONG_INCUMBENCY = 500  # cycles with one incumbent, after which the income is less
_RESTART_EVERY = 1000  # cycles with one incumbent, after which the budget is refilled
_SPIKE_CHARGE = 0.15

_SETTLING = 3  # cycles of the incumbent, before anything is compared with it
_BLOCK = 6  # its cycles reach the cost model this many at a time
_IDLE = 16  # cycles before looking again, when no trial was worth making
_MOST_IN_ROW = 3  # trials
_RECHECK, _RECHECK_PER_GAIN = 50, 150  # cycles between runs of the baseline

# Evidence: z is a gain in its standard deviations. Gains and excesses are in log time.
_LEAVE_Z, _LEAVE_GAIN = 3.0, 0.025  # to leave the baseline
_STAY_Z, _STAY_GAIN = 1.0, 0.015  # to stay away from it
_SWAP_Z = 0.7  # to go from one tuned setting to another
_PROMISING_Z, _PROMISING_GAIN, _PATIENCE = 1.0, 0.05, 8  # to be run again, up to so often
_SURPRISE_Z, _SURPRISE_EXCESS = 3.0, 0.35  # to be taken for a spike
_WORST = 0.35  # a loss is clipped at this, so that it does not drag its neighbours down
_SHIFT_INFLATION, _DROP_INFLATION = 0.8, 0.4  # shares of what was learned that a change takes back


class Choice(NamedTuple):
    point: Point
    reason: str
    speedup: float  # expected, over the baseline


class Search:
    """Runs the incumbent, and spends a bounded budget (a token bucket) on nearby settings.

    Attributes:
        opening: What to choose in the next cycle, in place of the usual.
    """

    def __init__(self, trials: Trials, budget_share: float = 1.0) -> None:
        self.opening: Choice | None = None
        self._trials, self._cost_model = trials, trials.cost_model
        self._baseline = self._incumbent = trials.space.baseline
        self._row = 0
        self._speedup = 1.0
        self._detector = ChangeDetector()
        self._budget = budget_share * _MOST_BUDGET
        self._early: list[tuple[Point, float]] = []  # trials that came before any reference
        self._challenger: Choice | None = None
        self._last_failure: tuple[int, Point] | None = None
        self._risk: dict[Point, float] = {}
        self._expected = self._cost_model.expect(0)
        self._settled = self._trials_in_row = 0  # `_settled` counts the incumbent's cycles
        self._clock = self._idle_until = 0
        self._modelled_at = self._changed_at = self._incumbent_since = 0
        self._baseline_at = 0.0  # minus infinity while a presumed incumbent awaits the baseline

    @property
    def has_compared(self) -> bool:
        """Whether anything has been timed against the baseline."""
        return len(self._trials.records) > 1 and self._baseline_at > -math.inf

    def presume(self, point: Point) -> None:
        """Make `point` the incumbent on a model's word. The first trial is then the baseline."""
        self._set_incumbent(point)
        self._baseline_at = -math.inf

    def inherit(self, other: "Search", inflation: float, follow: bool) -> None:
        """Start from `other`, with inflated covariance; with `follow`, from its incumbent too."""
        other._catch_up()
        self._trials.inherit(other._trials)
        self._detector.noise = other._detector.noise
        self._budget = min(max(other._budget, 0) + 2 * inflation * _MOST_BUDGET, _MOST_BUDGET)
        if follow and self._trials.row(other._incumbent) is not None:
            self._set_incumbent(other._incumbent)
            self._baseline_at = other._baseline_at - other._clock
        self.interrupt(inflation)

    def take_hints(self, other: "Search", deepest: float) -> None:
        """Let another machine's search suggest trials, though none of its runs is evidence."""
        other._catch_up()
        self._trials.inherit(other._trials, deepest)
        self._trials.outdate()
        self.interrupt(0.5)

    def interrupt(self, inflation: float) -> None:
        """Expect a new level: the next cycles may be on other nodes, or of another size."""
        self._catch_up()
        self._cost_model.inflate_covariance(inflation, fade=False)
        self._cost_model.forget_level()
        self._detector.restart()
        self._settled, self._challenger = 0, None
        self._expected = self._cost_model.expect(self._row)

    def incumbent(self, reason: str) -> Choice:
        return Choice(self._incumbent, reason, self._speedup)

    def choose(self) -> Choice:
        if self.opening:
            choice, self.opening = self.opening, None
            return choice
        if self._settled < _SETTLING:
            return self.incumbent("measure")
        if (
            not self._detector.outliers
            and self._trials_in_row < _MOST_IN_ROW
            and (trial := self._trial())
        ):
            return trial
        return self.incumbent("learned" if self._row else "no_evidence")

    def observe(self, point: Point, cost: float, held: bool = False) -> None:
        """Learn from a cycle. `held` says that `point` was the incumbent then, as a log may."""
        self._clock += 1
        self._earn(_INCOME * (1 if self._clock - self._incumbent_since < _LONG_INCUMBENCY else 0.4))
        if (self._clock - self._incumbent_since) % _RESTART_EVERY == 0:
            self._restart_exploration()
        if held and point != self._incumbent:
            self._catch_up()
            self._set_incumbent(point)
        if point == self._baseline:
            self._baseline_at = self._clock
        if point == self._incumbent:
            self._observe_incumbent(cost)
        elif self._settled < _SETTLING:
            self._early = [*self._early[-2:], (point, cost)]
        else:
            self._observe_trial(point, cost)

    def fail(self, point: Point) -> None:
        """Bar a point that failed. The incumbent has worked before, so it gets two chances."""
        self._challenger, self._trials_in_row = None, _MOST_IN_ROW
        failed_twice = self._last_failure == (self._clock, point)
        self._last_failure = self._clock, point
        if point == self._baseline or (point == self._incumbent and not failed_twice):
            return
        self._trials.barred.append(point)
        if point == self._incumbent:
            self._catch_up()
            self._set_incumbent(self._baseline)
            self.opening = self.incumbent("reverted")

    def _trial(self) -> Choice | None:
        if self._challenger:
            return self._challenger
        # A small gain is more often an illusion, and costs less to check.
        patience = min(2 + _RECHECK_PER_GAIN * (self._speedup - 1), _RECHECK)
        if self._row and self._clock - self._baseline_at > patience:
            return Choice(self._baseline, "recheck", 1.0)
        # This one trial is made even if the budget is spent, as it may be in a resumed log.
        first = self._trials.balance_trial(self._incumbent)
        if not first and (self._budget <= 0 or self._clock < self._idle_until):
            return None
        self._catch_up()
        self._trials.records[self._row].last = self._clock
        proposal = first or self._trials.propose(
            self._incumbent, self._detector.noise, self._budget, self._clock
        )
        if proposal is None:
            self._idle_until = self._clock + _IDLE
            return None
        self._risk = {proposal.point: proposal.risk}
        if proposal.point == self._baseline:
            return Choice(self._baseline, "recheck", 1.0)
        return Choice(proposal.point, "explore", self._speedup * math.exp(proposal.gain))

    def _observe_incumbent(self, cost: float) -> None:
        returned, self._trials_in_row = self._trials_in_row, 0
        shifted = self._detector.add(cost, *self._expected, settled=self._settled >= _SETTLING)
        if shifted is not None:
            self._shift(shifted)
        elif not self._detector.outliers:
            self._settled += 1
            if returned or self._settled <= _SETTLING or len(self._detector.inliers) >= _BLOCK:
                self._catch_up()
                while self._early and self._settled >= _SETTLING:
                    self._observe_trial(*self._early.pop(0))
                if returned or self._row:
                    self._review(bracketed=True)

    def _observe_trial(self, point: Point, cost: float) -> None:
        self._catch_up()
        self._trials_in_row += 1
        row = self._trials.add(point, self._incumbent)
        self._row = self._trials.add(self._incumbent, self._incumbent)
        record, noise = self._trials.records[row], self._detector.noise
        expected, variance = self._cost_model.expect(row)
        usual, baseline = self._expected[0], self._cost_model.expect(0)[0]
        z = (cost - expected) / math.sqrt(variance + noise**2)
        if record.runs:
            self._detector.note_error(z * noise)
        worst = baseline + math.log1p(1.5 * self._risk.pop(point, 0.0))
        surprising = z > _SURPRISE_Z or cost > max(expected, worst) + _SURPRISE_EXCESS + noise
        record.note(self._clock, surprising, (cost - baseline - noise) * bool(row))

        loss = math.expm1(min(max(cost - usual, 0), 20))
        confirming = self._challenger and self._challenger.point == point
        fee = 0 if confirming else _FEE * max(noise / _USUAL_NOISE, 1)
        self._earn(-fee - (min(loss, _SPIKE_CHARGE) if record.suspect else loss))
        if record.suspect:
            if not row:
                self._challenger = Choice(point, "recheck", 1.0)
            return
        if z < -_SURPRISE_Z and cost < usual - noise:  # no spike is fast: the costs have changed
            self._note_change(_DROP_INFLATION)
        self._cost_model.observe(row, min(cost, max(usual, baseline) + _WORST), noise**2)
        self._expected = self._cost_model.expect(self._row)
        self._review(bracketed=False)

    def _review(self, bracketed: bool) -> None:
        """Change the incumbent on evidence, or find the challenger that needs more.

        The baseline is left only once it has been `bracketed`, that is, timed again since.
        Otherwise the whole flow getting faster would pass for a gain.
        """
        gains, variances = self._cost_model.gains(self._row)
        deviations = variances**0.5
        best = int((gains - deviations).argmax())
        record, gain, lead = self._trials.records[best], gains.item(best), -gains.item(0)
        z = gain / deviations.item(best)
        self._speedup, self._challenger = math.exp(lead), None
        if self._row and lead < max(_STAY_GAIN, 0 if bracketed else _STAY_Z * deviations.item(0)):
            self._set_incumbent(self._baseline)
            self.opening = self.incumbent("reverted")
        elif gain < _LEAVE_GAIN or not record.runs or record.point in self._trials.barred:
            return
        elif record.runs > 1 and z > (_SWAP_Z if self._row else _LEAVE_Z):
            if bracketed or self._row:
                self._set_incumbent(record.point)
            else:
                self._trials_in_row = _MOST_IN_ROW
        elif z > _PROMISING_Z and gain > _PROMISING_GAIN and record.runs < _PATIENCE:
            self._challenger = Choice(record.point, "confirm", math.exp(lead + gain))

    def _shift(self, level: float) -> None:
        """Handle a lasting change in the incumbent's times, which may affect all settings."""
        count = len(self._detector.outliers)
        self._detector.restart()
        self._catch_up()
        if self._settled >= _SETTLING:
            self._note_change(_SHIFT_INFLATION)
            self._trials.outdate()
            self._challenger, self.opening = None, Choice(self._baseline, "drift", 1.0)
        self._cost_model.forget_level()
        self._cost_model.observe(self._row, level, self._detector.noise**2 / count)
        self._expected = self._cost_model.expect(self._row)

    def _restart_exploration(self) -> None:
        """Refill the budget, which rechecks drain. Retry what spikes may have ruled out."""
        self._budget, self._idle_until = _MOST_BUDGET, 0
        if not self._row:
            self._catch_up()
            self._cost_model.inflate_covariance(_SHIFT_INFLATION)
            self._trials.outdate()
            self._expected = self._cost_model.expect(self._row)

    def _note_change(self, share: float) -> None:
        """Inflate the covariance. The budget grows with the time since the last change."""
        self._cost_model.inflate_covariance(share)
        self._earn(_CHANGE_INCOME * (self._clock - self._changed_at))
        self._changed_at, self._idle_until = self._clock, 0

    def _earn(self, cycles: float) -> None:
        self._budget = min(max(self._budget + cycles, _LEAST_BUDGET), _MOST_BUDGET)

    def _catch_up(self) -> None:
        """Give the cost model the cycles that it has not seen."""
        usual, noise = self._detector.inliers, self._detector.noise
        if self._clock > self._modelled_at:
            self._cost_model.advance(self._clock - self._modelled_at)
            self._modelled_at = self._clock
        if usual:
            self._cost_model.observe(self._row, sum(usual) / len(usual), noise**2 / len(usual))
            usual.clear()
        self._expected = self._cost_model.expect(self._row)

    def _set_incumbent(self, point: Point) -> None:
        self._row = self._trials.add(point, self._incumbent)
        self._incumbent, self._challenger, self._idle_until, self._trials_in_row = point, None, 0, 0
        self._incumbent_since = self._clock
        self._speedup = math.exp(self._cost_model.gains(0)[0].item(self._row))
        self._expected = self._cost_model.expect(self._row)
        self._detector.restart()
