"""The cost model, against Gaussian process regression written out in full."""

import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune import ENGINE_KNOBS, Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.learning import cost_model
from insitu_tune.runtime.learning.cost_model import LAUNCH_COSTS, LAUNCH_PRIOR, CostModel
from insitu_tune.runtime.learning.history import Samples
from insitu_tune.runtime.learning.noise import Noise
from insitu_tune.runtime.learning.space import Space

KNOBS = Knobs({**ENGINE_KNOBS, "threads": [1, 2, 4, 8], "mode": ["a", "b", "c"]})
SPACE = Space(KNOBS, Workload(10_000, 1_000, "region"), 2, "II")
POINTS = [SPACE.baseline, *SPACE.neighbours(SPACE.baseline, 20, True)]
NOISE = [Noise(0.05, 0.006), Noise(0.02, 0.001)]


def samples_of(points, costs, waits=None, runs=2):
    """One sample a cycle, the last just now."""
    count = len(points)
    waits = np.full(count, math.nan) if waits is None else np.array(waits, float)
    ages, ones = np.arange(count, 0, -1.0), np.ones(count)
    return Samples(points, ages, 0 * ones, ones, np.array(costs, float), waits, runs * ones)


def forecast_of(samples, wait=None, advice=0.0):
    candidates = SPACE.candidates(POINTS, advice + np.zeros(len(POINTS)))
    return candidates, CostModel(SPACE).forecast(samples, NOISE, candidates, wait)


def errors_of(samples, noise):
    """A level that walks and may jump, and the noise of a mean of runs."""
    walked = 4 * (1 + samples.jumps) + noise.drift**2 * samples.ages
    levels = [[min(a, b) for a in walked] for b in walked]
    return levels + np.diag(noise.deviation**2 / samples.runs)


def conditioned(mean, covariance, rows, values, errors):
    """Return the posterior mean and covariance of all points, and the log likelihood."""
    joint, residuals = covariance[np.ix_(rows, rows)] + errors, values - mean[rows]
    gain = np.linalg.solve(joint, covariance[rows]).T
    fit = -residuals @ np.linalg.solve(joint, residuals) / 2
    return mean + gain @ residuals, covariance - gain @ covariance[rows], fit


def loosened(mean, covariance, error):
    return mean, covariance + error**2 * np.outer(mean, mean)


def reference(samples, candidates, wait):
    """Return the mean and the standard deviation of each point's gain over the first."""
    rows = [POINTS.index(point) for point in samples.points]
    kernels = SPACE.kernels(candidates.places, list(range(len(POINTS))))
    rest, waits = CostModel(SPACE).priors(samples, candidates, wait, kernels)
    mean, covariance = loosened(*rest, cost_model.PRIOR_ERROR)
    if waits:
        prior = loosened(*waits, cost_model.PRIOR_ERROR)
        fitted = conditioned(*prior, rows, samples.waits, errors_of(samples, NOISE[1]))[:2]
        more = loosened(*fitted, cost_model.WAIT_ERROR)
        mean, covariance = mean + more[0], covariance + more[1]
    gains, fits = [], []
    for cost in LAUNCH_COSTS:
        own = mean + np.log(1 + cost * (candidates.launches - 1))
        values, errors = samples.costs - samples.costs[-1], errors_of(samples, NOISE[0])
        costs, posterior, fit = conditioned(own, covariance, rows, values, errors)
        gains.append(costs[0] - costs)
        fits.append(fit)
    weights = np.exp(LAUNCH_PRIOR + fits - max(fits))
    means = np.average(gains, 0, weights)
    within = posterior.diagonal() + posterior[0, 0] - 2 * posterior[0]
    return means, np.sqrt(within.clip(0) + np.average((gains - means) ** 2, 0, weights))


