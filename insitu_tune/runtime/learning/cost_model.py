"""Predict each candidate's gain over the incumbent, by Gaussian process regression.

    log cost = level + wait(point) + overhead(launches) + rest(point) + noise

The level is a random walk that all points share. `wait` and `rest` are Gaussian processes over
the points. Where waiting is reported, `wait` is fitted to it first, and that posterior joins the
prior for the costs. The share of waiting is free of whatever slows a whole cycle, so one run then
tells much more. The overhead is linear in the launches, and the forecast is a mixture over a grid
of what a launch may cost.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.history import Samples
from insitu_tune.runtime.learning.noise import Noise
from insitu_tune.runtime.learning.space import Array, Candidates, Space

# Prior standard deviations of the points' own log costs.
_SPREAD, _BUSY_SPREAD = 0.19, 0.05  # where waiting does not explain them, and where it does
_WAIT_SPREAD, _MOST_WAIT_SPREAD = 0.7, 0.22  # as a share of the longest wait; at most
_PATIENCE = 8  # points that all wait alike, after which the variance of the waits is halved
_DECLARED_SPREAD = 0.25  # of the declared knobs, which can gain with no waiting
_FIXED_COST_SPREAD = 0.025  # of the fixed cost of a switch, or of any size
PRIOR_ERROR, WAIT_ERROR = 0.8, 0.25  # of the factors by which a prior mean and a wait hold
_USUAL_WAIT = 0.25  # assumed where none is reported
_MOST_LOSS = 0.03  # clips the model's predicted losses: a point that is never tried stays wrong
_UNKNOWN = 4.0  # the variance of a new level

LAUNCH_COSTS = np.geomspace(5e-5, 2, 48)  # as shares of a cycle with one launch
LAUNCH_PRIOR = -np.log1p(LAUNCH_COSTS / 0.05) / 2  # log weights: even, thinning out above 5%
_SPIKE_DENSITY = 0.05  # the share of cycles that are spikes, for each unit of their log size
_SPIKE_CHANCE = 0.25  # a lone slow run is set aside if it is so likely to be a spike
_REPEATS = 3  # runs that a promising point gets, before it is judged


class Forecast(NamedTuple):
    """The candidates' log speedups over the incumbent: a mixture of Gaussians for each.

    Attributes:
        weights: Of the mixture's components, one for each likely cost of a launch.
        gains: Their means, a row for each component.
        variances: The same in every component.
        resolved: The standard deviation of the change in a mean that trials would bring.
        ceilings: The most that each candidate can gain, given the incumbent's waiting.
        similarity: The prior correlation of each candidate with each sample.
        spikes: For each sample that was set aside, the chance that it was a spike; else 0.
        errors: Each sample's log cost, less what the other samples predict.
        surprises: The same in standard deviations.
    """

    weights: Array
    gains: Array
    variances: Array
    resolved: Array
    ceilings: Array
    similarity: Array
    spikes: Array
    errors: Array
    surprises: Array

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each gain."""
        means = self.weights @ self.gains
        return means, np.sqrt(self.variances + self.weights @ (self.gains - means) ** 2)

    def loss(self, row: int, sample: int) -> float:
        """Return the share of a cycle that a trial lost, given its candidate and its sample.

        That is the fitted loss, not the timed one, which is partly noise. A run that was set aside
        counts as far as it was no spike.
        """
        spike, error = self.spikes.item(sample), self.errors.item(sample)
        fitted = -float(self.weights @ self.gains[:, row])
        return math.expm1(min(fitted + (1 - spike**2) * error * (spike > 0), 5))


class Prior(NamedTuple):
    """A Gaussian process's mean for each candidate, and its kernel."""

    means: Array
    kernel: Array


