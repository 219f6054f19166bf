"""The log cost of each setting: a Gaussian process inside a Kalman filter.

A cycle's log cost is a level that all settings share and that drifts with the flow (a damped
local linear trend), plus the setting's own cost, plus noise. The filter's state is the level, its
slope, and the own cost of each tried setting. The Gaussian process predicts the untried ones.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.space import Places

_Array = NDArray[np.float64]

_LEVEL, _SLOPE, _OWN = 0, 1, 2  # indices in the state
_SPREAD = 0.28  # of the settings' log costs, before any is timed
_NUGGET = 0.02  # the part of the spread that no neighbour shares
_MODEL_ERROR = 0.7  # of the factor by which all of the model's predictions may be off
_LEVEL_STEP, _SLOPE_STEP, _SLOPE_MEMORY = 0.008, 0.0006, 0.97  # each cycle
_MEMORY = 2000.0  # cycles in which what was learned of the settings fades to 1/e
_UNKNOWN = 100.0


class CostModel:
    """The filter's state. The last column of any `places` is the surrogate's log cost.

    Attributes:
        places: The coordinates of the tried settings. Other methods name one by its row.
    """

    def __init__(self, correlation: Callable[[Places, Places], _Array], first: Places) -> None:
        self._correlation = correlation
        self._set_places(first)
        self._mean = np.zeros(_OWN + 1)  # own costs are counted from the model's
        self._covariance = np.diag([_UNKNOWN, 0.003**2, self._prior[0, 0]])

    def add(self, place: Places) -> None:
        weights, unexplained = self._weights(place)
        link = np.concatenate([(0, 0), weights[0]])
        shared = self._covariance @ link
        size = len(link)
        covariance = np.empty((size + 1, size + 1))
        covariance[:size, :size] = self._covariance
        covariance[size, :size] = covariance[:size, size] = shared
        covariance[size, size] = link @ shared + unexplained[0]
        self._mean, self._covariance = np.append(self._mean, link @ self._mean), covariance
        self._set_places(np.vstack([self.places, place]))

    def keep(self, rows: Sequence[int]) -> None:
        self.adopt(self, rows, self.places[rows])

    def adopt(self, other: "CostModel", rows: Sequence[int], places: Places) -> None:
        """Copy the state of `other` for its `rows`, which lie at `places` here."""
        kept = [_LEVEL, _SLOPE, *(_OWN + row for row in rows)]
        self._mean, self._covariance = other._mean[kept], other._covariance[np.ix_(kept, kept)]
        self._mean[_OWN:] += other.places[rows, -1] - places[:, -1]
        self._set_places(places)

    def advance(self, cycles: float) -> None:
        """The filter's prediction step."""
        mean, covariance, kept = self._mean, self._covariance, _SLOPE_MEMORY**cycles
        mean[_LEVEL] += cycles * mean[_SLOPE]
        mean[_SLOPE] *= kept
        for lines in (covariance, covariance.T):
            lines[_LEVEL] += cycles * lines[_SLOPE]
            lines[_SLOPE] *= kept
        covariance[_LEVEL, _LEVEL] += cycles * _LEVEL_STEP**2
        covariance[_SLOPE, _SLOPE] += cycles * _SLOPE_STEP**2
        self.inflate_covariance(min(cycles / _MEMORY, 1.0), fade=False)

    def inflate_covariance(self, share: float, fade: bool = True) -> None:
        """Move the own costs' covariance this share back to the prior; with `fade`, the means."""
        kept, covariance = (1 - share) ** 0.5, self._covariance
        covariance[_OWN:] *= kept
        covariance[:, _OWN:] *= kept
        covariance[_OWN:, _OWN:] += share * self._prior
        if fade:
            self._mean[_OWN:] *= kept

    def forget_level(self) -> None:
        self._covariance[_LEVEL, _LEVEL] += _UNKNOWN

    def expect(self, row: int) -> tuple[float, float]:
        """The mean and variance of the log cost that a cycle with these settings would have."""
        own, covariance = _OWN + row, self._covariance
        mean = self._mean.item(_LEVEL) + self._mean.item(own) + self.places.item(row, -1)
        variance = covariance.item(_LEVEL, _LEVEL) + covariance.item(own, own)
        return mean, variance + 2 * covariance.item(_LEVEL, own)

    def observe(self, row: int, cost: float, noise_variance: float) -> None:
        """The filter's update step."""
        expected, variance = self.expect(row)
        shared = self._covariance[_LEVEL] + self._covariance[_OWN + row]
        gain = shared / (variance + noise_variance)
        self._mean += gain * (cost - expected)
        self._covariance -= gain[:, None] * shared

    def gains(self, reference: int) -> tuple[_Array, _Array]:
        """The mean and variance of each tried setting's log speedup over `reference`."""
        costs = self._mean[_OWN:] + self.places[:, -1]
        own = self._covariance[_OWN:, _OWN:]
        variances = own.diagonal() + own[reference, reference] - 2 * own[reference]
        return costs[reference] - costs, variances.clip(1e-12)

    def predict_gains(
        self, places: Places, similarity: _Array, reference: int
    ) -> tuple[_Array, _Array]:
        """As `gains`, for settings not tried. `similarity` is their correlation with the tried."""
        weights, unexplained = self._weights(places, similarity)
        weights[:, reference] -= 1
        means = self.places[reference, -1] - places[:, -1] - weights @ self._mean[_OWN:]
        variances = ((weights @ self._covariance[_OWN:, _OWN:]) * weights).sum(axis=1)
        return means, variances + unexplained

    def _weights(self, places: Places, similarity: _Array | None = None) -> tuple[_Array, _Array]:
        """Return the kriging weights of the tried settings, and the residual variance."""
        shared = self._prior_between(places, self.places, similarity)
        weights = shared @ self._inverse
        own = _SPREAD**2 + _NUGGET**2 + (_MODEL_ERROR * places[:, -1]) ** 2
        return weights, (own - (weights * shared).sum(axis=1)).clip(1e-12)

    def _prior_between(
        self, first: Places, second: Places, similarity: _Array | None = None
    ) -> _Array:
        similarity = self._correlation(first, second) if similarity is None else similarity
        return _SPREAD**2 * similarity + _MODEL_ERROR**2 * first[:, -1, None] * second[:, -1]

    def _set_places(self, places: Places) -> None:
        self.places = places
        self._prior = self._prior_between(places, places) + _NUGGET**2 * np.eye(len(places))
        self._inverse = np.linalg.inv(self._prior)
