"""When a search may make a trial, and when it must time the baseline."""

import random

_SETTLING, _LONG_SETTLING = 3, 8  # cycles before a first trial; the second if they scatter,
_SCATTERED = 0.2  # by this much in log cost, so that a period can show
_IN_A_ROW = 2, 3, 4  # trials between two cycles of the incumbent
_SHORTEST_REST, _LONGEST_REST = 16, 48  # cycles before looking again, when no trial would pay
_FIRST_RECHECK, _RECHECK, _RECHECK_PER_GAIN = 16, 95, 500  # cycles between runs of the baseline
_LONGEST_GAP = 98  # cycles without the baseline, whatever else is due


class Schedule:
    """Counts cycles, of which `now` have passed.

    The rows of trials and the gaps between the baseline's runs have random lengths, so that neither
    falls in step with a periodic cost.

    Attributes:
        settling: How many more cycles of the incumbent must come before a trial.
    """

    def __init__(self, draw: random.Random) -> None:
        self.settling, self._draw = _SETTLING, draw
        self._row_left = self._look_at = self._rest = self._baseline_at = 0
        self._recheck_at = 0.0

    def may_look(self, now: int) -> bool:
        """Whether to fit the cost model, and look for a trial."""
        return not self.settling and self._row_left > 0 and now >= self._look_at

    def recheck_due(self, now: int) -> bool:
        return not self.settling and self._row_left > 0 and now >= self._recheck_at

    def baseline_overdue(self, now: int) -> bool:
        return now - self._baseline_at >= _LONGEST_GAP

    def after_incumbent(self, now: int, step: float, waiting: bool) -> None:
        """Note a cycle of the incumbent, whose log cost is `step` from that of its last.

        Reported `waiting` is disturbed far less than the time, so it needs a cycle less to settle.
        """
        self._row_left = self._draw.choice(_IN_A_ROW)
        if not self.settling:
            return
        self.settling -= 1
        if waiting and self.settling == 1:
            self.settling = 0
        elif not self.settling and abs(step) > _SCATTERED:
            self.settling = max(_LONG_SETTLING - now, 0)

    def after_trial(self) -> None:
        self._row_left -= 1
        self.wake()

    def after_baseline(self, now: int, sure_lead: float) -> None:
        """Plan its next run. A small lead is more often an illusion, and is cheap to check."""
        gap = min(max(_RECHECK_PER_GAIN * sure_lead, _FIRST_RECHECK), _RECHECK)
        self._baseline_at, self._recheck_at = now, now + gap * self._draw.uniform(0.75, 1)

    def leave_baseline(self, now: int, compared: bool) -> None:
        """Plan the first recheck. It comes at once, unless the two have been `compared`."""
        self._recheck_at = now + _FIRST_RECHECK * compared

    def end_row(self) -> None:
        """Give the next cycle to the incumbent."""
        self._row_left = 0

    def rest(self, now: int) -> None:
        """Put off the next look, for longer each time."""
        self._rest = min(max(2 * self._rest, _SHORTEST_REST), _LONGEST_REST)
        self._look_at = now + self._rest

    def wake(self) -> None:
        self._look_at = self._rest = 0

    def restart(self) -> None:
        self.settling = _SETTLING
        self.wake()