class Gaussian(NamedTuple):
    """A joint normal: of the samples' costs, and of the candidates' costs less the incumbent's.

    Attributes:
        cross: The covariance of the candidates with the samples.
    """

    sample_means: Array
    sample_covariance: Array
    means: Array
    variances: Array
    cross: Array

    @classmethod
    def prior(cls, means: Array, kernel: Array, rows: list[int], relevance: Array) -> Self:
        """`kernel` has a row a candidate, and columns for the incumbent and then the samples."""
        fading = np.exp(-abs(np.log(relevance[:, None] / relevance)))
        variances, cross = 2 * (kernel[0, 0] - kernel[:, 0]), kernel[:, 1:] - kernel[0, 1:]
        own = kernel[rows, 1:] * fading
        return cls(means[rows], own, means - means[0], variances, cross * relevance)

    def with_scale_error(self, error: float) -> "Gaussian":
        """Let all the means be off by one factor, of 1 give or take `error`."""
        samples, candidates = error * self.sample_means, error * self.means
        return self._replace(
            sample_covariance=self.sample_covariance + samples[:, None] * samples,
            variances=self.variances + candidates**2,
            cross=self.cross + candidates[:, None] * samples,
        )

    def given(self, values: Array, errors: Array) -> "Gaussian":
        """Condition on the samples' values, whose errors have this covariance."""
        covariance, cross = self.sample_covariance, self.cross
        precision = np.linalg.inv(covariance + errors)
        pull, weights = precision @ (values - self.sample_means), cross @ precision
        return Gaussian(
            self.sample_means + covariance @ pull,
            covariance - covariance @ precision @ covariance,
            self.means + cross @ pull,
            (self.variances - (weights * cross).sum(axis=1)).clip(0),
            cross - weights @ covariance,
        )


class CostModel:
    """The Gaussian process over a `Space`. Each `forecast` fits the samples afresh.

    Args:
        on_gpu: The kernel's lanes may be idle, which reported waiting does not show.
    """

    def __init__(self, space: Space, on_gpu: bool = False) -> None:
        self._space, self._on_gpu = space, on_gpu

    def forecast(
        self, samples: Samples, noise: list[Noise], candidates: Candidates, wait: float | None
    ) -> Forecast:
        """`candidates` has the incumbent, whose wait is `wait`, and then the samples' points."""
        rows, relevance = [candidates.rows[point] for point in samples.points], samples.relevance
        kernels = self._space.kernels(candidates.places, [0, *rows])
        rest_prior, wait_prior = self.priors(samples, candidates, wait, kernels)
        joint = rest = Gaussian.prior(*rest_prior, rows, relevance).with_scale_error(PRIOR_ERROR)
        wait_variances = np.zeros(len(candidates.points))
        if wait is not None and wait_prior:
            waited = np.isfinite(samples.waits)
            errors = error_covariance(samples, noise[1]) + np.diag(~waited * 1e4)
            waits = Gaussian.prior(*wait_prior, rows, relevance).with_scale_error(PRIOR_ERROR)
            waits = waits.given(np.where(waited, samples.waits, wait), errors)
            joint = Gaussian(*map(np.add, rest, waits.with_scale_error(WAIT_ERROR)))
            wait_variances = waits.variances

        overheads = np.log1p(LAUNCH_COSTS[:, None] * (candidates.launches - 1))
        residuals = samples.costs - samples.costs[-1] - joint.sample_means - overheads[:, rows]
        covariance = joint.sample_covariance + error_covariance(samples, noise[0])
        precision = np.asarray(np.linalg.inv(covariance), float)
        weights, precision, *checks = weigh_launch_costs(residuals, precision, samples.runs == 1)
        likely = weights > 1e-4
        weights, overheads = weights[likely] / weights[likely].sum(), overheads[likely]
        kriging = joint.cross @ precision
        gains = overheads[:, :1] - overheads - joint.means - residuals[likely] @ kriging.T
        variances = (joint.variances - (kriging * joint.cross).sum(axis=1)).clip(1e-12)

        # A trial measures the wait and the rest apart, each with its own noise.
        parts = (variances - wait_variances).clip(1e-12), np.minimum(wait_variances, variances)
        changes = [
            p**2 / (p + n.deviation**2 / _REPEATS) for p, n in zip(parts, noise, strict=True)
        ]
        removable = math.inf if wait is None else wait + weights @ overheads[:, 0]
        ceilings = removable - rest.means + np.sqrt(rest.variances.clip(0))
        resolved = np.sqrt(changes[0] + changes[1])
        return Forecast(weights, gains, variances, resolved, ceilings, kernels[0][:, 1:], *checks)

    def priors(
        self,
        samples: Samples,
        candidates: Candidates,
        wait: float | None,
        kernels: tuple[Array, Array, Array],
    ) -> tuple[Prior, Prior | None]:
        """Return the priors of `rest` and, if waiting is reported, of `wait`."""
        alike, declared, fixed_costs = kernels
        advice, wait_cuts = np.minimum(candidates.advice, _MOST_LOSS), candidates.wait_cuts
        blind = wait is None or self._on_gpu  # so the gains are sought in the costs alone
        kernel = (_SPREAD if blind else _BUSY_SPREAD) ** 2 * alike
        kernel += _DECLARED_SPREAD**2 * declared + _FIXED_COST_SPREAD**2 * fixed_costs
        rest = Prior(blind * (advice - _USUAL_WAIT * wait_cuts), kernel)
        if wait is None:
            return rest, None
        known = np.isfinite(samples.waits)
        longest = min((samples.waits * samples.relevance)[known].max(initial=wait), 1.0)
        variance = min(_WAIT_SPREAD * longest, _MOST_WAIT_SPREAD) ** 2
        if known.any():  # where many points wait alike, the others probably do too
            seen, points = np.ptp(samples.waits[known]) ** 2 / 4, len(set(samples.points))
            variance -= max(variance - seen, 0) * points / (points + _PATIENCE)
        means = np.maximum((not blind) * advice - longest * wait_cuts, -longest)
        return rest, Prior(means, variance * alike)


