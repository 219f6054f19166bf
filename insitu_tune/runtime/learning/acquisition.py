"""Choose the next trial: the best ratio of what it is worth to what it may lose.

Its worth is mostly its knowledge gradient: the gain expected from choosing, after the trial,
between its point and the incumbent.
"""

import math

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.cost_model import Forecast
from insitu_tune.runtime.learning.history import Samples
from insitu_tune.runtime.learning.space import Array, Candidates

_HORIZON = 100  # cycles over which a finding is expected to pay
MARGIN = 0.018  # a smaller gain is not worth having
_FIXED, _LINEAR, _STEEP = 0.04, 0.7, 1.0  # a trial's price: fixed, by its loss, and by its square
_RELEVANT = 0.7  # the relevance under which a run is no longer evidence
_PROVEN = 3  # runs, after which a point is run again only for what that may tell,
_PROMISING_Z = 1.0  # unless it leads by so many standard deviations
_SPIKE_MEMORY = 100  # cycles in which a slow run that was set aside ceases to deter
# Two bonuses for what one step of lookahead misses. Each decays with the incumbent's lead.
# The first is for more launches than before, which brings others in reach.
_FRONTIER_BONUS, _FRONTIER_BONUS_DECAY = 0.025, 4
_FRONTIER_LOSS, _FRONTIER_CEILING = 0.3, 0.6  # it needs a loss under the first, and room for a gain
_PRECISE, _MOST_RUNS = 0.1, 4  # it lasts until so many launches are timed so well, or so often
# The second is for a gain that may have appeared where nothing ran lately.
_STALE_BONUS, _STALE_BONUS_DECAY = 0.012, 15
_STALE = 50  # cycles
_STALE_BONUS_WAITING = 0.04  # its share for each unit of ceiling, since waiting mostly gives notice

_Z = np.linspace(-6, 0, 241)
_MEAN_EXCESS = np.array(  # of a standard normal value plus z, over zero
    [z * (1 + math.erf(z / 2**0.5)) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z]
)


class Acquisition:
    """Scores the candidates of one forecast.

    Args:
        noise: The standard deviation of a cycle's log cost.

    Attributes:
        runs: For each candidate, how many of its runs are evidence today.
    """

    def __init__(
        self, candidates: Candidates, samples: Samples, forecast: Forecast, noise: float
    ) -> None:
        self._noise = noise
        self._launches, self._samples, self._forecast = candidates.launches, samples, forecast
        self._rows = [candidates.rows[point] for point in samples.points]
        evidence = (forecast.spikes == 0) & (samples.relevance > _RELEVANT)
        self.runs = np.bincount(self._rows, samples.runs * evidence, len(self._launches))

    def knowledge_gradient(self) -> Array:
        """Return the log speedup expected of each candidate, if it is kept only when it gains."""
        forecast = self._forecast
        means, deviations = forecast.moments()
        unproven = (self.runs < _PROVEN) | (means - _PROMISING_Z * deviations > MARGIN)

        def excess(over: Array | float) -> Array:
            ahead = forecast.gains - over
            learned = np.interp(-abs(ahead) / forecast.resolved, _Z, _MEAN_EXCESS)
            known = np.maximum(ahead, 0) * unproven
            return np.asarray(forecast.weights @ (learned * forecast.resolved + known))

        if math.isinf(forecast.ceilings[0]):
            return excess(MARGIN)
        return excess(MARGIN) - excess(np.maximum(forecast.ceilings, MARGIN))

    def expected_loss(self) -> Array:
        """Return the share by which a cycle of each candidate is expected to be slower, or 0.

        A run that was set aside may have been no spike, but overhead that grows with the launches.
        """
        forecast = self._forecast
        log_slowdowns = np.minimum(forecast.variances / 2 - forecast.gains, 20)
        losses = forecast.weights @ np.expm1(log_slowdowns)
        recent = self._samples.relevance * np.exp(self._samples.ages / -_SPIKE_MEMORY)
        chances = (forecast.spikes > 0) * (1 - forecast.spikes) * recent
        each_launch = chances * np.expm1(forecast.errors.clip(0, 5)) / self._launches[self._rows]
        return np.asarray(np.maximum(losses, each_launch.max() * self._launches))

    def best(
        self, allowed: NDArray[np.bool_], budget: float, lead: float, fee: float
    ) -> int | None:
        """Return the row that promises most for its price, if any repays that within the budget.

        `lead` is the incumbent's log speedup over the baseline, and `fee` is added to every price.
        """
        samples, ceilings, losses = self._samples, self._forecast.ceilings, self.expected_loss()
        beyond = np.log(self._launches / self._frontier()).clip(0)
        further = beyond * (losses < _FRONTIER_LOSS) * (ceilings / _FRONTIER_CEILING).clip(0, 1)
        fresh = self._forecast.similarity * (np.exp(samples.ages / -_STALE) * samples.relevance)
        stale = (1 - fresh.max(axis=1)) ** 2 * (_STALE_BONUS_WAITING * ceilings).clip(0, 1)
        worth = self.knowledge_gradient()
        worth += _FRONTIER_BONUS * math.exp(-_FRONTIER_BONUS_DECAY * max(lead, 0)) * further
        worth += _STALE_BONUS * math.exp(-_STALE_BONUS_DECAY * max(lead, 0)) * stale
        prices = _FIXED + fee + _LINEAR * losses + _STEEP * losses**2
        merits = np.where(allowed & (losses <= budget), worth / prices, 0)
        best = int(merits.argmax())
        return best if merits[best] * _HORIZON > 1 else None

    def _frontier(self) -> float:
        """Return the most launches that have been timed often enough for the noise."""
        launches = self._launches[self._rows]
        order = np.argsort(-launches)
        needed = min((self._noise / _PRECISE) ** 2, _MOST_RUNS)
        return float(launches[order][self._samples.runs[order].cumsum() >= needed].max(initial=1))
