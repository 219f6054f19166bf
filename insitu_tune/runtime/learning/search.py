"""One workload's search: run the incumbent, and spend a small allowance on trying others."""

import math
from typing import NamedTuple

from insitu_tune.runtime.learning.pace import Pace
from insitu_tune.runtime.learning.space import Point
from insitu_tune.runtime.learning.trials import Trials

# The allowance for trials is counted in cycles of the incumbent. A trial pays what it lost.
_MOST_CREDIT, _DEEPEST_DEBT = 3.0, -3.0
_INCOME, _CHANGE_INCOME = 0.013, 0.006  # each cycle; and once, for each calm one before a change
_FEE, _USUAL_NOISE = 0.07, 0.05  # on top, so that trials stay few where they lose nothing
_LONG_REIGN = 500  # cycles with one incumbent, after which the income is less
_FRESH_LOOK = 1000  # and after which it gets a new allowance
_SPIKE_CHARGE = 0.15

_SETTLING = 3  # cycles of the incumbent, before anything is compared with it
_BLOCK = 6  # its cycles reach the belief this many at a time
_IDLE = 16  # cycles before looking again, when no trial was worth making
_AWAY = 3  # the most trials in a row
_RECHECK, _RECHECK_PER_GAIN = 50, 150  # cycles between runs of the baseline

# Evidence: z is a gain in its standard deviations. Gains and excesses are in log time.
_LEAVE_Z, _LEAVE_GAIN = 3.0, 0.025  # to leave the baseline
_STAY_Z, _STAY_GAIN = 1.0, 0.015  # to stay away from it
_SWAP_Z = 0.7  # to go from one tuned setting to another
_PROMISING_Z, _PROMISING_GAIN, _PATIENCE = 1.0, 0.05, 8  # to be run again, up to so often
_SURPRISE_Z, _SURPRISE_EXCESS = 3.0, 0.35  # to be taken for a spike
_WORST = 0.35  # how much worse than this a setting is should not drag its neighbours down
_SHIFT_DOUBT, _WINDFALL_DOUBT = 0.8, 0.4  # shares of what was learned that a change takes back


class Choice(NamedTuple):
    point: Point
    reason: str
    speedup: float  # expected, over the baseline