def error_covariance(samples: Samples, noise: Noise) -> Array:
    """Return the covariance of the samples' noise and of their level, which walks back from now."""
    walked = _UNKNOWN * (1 + samples.jumps) + noise.drift**2 * samples.ages
    return np.asarray(
        np.minimum(walked[:, None], walked) + np.diag(noise.deviation**2 / samples.runs)
    )


def weigh_launch_costs(
    residuals: Array, precision: Array, lone: NDArray[np.bool_]
) -> tuple[Array, Array, Array, Array, Array]:
    """Weigh each cost of a launch, while setting aside the `lone` runs that look like spikes.

    `residuals` has a row for each cost. Return the posterior weights, the precision without those
    runs, and the spikes, errors and surprises of a `Forecast`.
    """
    spikes, errors, surprises = np.zeros((3, len(lone)))
    while True:
        pulls, sharpness = residuals @ precision, np.sqrt(precision.diagonal().clip(1e-9))
        fits = LAUNCH_PRIOR - (pulls * residuals).sum(axis=1) / 2
        fits -= fits.max()
        weights = np.exp(fits)
        # Leave-one-out in closed form: each sample's z given the others, and the others' fit.
        z = pulls / sharpness
        without = fits[:, None] + z**2 / 2
        peak = without.max(axis=0)
        others = np.exp(without - peak)
        total, kept = others.sum(axis=0), spikes == 0
        densities = weights.sum() / total * np.exp(-peak) * sharpness / math.sqrt(math.tau)
        surprises[kept] = ((others * z).sum(axis=0) / total)[kept]
        errors[kept] = (surprises / sharpness)[kept]
        slow = lone & kept & (surprises > 1.5)
        chances = slow * _SPIKE_DENSITY / (_SPIKE_DENSITY + densities)
        worst = int((chances + 1e-6 * surprises * slow).argmax())  # of sure spikes, the largest
        if chances[worst] < _SPIKE_CHANCE:
            return weights / weights.sum(), precision, spikes, errors, surprises
        spikes[worst] = chances[worst]
        precision = precision - np.outer(precision[worst], precision[worst]) / sharpness[worst] ** 2