@pytest.mark.parametrize("waiting", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_forecast_is_the_posterior_of_the_whole_model(seed, waiting):
    draw = np.random.default_rng(seed)
    points = [POINTS[n] for n in draw.integers(len(POINTS), size=12)] + [SPACE.baseline]
    waits = draw.uniform(0.1, 0.3, 13) if waiting else None
    samples = samples_of(points, draw.normal(-9, 0.1, 13), waits)
    samples = samples._replace(jumps=1.0 * (samples.ages > 8), runs=draw.integers(2, 6, 13))
    wait = 0.2 if waiting else None
    candidates, forecast = forecast_of(samples, wait, draw.normal(0, 0.1, len(POINTS)))
    assert_allclose(forecast.moments(), reference(samples, candidates, wait), atol=2e-3)


def test_the_kernels_are_covariances():
    points = random.Random(0).sample(POINTS, 8)
    points = [near for point in points for near in SPACE.neighbours(point, 100, True)[::9]]
    places = SPACE.candidates(points, np.zeros(len(points))).places
    for kernel in SPACE.kernels(places, list(range(len(points)))):
        assert_allclose(kernel, kernel.T, atol=1e-12)
        assert np.linalg.eigvalsh(kernel).min() > -1e-9


def test_a_samples_error_is_what_the_others_predict_of_it():
    draw = np.random.default_rng(0)
    root = draw.normal(0, 0.1, (6, 6))
    covariance, residuals = root @ root.T + 0.01 * np.eye(6), draw.normal(0, 0.1, 6)
    alike = np.tile(residuals, (len(LAUNCH_COSTS), 1))
    *_, errors, surprises = cost_model.weigh_launch_costs(
        alike, np.linalg.inv(covariance), np.zeros(6, bool)
    )
    for left_out in range(6):
        others = [n for n in range(6) if n != left_out]
        means, posterior, _ = conditioned(np.zeros(6), covariance, others, residuals[others], 0)
        error = residuals[left_out] - means[left_out]
        assert errors[left_out] == pytest.approx(error)
        assert surprises[left_out] == pytest.approx(error / posterior[left_out, left_out] ** 0.5)


def test_a_lone_spike_is_set_aside_and_a_repeated_loss_is_believed():
    points, costs = [SPACE.baseline, POINTS[1], POINTS[1], SPACE.baseline], [0, 1.2, -0.2, 0]
    _, spiked = forecast_of(samples_of(points, costs, runs=1))
    _, without = forecast_of(samples_of(points[:1] + points[2:], [0, -0.2, 0], runs=1))
    assert (spiked.spikes > 0.9).tolist() == [False, True, False, False]
    assert_allclose(spiked.moments(), without.moments(), atol=5e-3)
    assert spiked.loss(1, 1) < 0
    _, repeated = forecast_of(samples_of(points, [0, 0.4, 0.4, 0]))
    assert not repeated.spikes.any()
    assert 0.3 < repeated.loss(1, 1) < math.expm1(0.4)


def test_what_was_timed_before_a_change_counts_for_less():
    samples = samples_of([SPACE.baseline, POINTS[1], SPACE.baseline], [0, -0.3, 0])
    moments = [
        np.array(forecast_of(samples._replace(relevance=np.array([r, r, 1])))[1].moments())[:, 1]
        for r in (1, 0.5, 1e-9)
    ]
    gains, deviations = np.transpose(moments)
    assert gains[0] > gains[1] > gains[2]
    assert deviations[0] < deviations[1] < deviations[2]


def test_waiting_bounds_the_gain_of_a_size_but_not_of_a_declared_knob():
    samples = samples_of([SPACE.baseline], [0], [0.01])
    _, forecast = forecast_of(samples, wait=0.01)
    declared = np.array([point[-2:] != SPACE.baseline[-2:] for point in POINTS])
    assert forecast.ceilings[~declared].max() < 0.12 < forecast.ceilings[declared].mean()
    assert np.isinf(forecast_of(samples)[1].ceilings).all()
