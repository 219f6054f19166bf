"""The trial budget: a token bucket, counted in cycles of the incumbent."""

_FIRST, _MOST = 0.7, 3.0  # tokens: at the start, and at most
_INCOME, _REINVESTED = 0.02, 0.03  # each cycle: a share of its time, and of what it saved
_MOST_CHARGE = 1.0  # a greater loss is as likely a spike; the cost model keeps away from a real one
_HIT = 0.1  # a trial that gains less is a miss
_FEE, _PATIENCE = 0.1, 16  # the fee after so many misses
_HALVING = 4  # misses that halve the income, where waiting is reported
_MEMORY = 300  # cycles in which a miss fades to 1/e


class TrialBudget:
    """Limits what trials may lose, and how many may find nothing.

    The budget starts small, since the job may be short.

    Attributes:
        tokens: The most that the next trial may be expected to lose.
        misses: How many recent trials gained little or nothing.
    """

    def __init__(self) -> None:
        self.tokens, self.misses = _FIRST, 0.0

    @property
    def fee(self) -> float:
        """What is added to a trial's price. It ends a search whose trials lose nothing."""
        return _FEE * (self.misses / _PATIENCE) ** 3

    def earn(self, lead: float, waiting_reported: bool = False) -> None:
        """Add a cycle's income. `lead` is the incumbent's log speedup over the baseline.

        With `waiting_reported`, a new gain would announce itself, so misses cut the income.
        """
        income = _INCOME + _REINVESTED * max(lead, 0.0)
        income /= 1 + waiting_reported * (self.misses / _HALVING) ** 2
        self.tokens = min(self.tokens + income, _MOST)
        self.misses *= 1 - 1 / _MEMORY

    def renew(self, share: float) -> None:
        """Go this share of the way back to a fresh budget, after a change."""
        self.tokens += share * max(_FIRST - self.tokens, 0.0)
        self.misses *= 1 - share

    def pay(self, loss: float) -> None:
        """Charge a trial's loss, as a share of a cycle. A gain is not credited."""
        self.tokens -= min(max(loss, 0.0), _MOST_CHARGE)
        self.misses += loss > -_HIT
