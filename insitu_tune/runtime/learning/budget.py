"""The trial budget: a token bucket, counted in cycles of the incumbent."""

_FIRST, _MOST = 0.7, 3.0
_INCOME, _REINVESTED = 0.02, 0.05  # each cycle: a share of its time, and of what it saved
_MOST_CHARGE = 1.0  # a greater loss is as likely a spike; the cost model keeps away from a real one


class TrialBudget:
    """Limits what trials may lose. It starts small, since the job may be short.

    Attributes:
        balance: The most that the next trial may be expected to lose.
    """

    def __init__(self) -> None:
        self.balance = _FIRST
        self._last_charge = 0.0

    def earn(self, lead: float) -> None:
        """Add a cycle's income. `lead` is the incumbent's log speedup over the baseline."""
        self.balance = min(self.balance + _INCOME + _REINVESTED * max(lead, 0.0), _MOST)

    def pay(self, loss: float) -> None:
        self._last_charge = min(max(loss, 0.0), _MOST_CHARGE)
        self.balance -= self._last_charge

    def refund(self, chance: float) -> None:
        """Give back the last charge, as far as that trial's loss was a spike by this `chance`."""
        self.balance += chance**2 * self._last_charge
        self._last_charge = 0.0
