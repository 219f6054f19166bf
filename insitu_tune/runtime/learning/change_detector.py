"""Change detection in the incumbent's times: a gate on the residual, and a run rule."""

from statistics import median

_MEAN_SIZE = 0.78  # of a normal error, in standard deviations
_NOISE_MEMORY = 40
_GATE = 3.5  # standard deviations
_SPIKES_IN_A_ROW, _DROPS_IN_A_ROW = 3, 2  # that make a shift


class ChangeDetector:
    """Estimates the noise, and tells spikes from a lasting shift. All values are log costs.

    Attributes:
        noise: The standard deviation of one cycle.
        inliers: The latest costs inside the gate, until the caller takes them.
        outliers: The latest costs in a row that were outside it.
    """

    def __init__(self, noise: float = 0.07) -> None:
        self.noise = noise
        self.inliers: list[float] = []
        self.outliers: list[float] = []
        self._steps = 3
        self._last: float | None = None

    def restart(self) -> None:
        """Forget the recent costs, since the next is not comparable with them."""
        self.inliers, self.outliers, self._last = [], [], None

    def note_error(self, error: float) -> None:
        """Update the noise, a clipped moving average of the errors' sizes."""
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
            self.inliers.append(cost)
            self.outliers.clear()
            return None
        if self.outliers and (self.outliers[0] > expected) != (cost > expected):
            self.outliers.clear()
        self.outliers.append(cost)
        needed = _SPIKES_IN_A_ROW if cost > expected else _DROPS_IN_A_ROW if settled else 1
        return median(self.outliers) if len(self.outliers) >= needed else None
