"""One workload's search: run the incumbent, and spend a small allowance on trying others."""

import math
from typing import NamedTuple

from insitu_tune.runtime.learning.pace import Pace
from insitu_tune.runtime.learning.space import Point
from insitu_tune.runtime.learning.trials import FEE, Trials

# The allowance is counted in cycles of the incumbent.
_FIRST_CREDIT = 2.0
_INCOME = 0.01  # each cycle
_REINVESTED = 0.02  # of the time that the incumbent saves
_DEEPEST_DEBT = -3.0

_SETTLING = 3  # cycles of the incumbent, before anything is compared with it
_BLOCK = 4  # its cycles reach the belief this many at a time
_AWAY = 3  # the most trials in a row
_RECHECK = 50  # the most cycles without one of the baseline
_LEAVE_Z, _LEAVE_GAIN = 2.6, 0.025  # the evidence on which the baseline is left
_PROMISING_Z = 1.0
_SURPRISE = 2.5
_REDOUBT = 0.3
_SWAP_Z = 1.0
_REWARD = 3
_PROMISING_GAIN = 0.05
_PATIENCE = 8
_SPIKE_CHARGE = 0.25
_CAP = 0.5
_SUSPECT = 3
_CHANGE_INCOME = 0.006
_SHIFT_DOUBT = 0.6


class Choice(NamedTuple):
    point: Point
    reason: str
    speedup: float  # expected, over the baseline


