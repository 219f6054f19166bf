"""The acquisition, against averages over random draws from the forecast."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune.runtime.learning.acquisition import MARGIN, Acquisition
from tests.runtime.learning.test_cost_model import POINTS, SPACE, forecast_of, samples_of

DRAWS = 20_000
ALLOWED = np.arange(len(POINTS)) > 0


def acquired(samples, wait=None):
    candidates, forecast = forecast_of(samples, wait)
    return forecast, Acquisition(candidates, samples, forecast, 0.05)


def some_samples(wait=None):
    points = [POINTS[n] for n in (0, 12, 20, 30, 0)]
    return samples_of(points, [0, -0.1, 0.1, 0.02, 0], wait and [wait] * 5)


def drawn_gains(forecast, deviations):
    draw = np.random.default_rng(0)
    means = forecast.gains[draw.choice(len(forecast.weights), DRAWS, p=forecast.weights)]
    return means + deviations * draw.standard_normal(means.shape)


@pytest.mark.parametrize("wait", [None, 0.15])
def test_the_knowledge_gradient_is_the_mean_gain_of_choosing_after_the_trial(wait):
    forecast, acquisition = acquired(some_samples(wait), wait)
    gains = np.minimum(drawn_gains(forecast, forecast.resolved), forecast.ceilings)
    expected = np.maximum(gains - MARGIN, 0).mean(axis=0)
    assert expected.max() > 0.03
    assert_allclose(acquisition.knowledge_gradient()[1:], expected[1:], atol=3e-3)


def test_the_expected_loss_is_the_mean_slowdown():
    forecast, acquisition = acquired(some_samples())
    slowdowns = np.exp(-drawn_gains(forecast, forecast.variances**0.5)).mean(axis=0) - 1
    assert slowdowns.max() > 0.1
    assert_allclose(acquisition.expected_loss(), slowdowns.clip(0), atol=0.01, rtol=0.03)


def test_a_trial_is_allowed_within_the_budget_and_worth_its_fee():
    _, acquisition = acquired(some_samples())
    losses, allowed = acquisition.expected_loss(), ALLOWED.copy()
    chosen = []
    while (row := acquisition.best(allowed, 0.05, 0, 0)) is not None:
        assert allowed[row]
        allowed[row] = False
        chosen.append(row)
    assert 0 < losses[chosen].max() <= 0.05 < losses.max()
    assert acquisition.best(ALLOWED, -0.1, 0, 0) is None
    assert acquisition.best(ALLOWED, 3, 0, fee=100) is None


def test_a_dear_launch_keeps_trials_away_from_more_launches():
    launches = np.array([SPACE.launches(point) for point in POINTS])
    twice = POINTS[np.argmin(abs(launches - 2))]
    _, acquisition = acquired(samples_of([POINTS[0], twice, POINTS[0]], [0, 0.7, 0]))
    assert acquisition.expected_loss()[launches > 4].min() > 0.7
    assert acquisition.best(ALLOWED & (launches > 2), 3, 0, 0) is None
