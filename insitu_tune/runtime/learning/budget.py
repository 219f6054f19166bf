"""The trial budget: a token bucket, counted in cycles of the incumbent."""

_FIRST, _MOST = 0.7, 3.0
_INCOME, _REINVESTED = 0.02, 0.05  # each cycle: a share of its time, and of what it saved
_FEE, _PATIENCE, _MEMORY, _GAINFUL = 0.1, 16, 300, 0.1
_MOST_CHARGE = 1.0  # a greater loss is as likely a spike; the cost model keeps away from a real one


class TrialBudget:
    """Limits what trials may lose. It starts small, since the job may be short.

    Attributes:
        balance: The most that the next trial may be expected to lose.
    """

    def __init__(self) -> None:
        self.balance, self.misses = _FIRST, 0.0

    @property
    def fee(self) -> float:
        return _FEE * (self.misses / _PATIENCE) ** 2

    def earn(self, lead: float) -> None:
        """Add a cycle's income. `lead` is the incumbent's log speedup over the baseline."""
        self.balance = min(self.balance + _INCOME + _REINVESTED * max(lead, 0.0), _MOST)
        self.misses *= 1 - 1 / _MEMORY

    def pay(self, loss: float) -> None:
        """Charge a trial's loss, as a share of a cycle. A gain is not credited."""
        self.balance -= min(max(loss, 0.0), _MOST_CHARGE)
        if loss > -_GAINFUL:
            self.misses += 1