class Search:
    """It is told the log cost of each cycle, whatever the settings were.

    Attributes:
        opening: What to choose in the next cycle, in place of the usual.
    """

    def __init__(self, trials: Trials) -> None:
        self.opening: Choice | None = None
        self._trials, self._belief = trials, trials.belief
        self._baseline = self._incumbent = trials.space.baseline
        self._row = 0
        self._speedup = 1.0
        self._pace = Pace()
        self._credit = _FIRST_CREDIT
        self._early: list[tuple[Point, float]] = []  # trials that came before any reference
        self._challenger: Choice | None = None
        self._expected = self._belief.expect(0)
        self._clock = self._believed_at = self._baseline_at = self._shifted_at = (
            self._idle_until
        ) = 0
        self._settled = self._away = 0

    def inherit(self, other: "Search", doubt: float, follow: bool) -> None:
        """Start from what `other` knows, less a share. With `follow`, from its incumbent too."""
        other._catch_up()
        self._trials.inherit(other._trials)
        self._pace.noise = other._pace.noise
        self._credit = min(max(other._credit, 0) + 2 * doubt * _FIRST_CREDIT, _FIRST_CREDIT)
        if follow and self._trials.row(other._incumbent) is not None:
            self._crown(other._incumbent)
            self._baseline_at = other._baseline_at - other._clock
        self.interrupt(doubt)

    def interrupt(self, doubt: float) -> None:
        """The next cycles may be on other nodes, or of another size."""
        self._catch_up()
        self._belief.doubt(doubt, fade=False)
        self._belief.lose_level()
        self._pace.restart()
        self._settled, self._challenger = 0, None
        self._expected = self._belief.expect(self._row)

    def incumbent(self, reason: str) -> Choice:
        return Choice(self._incumbent, reason, self._speedup)

    def choose(self) -> Choice:
        if self.opening:
            choice, self.opening = self.opening, None
            return choice
        if self._settled < _SETTLING:
            return self.incumbent("measure")
        if not self._pace.odd and self._away < _AWAY and (trial := self._trial()):
            return trial
        return self.incumbent("learned" if self._row else "no_evidence")

    def observe(self, point: Point, cost: float, held: bool = False) -> None:
        """Learn from a cycle. `held` says that `point` was the incumbent then, as a log may."""
        self._clock += 1
        self._credit = min(
            self._credit + _INCOME + _REINVESTED * (self._speedup - 1), _FIRST_CREDIT
        )
        if held and point != self._incumbent:
            self._catch_up()
            self._crown(point)
        if point == self._baseline:
            self._baseline_at = self._clock
        if point == self._incumbent:
            self._observe_incumbent(cost)
        elif self._settled < _SETTLING:
            self._early = [*self._early[-2:], (point, cost)]
        else:
            self._observe_trial(point, cost)

    def _trial(self) -> Choice | None:
        if self._challenger:
            return self._challenger
        if self._row and self._clock - self._baseline_at > _RECHECK:
            return Choice(self._baseline, "recheck", 1.0)
        if self._credit <= 0 or self._clock < self._idle_until:
            return None
        self._catch_up()
        self._trials.records[self._row].last = self._clock
        proposal = self._trials.propose(self._incumbent, self._pace.noise, self._credit, self._clock)
        if proposal is None:
            self._idle_until = self._clock + 2 * _BLOCK
            return None
        if proposal.point == self._baseline:
            return Choice(self._baseline, "recheck", 1.0)
        return Choice(proposal.point, "explore", self._speedup * math.exp(proposal.gain))

    def _observe_incumbent(self, cost: float) -> None:
        returned, self._away = self._away, 0
        shifted = self._pace.add(cost, *self._expected, settled=self._settled >= _SETTLING)
        if shifted is not None:
            self._shift(shifted)
        elif not self._pace.odd:
            self._settled += 1
            if returned or self._settled <= _SETTLING or len(self._pace.usual) >= _BLOCK:
                self._catch_up()
                while self._early and self._settled >= _SETTLING:
                    self._observe_trial(*self._early.pop(0))
                if returned or self._row:
                    self._review(bracketed=True)

    def _observe_trial(self, point: Point, cost: float) -> None:
        self._catch_up()
        self._away += 1
        row = self._trials.add(point, self._incumbent)
        self._row = self._trials.add(self._incumbent, self._incumbent)
        record, noise = self._trials.records[row], self._pace.noise
        expected, variance = self._belief.expect(row)
        usual, baseline = self._expected[0], self._belief.expect(0)[0]
        surprise = (cost - expected) / math.sqrt(variance + noise**2)
        confirming = self._challenger is not None and self._challenger.point == point
        self._credit -= FEE * (not confirming)
        record.last = self._clock
        record.surprises = record.surprises + 1 if surprise > _SURPRISE else 0
        if record.runs and 0 < record.surprises < 3:
            # It has done better before, so this is a spike unless it happens twice more.
            if not row:
                self._challenger = Choice(point, "recheck", 1.0)
            self._credit -= min(math.expm1(min(cost - usual, 1)), _SPIKE_CHARGE)
            return
        if surprise < -_SURPRISE and cost < usual - noise:  # no spike is fast: the costs changed
            self._belief.doubt(_REDOUBT)
            self._earn_for_change()

        record.suspect = record.surprises == 1
        record.excess = max(math.expm1(min(cost - baseline - noise, 20)), 0.0) if row else 0.0
        record.runs += not record.suspect
        # How bad a bad setting is should not drag its neighbours down.
        capped = min(cost, max(usual, baseline) + _CAP)
        self._belief.observe(row, capped, noise**2 + record.suspect * _SUSPECT * (capped - expected) ** 2)
        loss = math.expm1(min(max(cost - usual, -0.1), 20))
        charge = min(loss, _SPIKE_CHARGE) if record.suspect else loss
        self._credit = max(self._credit - charge, _DEEPEST_DEBT)
        self._expected = self._belief.expect(self._row)
        self._review(bracketed=False)

    def _review(self, bracketed: bool) -> None:
        """Change the incumbent on evidence, or find the challenger that needs more.

        The baseline is left only once it has been `bracketed`, that is, timed again since.
        Otherwise the whole flow getting faster would pass for a gain.
        """
        gains, variances = self._belief.gains(self._row)
        records, deviations = self._trials.records, variances**0.5
        self._challenger = None
        best = int((gains - deviations).argmax())
        gain, z = gains.item(best), gains.item(best) / deviations.item(best)
        if self._row and gains[0] > -0.01:
            self._crown(self._baseline)
            self.opening = self.incumbent("reverted")
        elif best == self._row or gain < _LEAVE_GAIN or not records[best].runs:
            self._speedup = math.exp(-gains.item(0))
        elif records[best].runs >= 2 and z > (_SWAP_Z if self._row else _LEAVE_Z):
            if bracketed or self._row:
                self._credit = min(self._credit + _REWARD * gain, _FIRST_CREDIT)
                self._crown(records[best].point)
            else:
                self._away = _AWAY
        elif z > _PROMISING_Z and gain > _PROMISING_GAIN and records[best].runs < _PATIENCE:
            reason, speedup = (
                ("confirm", math.exp(gain - gains.item(0))) if best else ("recheck", 1)
            )
            self._challenger = Choice(records[best].point, reason, speedup)

    def _shift(self, level: float) -> None:
        """The incumbent's times have changed for good, and so may any other setting's have."""
        self._pace.usual.clear()
        count, drift = len(self._pace.odd), self._settled >= _SETTLING
        self._catch_up()
        self._belief.doubt(_SHIFT_DOUBT * drift)
        self._belief.lose_level()
        self._belief.observe(self._row, level, self._pace.noise**2 / count)
        self._pace.odd.clear()
        self._expected = self._belief.expect(self._row)
        if drift:
            self._earn_for_change()
            self._challenger = None
            for record in self._trials.records:
                record.runs, record.suspect, record.last = 0, record.excess > 0, -10**6
            self.opening = Choice(self._baseline, "drift", 1.0)

    def _earn_for_change(self) -> None:
        """In proportion to the calm before it, so that a restless flow earns no more."""
        calm, self._shifted_at, self._idle_until = self._clock - self._shifted_at, self._clock, 0
        self._credit = min(self._credit + _CHANGE_INCOME * calm, _FIRST_CREDIT)

    def _catch_up(self) -> None:
        """Bring the belief up to the present."""
        usual, noise = self._pace.usual, self._pace.noise
        if self._clock > self._believed_at:
            self._belief.advance(self._clock - self._believed_at)
            self._believed_at = self._clock
        if usual:
            self._belief.observe(self._row, sum(usual) / len(usual), noise**2 / len(usual))
            usual.clear()
        self._expected = self._belief.expect(self._row)

    def _crown(self, point: Point) -> None:
        self._row = self._trials.add(point, self._incumbent)
        self._incumbent, self._challenger, self._idle_until, self._away = point, None, 0, 0
        self._speedup = math.exp(self._belief.gains(0)[0].item(self._row))
        self._expected = self._belief.expect(self._row)
        self._pace.restart()