class Search:
    """It is told the log cost of each cycle, whatever the settings were.

    Attributes:
        opening: What to choose in the next cycle, in place of the usual.
    """

    def __init__(self, trials: Trials, hope: float = 1.0) -> None:
        """`hope` is the share of the allowance to start with."""
        self.opening: Choice | None = None
        self._trials, self._belief = trials, trials.belief
        self._baseline = self._incumbent = trials.space.baseline
        self._row = 0
        self._speedup = 1.0
        self._pace = Pace()
        self._credit = hope * _MOST_CREDIT
        self._early: list[tuple[Point, float]] = []  # trials that came before any reference
        self._challenger: Choice | None = None
        self._last_failure: tuple[int, Point] | None = None
        self._feared: dict[Point, float] = {}
        self._expected = self._belief.expect(0)
        self._settled = self._away = 0  # cycles of the incumbent; trials in a row
        self._clock = self._idle_until = 0
        self._believed_at = self._baseline_at = self._changed_at = self._crowned_at = 0

    @property
    def has_compared(self) -> bool:
        """Whether anything has been timed against the baseline."""
        return len(self._trials.records) > 1

    def inherit(self, other: "Search", doubt: float, follow: bool) -> None:
        """Start from what `other` knows, less a share. With `follow`, from its incumbent too."""
        other._catch_up()
        self._trials.inherit(other._trials)
        self._pace.noise = other._pace.noise
        self._credit = min(max(other._credit, 0) + 2 * doubt * _MOST_CREDIT, _MOST_CREDIT)
        if follow and self._trials.row(other._incumbent) is not None:
            self._crown(other._incumbent)
            self._baseline_at = other._baseline_at - other._clock
        self.interrupt(doubt)

    def take_hints(self, other: "Search", deepest: float) -> None:
        """Let another machine's search suggest trials, though none of its runs is evidence."""
        other._catch_up()
        self._trials.inherit(other._trials, deepest)
        self._trials.outdate()
        self.interrupt(0.5)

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
        self._earn(_INCOME * (1 if self._clock - self._crowned_at < _LONG_REIGN else 0.4))
        if (self._clock - self._crowned_at) % _FRESH_LOOK == 0:
            self._look_afresh()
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

    def fail(self, point: Point) -> None:
        """Try no more what has failed. The incumbent has worked before, so it gets two chances."""
        self._challenger, self._away = None, _AWAY
        failed_twice = self._last_failure == (self._clock, point)
        self._last_failure = self._clock, point
        if point == self._baseline or (point == self._incumbent and not failed_twice):
            return
        self._trials.barred.append(point)
        if point == self._incumbent:
            self._catch_up()
            self._crown(self._baseline)
            self.opening = self.incumbent("reverted")

    def _trial(self) -> Choice | None:
        if self._challenger:
            return self._challenger
        # A small gain is more often an illusion, and costs less to check.
        patience = min(2 + _RECHECK_PER_GAIN * (self._speedup - 1), _RECHECK)
        if self._row and self._clock - self._baseline_at > patience:
            return Choice(self._baseline, "recheck", 1.0)
        if self._credit <= 0 or self._clock < self._idle_until:
            return None
        self._catch_up()
        self._trials.records[self._row].last = self._clock
        proposal = self._trials.propose(
            self._incumbent, self._pace.noise, self._credit, self._clock
        )
        if proposal is None:
            self._idle_until = self._clock + _IDLE
            return None
        self._feared = {proposal.point: proposal.feared}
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
        z = (cost - expected) / math.sqrt(variance + noise**2)
        if record.runs:
            self._pace.note_error(z * noise)
        feared = baseline + math.log1p(1.5 * self._feared.pop(point, 0.0))
        surprising = z > _SURPRISE_Z or cost > max(expected, feared) + _SURPRISE_EXCESS + noise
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
            self._doubt(_WINDFALL_DOUBT)
        self._belief.observe(row, min(cost, max(usual, baseline) + _WORST), noise**2)
        self._expected = self._belief.expect(self._row)
        self._review(bracketed=False)

    def _review(self, bracketed: bool) -> None:
        """Change the incumbent on evidence, or find the challenger that needs more.

        The baseline is left only once it has been `bracketed`, that is, timed again since.
        Otherwise the whole flow getting faster would pass for a gain.
        """
        gains, variances = self._belief.gains(self._row)
        deviations = variances**0.5
        best = int((gains - deviations).argmax())
        record, gain, lead = self._trials.records[best], gains.item(best), -gains.item(0)
        z = gain / deviations.item(best)
        self._speedup, self._challenger = math.exp(lead), None
        if self._row and lead < max(_STAY_GAIN, 0 if bracketed else _STAY_Z * deviations.item(0)):
            self._crown(self._baseline)
            self.opening = self.incumbent("reverted")
        elif gain < _LEAVE_GAIN or not record.runs or record.point in self._trials.barred:
            return
        elif record.runs > 1 and z > (_SWAP_Z if self._row else _LEAVE_Z):
            if bracketed or self._row:
                self._crown(record.point)
            else:
                self._away = _AWAY
        elif z > _PROMISING_Z and gain > _PROMISING_GAIN and record.runs < _PATIENCE:
            self._challenger = Choice(record.point, "confirm", math.exp(lead + gain))

    def _shift(self, level: float) -> None:
        """The incumbent's times have changed for good, and so may any other setting's have."""
        count = len(self._pace.odd)
        self._pace.restart()
        self._catch_up()
        if self._settled >= _SETTLING:
            self._doubt(_SHIFT_DOUBT)
            self._trials.outdate()
            self._challenger, self.opening = None, Choice(self._baseline, "drift", 1.0)
        self._belief.lose_level()
        self._belief.observe(self._row, level, self._pace.noise**2 / count)
        self._expected = self._belief.expect(self._row)

    def _look_afresh(self) -> None:
        """Rechecks run up a debt; and a row of spikes can give a good setting a bad name."""
        self._credit, self._idle_until = _MOST_CREDIT, 0
        if not self._row:
            self._catch_up()
            self._belief.doubt(_SHIFT_DOUBT)
            self._trials.outdate()
            self._expected = self._belief.expect(self._row)

    def _doubt(self, share: float) -> None:
        """A change earns in proportion to the calm before it, so a restless flow earns no more."""
        self._belief.doubt(share)
        self._earn(_CHANGE_INCOME * (self._clock - self._changed_at))
        self._changed_at, self._idle_until = self._clock, 0

    def _earn(self, cycles: float) -> None:
        self._credit = min(max(self._credit + cycles, _DEEPEST_DEBT), _MOST_CREDIT)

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
        self._crowned_at = self._clock
        self._speedup = math.exp(self._belief.gains(0)[0].item(self._row))
        self._expected = self._belief.expect(self._row)
        self._pace.restart()
