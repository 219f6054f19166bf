"""Change detection in the incumbent's cycles: Page's two-sided CUSUM, on clipped residuals."""

_START = 3  # values, whose median is the first level
_CLIP, _SLACK, _ALARM = 3.5, 1.25, 6.3  # standard deviations; so two spikes raise no alarm


class ChangeDetector:
    """Tells a lasting shift in a series from its noise and its spikes.

    Args:
        least: Noise is taken to be at least this, so that a slight shift raises no alarm.
        memory: The level follows the mean of about this many values, and so a slow trend too.

    Attributes:
        level: The usual value. None until enough have come.
    """

    def __init__(self, least: float, memory: float) -> None:
        self._least, self._memory = least, memory
        self.level: float | None = None
        self._first: list[float] = []
        self._count = _START
        self._sums, self._lengths = [0.0, 0.0], [0, 0]  # of rises, and of falls

    @property
    def suspicious(self) -> bool:
        """Whether the latest values may be the start of a shift."""
        return max(self._sums) > _ALARM / 3

    def add(self, value: float, noise: float) -> int:
        """Return how many values ago a shift began, or 0. After a shift, use a new detector."""
        if self.level is None:
            self._first.append(value)
            if len(self._first) == _START:
                self.level = sorted(self._first)[_START // 2]
            return 0
        scale = max(noise, self._least) * (1 + 1 / self._count) ** 0.5
        z = min(max((value - self.level) / scale, -_CLIP), _CLIP)
        for side, excess in enumerate((z - _SLACK, -z - _SLACK)):
            self._sums[side] = total = max(self._sums[side] + excess, 0.0)
            self._lengths[side] = self._lengths[side] + 1 if total else 0
            if total > _ALARM:
                return self._lengths[side]
        if abs(z) < _CLIP:
            self._count += 1
            self.level += z * scale / min(self._count, self._memory)
        return 0
