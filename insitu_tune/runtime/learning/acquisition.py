"""Choose the next trial among the tried settings and their neighbours.

The acquisition function is a knowledge gradient against the incumbent, over the trial's cost.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.cost_model import CostModel
from insitu_tune.runtime.learning.space import Places, Point, Space

Prior = Callable[[Sequence[Point]], NDArray[np.float64]]  # log costs, by the model

_HORIZON = 70  # cycles over which a finding is expected to pay
_MARGIN = 0.03  # a smaller gain is not worth looking for
_STALE = 80  # cycles after which a setting's cost may well have changed
_CHANGE_WORTH = 0.03  # the log speedup that is hoped for from such a change
_HOPE_DECAY = 10  # how fast that hope falls with the gain found so far
_OVERDRAFT = 0.6  # cycles by which one trial may overspend the budget
_OTHERWISE = 0.15  # of a loss that may be due to the other knobs, and not to the sizes
# Bounds on memory and time. They also keep numpy's products too small for its BLAS to thread.
_MOST_TRIED, _MOST_GUESSES = 36, 96

_Z = np.linspace(-6, 6, 241)
_MEAN_EXCESS = np.array(  # of a standard normal value plus z, over zero
    [z * (1 + math.erf(z / 2**0.5)) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z]
)


@dataclass
class TriedPoint:
    """What is remembered of a tried setting, outside the cost model.

    Attributes:
        runs: How many of its runs were not taken for spikes.
        last: The cycle of its latest run.
        excess: By what share it was then slower than the baseline.
        surprises: How many runs in a row were much slower than expected.
    """

    point: Point
    runs: int = 0
    last: float = 0
    excess: float = 0.0
    surprises: int = 0

    @property
    def suspect(self) -> bool:
        """Whether its last run counts as a spike: one surprise does, or two after a good run."""
        return 0 < self.surprises < (3 if self.runs else 2)

    def note(self, now: int, surprising: bool, log_excess: float) -> None:
        self.last, self.surprises = now, (self.surprises + 1) * surprising
        if not (self.suspect and self.runs):
            self.excess = max(math.expm1(min(log_excess, 20)), 0.0)
        if not self.suspect:
            self.runs, self.surprises = self.runs + 1, 3 * surprising


class Proposal(NamedTuple):
    point: Point
    gain: float  # the expected log speedup over the incumbent
    risk: float  # the share by which it may be slower than the baseline


class Trials:
    """The tried settings and their cost model. Row 0 of both is the baseline."""

    def __init__(self, space: Space, prior: Prior, random: np.random.Generator) -> None:
        self.space, self._prior, self._random = space, prior, random
        self.records = [TriedPoint(space.baseline)]
        self.cost_model = CostModel(space.correlation, self._places([space.baseline]))
        self.barred: deque[Point] = deque(maxlen=_MOST_GUESSES)  # the points that failed
        self._rows = {space.baseline: 0}
        self._frontier: dict[Point, Places] = {}
        self._unexpanded = [space.baseline]

    def inherit(self, other: "Trials", deepest: float = math.inf) -> None:
        """Take over the settings that are open here, as far as `deepest` from the baseline."""
        depths = other.space.depth(other.cost_model.places)
        near = np.flatnonzero(depths <= depths[0] + deepest).tolist()
        rows = [row for row in near if self.space.admits(other.records[row].point)]
        self.barred.extend(other.barred)
        self.records = [replace(other.records[row], last=0) for row in rows]
        self.cost_model.adopt(other.cost_model, rows, self._places([r.point for r in self.records]))
        self._index()

    def outdate(self) -> None:
        """After a change, count no earlier run as evidence for or against a setting."""
        self.records = [
            TriedPoint(r.point, 0, -math.inf, r.excess, r.excess > 0) for r in self.records
        ]

    def row(self, point: Point) -> int | None:
        return self._rows.get(point)

    def add(self, point: Point, incumbent: Point) -> int:
        """Return the row of `point`, making one if it is new. Other rows may then change."""
        if point not in self._rows:
            if len(self.records) == _MOST_TRIED:
                self._make_room(incumbent)
            place = self._frontier.pop(point, None)
            self.cost_model.add(self._places([point]) if place is None else place[None])
            self._rows[point] = len(self.records)
            self.records.append(TriedPoint(point))
            self._unexpanded.append(point)
        return self._rows[point]

    def propose(self, incumbent: Point, noise: float, budget: float, now: int) -> Proposal | None:
        """Return the trial that promises most for what it may cost, if any is worth that."""
        reference, tried = self._rows[incumbent], self.cost_model.places
        untried = self._untried(incumbent)
        places = np.vstack([tried, *(self._frontier[point] for point in untried)])
        similarity = self.space.correlation(places, tried)
        known = self.cost_model.gains(reference)
        guessed = self.cost_model.predict_gains(
            places[len(tried) :], similarity[len(tried) :], reference
        )
        gains, variances = map(np.concatenate, zip(known, guessed, strict=True))

        risk = self._risk(places, similarity, noise)
        costs = np.where(risk > 0, (1 + risk) * math.exp(-gains[0]) - 1, 0)
        costs = np.maximum(costs, np.expm1(variances / 2 - gains)).clip(0)
        change = variances / np.sqrt(variances + noise**2)  # of the mean, from one more run
        worth = change * np.interp((gains - _MARGIN) / change, _Z, _MEAN_EXCESS)
        # The costs may have changed, unseen, wherever nothing has been run recently.
        fresh = np.exp([(record.last - now) / _STALE for record in self.records])
        stale = (1 - (similarity * fresh).max(axis=1)) ** 2
        worth += _CHANGE_WORTH * math.exp(_HOPE_DECAY * min(gains[0], 0)) * stale
        worth[reference] = 0
        points = [record.point for record in self.records] + untried
        worth[[n for n, point in enumerate(points) if point in self.barred]] = 0
        price = 0.06 + 0.8 * costs + 4 * costs**2  # steep, since a large loss may be larger still
        merits = np.where(costs < budget + _OVERDRAFT, worth / price, 0)
        best = int(merits.argmax())
        if merits[best] * _HORIZON < 1:
            return None
        return Proposal(points[best], gains.item(best), risk.item(best))

    def balance_trial(self, incumbent: Point) -> Proposal | None:
        """Return `balance` alone until it has been timed, since it may gain most."""
        point = self.space.balanced
        if point is None or point == incumbent or point in self.barred:
            return None
        if (row := self.row(point)) is not None and self.records[row].runs:
            return None
        lead = self.cost_model.gains(0)[0].item(self._rows[incumbent])
        return Proposal(point, -self._prior([point]).item() - lead, 0.0)

    def _risk(
        self, places: Places, similarity: NDArray[np.float64], noise: float
    ) -> NDArray[np.float64]:
        """Return a pessimistic share by which each place may be slower than the baseline.

        The loss of the nearest tried setting is taken as overhead, which grows with the launches.
        """
        excess = np.array([record.excess for record in self.records])
        suspect = np.array([record.suspect for record in self.records])
        depths, tried = self.space.depth(places), len(excess)
        growth = np.exp(depths[:, None] - depths[:tried])
        if suspect.any() and (witness := ~suspect & (depths[:tried] > 0.5)).any():
            # A suspect met a spike, if other settings leave no room for so much overhead.
            room = ((excess + noise) * growth[:tried].clip(1))[:, witness].min(axis=1)
            excess = np.where(suspect, np.minimum(excess, room), excess)
        rows = np.arange(len(places))
        alike = similarity.argmax(axis=1)
        level = self.space.size_distances(places, places[:tried]).argmin(axis=1)
        risk: NDArray[np.float64] = np.maximum(
            excess[alike] * growth[rows, alike], (excess[level] - _OTHERWISE) * growth[rows, level]
        )
        risk[:tried] = 0.8 * excess  # one time that was bad had some bad luck in it
        return risk

    def _untried(self, incumbent: Point) -> list[Point]:
        near = (each for point in self._unexpanded for each in self.space.neighbours(point))
        new = [p for p in dict.fromkeys(near) if p not in self._rows and p not in self._frontier]
        if new:
            self._frontier.update(zip(new, self._places(new), strict=True))
        self._unexpanded = []
        points = self.space.open_from(incumbent, self._frontier)
        if len(points) <= _MOST_GUESSES:
            return points
        return [points[n] for n in self._random.permutation(len(points))[:_MOST_GUESSES].tolist()]

    def _make_room(self, incumbent: Point) -> None:
        """Drop the oldest tried settings that are neither among the best nor the worst."""
        gains, _ = self.cost_model.gains(0)
        kept = {0, self._rows[incumbent], *np.argsort(-gains)[:8].tolist()}
        kept |= set(np.argsort([-record.excess for record in self.records])[:6].tolist())
        dropped = [row for row in range(_MOST_TRIED) if row not in kept][:8]
        rows = [row for row in range(_MOST_TRIED) if row not in dropped]
        self.records = [self.records[row] for row in rows]
        self.cost_model.keep(rows)
        self._index()

    def _index(self) -> None:
        self._rows = {record.point: row for row, record in enumerate(self.records)}
        self._frontier, self._unexpanded = {}, list(self._rows)

    def _places(self, points: Sequence[Point]) -> Places:
        return np.column_stack([self.space.places(points), self._prior(points)])
