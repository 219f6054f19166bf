"""The cycles that gave no time, and the search for settings that finish within a time limit."""

from collections import Counter, deque

from insitu_tune.runtime.learning.space import Candidates, Point

_MOST_BARRED = 96
_LAUNCH_COST = 0.005  # assumed, as a share of a cycle


class Failures:
    """What is known of the cycles that raised or were cut off.

    Attributes:
        barred: The points that are not run again.
        counts: Each point's failures since a cycle was last timed.
        baseline_cut_off: The baseline runs into a time limit.
    """

    def __init__(self) -> None:
        self.barred: deque[Point] = deque(maxlen=_MOST_BARRED)
        self.counts: Counter[Point] = Counter()
        self.baseline_cut_off = False

    def is_turn_of(self, baseline: Point) -> bool:
        """Whether the baseline runs next. It gets every second cycle, in case it fits again."""
        return 2 * self.counts[baseline] <= self.counts.total() + 1

    def likeliest_to_finish(self, candidates: Candidates) -> Point | None:
        """Of the points that have failed least, return the one that is expected to be fastest."""
        costs = candidates.advice - candidates.hopes + _LAUNCH_COST * candidates.launches
        ranked = [
            (self.counts[point], cost, point)
            for point, cost in zip(candidates.points, costs, strict=True)
            if point not in self.barred
        ]
        return min(ranked)[-1] if ranked else None
