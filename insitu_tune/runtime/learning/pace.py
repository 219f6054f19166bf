"""The incumbent's recent times: how noisy they are, which are spikes, and whether they shifted."""

from statistics import median

_MEAN_SIZE = 0.78  # of a normal error, in standard deviations
_NOISE_MEMORY = 40
_GATE = 3.5  # standard deviations
_SPIKES_IN_A_ROW, _DROPS_IN_A_ROW = 3, 2  # that make a shift


class Pace:
    """All values are logarithms of costs.

    Attributes:
        noise: The standard deviation of one cycle.
        usual: The latest times that were as expected, until the caller takes them.
        odd: The latest times in a row that were not.
    """

    def __init__(self, noise: float = 0.07) -> None:
        self.noise = noise
        self.usual: list[float] = []
        self.odd: list[float] = []
        self._steps = 3
        self._last: float | None = None

    def restart(self) -> None:
        """The next time will not follow from the last."""
        self.usual, self.odd, self._last = [], [], None

    def note_error(self, error: float) -> None:
        """Learn the noise from one draw of it."""
        self._steps = min(self._steps + 1, _NOISE_MEMORY)
        size = min(abs(error) / _MEAN_SIZE, 3 * self.noise)
        self.noise = max(self.noise + (size - self.noise) / self._steps, 0.01)

    def add(self, cost: float, expected: float, variance: float, settled: bool) -> float | None:
        """Return the new level if the times have shifted.

        Until the level is `settled`, one faster time is enough: the first may have warmed up.
        """
        if self._last is not None:
            self.note_error((cost - self._last) / 2**0.5)
        self._last = cost
        if (cost - expected) ** 2 < _GATE**2 * (self.noise**2 + variance):
            self.usual.append(cost)
            self.odd.clear()
            return None
        if self.odd and (self.odd[0] > expected) != (cost > expected):
            self.odd.clear()
        self.odd.append(cost)
        needed = _SPIKES_IN_A_ROW if cost > expected else _DROPS_IN_A_ROW if settled else 1
        return median(self.odd) if len(self.odd) >= needed else None
