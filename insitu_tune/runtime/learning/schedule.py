"""When a search may make a trial, and when it must time the baseline."""

import random

_SETTLING, _LONG_SETTLING = 3, 8  # cycles before a first trial; the second if they scatter,
_SCATTERED = 0.2  # by this much in log cost, so that a period can show
_IN_A_ROW = 2, 3, 4  # trials between two cycles of the incumbent
_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 16, 48  # cycles until the next fit, if no trial would pay
_FIRST_RECHECK, _RECHECK, _RECHECK_PER_GAIN = 16, 95, 500  # cycles between runs of the baseline
_LONGEST_GAP = 98  # cycles without the baseline, whatever else is due


class Schedule:
    """Plans the trials and the baseline's runs. `now` is the number of cycles that have passed.

    The number of trials in a row is random, and so is the gap between the baseline's runs. So
    neither falls in step with a periodic cost.

    Attributes:
        settling: How many more cycles of the incumbent must come before a trial.
    """

    def __init__(self, draw: random.Random) -> None:
        self.settling, self._draw = _SETTLING, draw
        self._trials_left = self._fit_at = self._backoff = self._baseline_at = 0
        self._recheck_at = 0.0

    def may_fit(self, now: int) -> bool:
        """Whether to fit the cost model, and look for a trial."""
        return not self.settling and self._trials_left > 0 and now >= self._fit_at

    def recheck_due(self, now: int) -> bool:
        return not self.settling and self._trials_left > 0 and now >= self._recheck_at

    def baseline_overdue(self, now: int) -> bool:
        return now - self._baseline_at >= _LONGEST_GAP

    def after_incumbent(self, now: int, step: float, waiting: bool) -> None:
        """Note a cycle of the incumbent, whose log cost is `step` from that of its last.

        Reported `waiting` is disturbed far less than the time, so it needs a cycle less to settle.
        """
        self._trials_left = self._draw.choice(_IN_A_ROW)
        if not self.settling:
            return
        self.settling -= 1
        if waiting and self.settling == 1:
            self.settling = 0
        elif not self.settling and abs(step) > _SCATTERED:
            self.settling = max(_LONG_SETTLING - now, 0)

    def after_trial(self) -> None:
        self._trials_left -= 1
        self.reset_backoff()

    def after_baseline(self, now: int, sure_lead: float) -> None:
        """Plan the baseline's next run. A small lead is often false, and is cheap to check."""
        gap = min(max(_RECHECK_PER_GAIN * sure_lead, _FIRST_RECHECK), _RECHECK)
        self._baseline_at, self._recheck_at = now, now + gap * self._draw.uniform(0.75, 1)

    def leave_baseline(self, now: int, compared: bool) -> None:
        """Plan the first recheck. It comes at once, unless the baseline was `compared` already."""
        self._recheck_at = now + _FIRST_RECHECK * compared

    def end_trials(self) -> None:
        """Give the next cycle to the incumbent."""
        self._trials_left = 0

    def back_off(self, now: int) -> None:
        """Put off the next fit, for longer each time."""
        self._backoff = min(max(2 * self._backoff, _SHORTEST_BACKOFF), _LONGEST_BACKOFF)
        self._fit_at = now + self._backoff

    def reset_backoff(self) -> None:
        self._fit_at = self._backoff = 0

    def restart(self) -> None:
        self.settling = _SETTLING
        self.reset_backoff()
