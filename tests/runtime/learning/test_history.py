"""The history's samples, noise and period, against series whose truth is known."""

import math
import random
from collections import defaultdict
from statistics import fmean

import numpy as np
import pytest

from insitu_tune.runtime.learning.history import History
from insitu_tune.runtime.learning.noise import estimate_noise, periodic_offsets

A, B, C = (0,), (1,), (2,)


def test_a_sample_is_the_mean_of_a_points_runs_in_a_window_without_the_spikes():
    draw, history, groups = random.Random(0), History(), defaultdict(list)
    for cycle in range(60):
        point, spike = A if cycle == 32 else draw.choice((A, B, C)), cycle == 32
        cost, wait = 0.3 * point[0] + draw.uniform(0, 0.01), draw.uniform(0, 0.01)
        history.add(point, cost + spike, wait)
        if not spike:
            groups[cycle // 12, point].append((60 - cycle, cost, wait))
    expected = sorted(groups.items(), key=lambda group: -group[1][-1][0])
    samples = history.samples()
    assert samples.points == [point for (_, point), _ in expected]
    assert samples.runs.tolist() == [len(runs) for _, runs in expected]
    means = [[fmean(column) for column in zip(*runs, strict=True)] for _, runs in expected]
    assert np.transpose([samples.ages, samples.costs, samples.waits]) == pytest.approx(
        np.array(means)
    )


def test_a_change_splits_a_sample_and_lowers_the_relevance_of_what_came_before():
    history = History()
    for cost in (0, 0, 0, 1, 1):
        history.add(A, cost, math.nan)
    history.mark_change(2, True, 0.5)
    samples = history.samples()
    assert (samples.costs.tolist(), samples.jumps.tolist()) == ([0, 1], [1, 0])
    assert samples.relevance == pytest.approx([math.exp(-0.5), 1], abs=1e-3)


def test_an_old_trial_outlasts_thousands_of_cycles_that_compare_nothing():
    history = History()
    for cycle in range(3_000):
        history.add(B if cycle == 10 else A, 0.0, math.nan)
    assert B in history.samples().points


@pytest.mark.parametrize("deviation", [0.02, 0.05, 0.2])
def test_the_noise_is_measured_through_spikes_and_unequal_points(deviation):
    draw = np.random.default_rng(0)
    series = draw.integers(3, size=2_000).astype(float)
    values = series + draw.normal(0, deviation, 2_000) + 3 * (draw.random(2_000) < 0.03)
    assert estimate_noise(series, values, 0.06).deviation == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize("period", [2, 3, 5, 10])
def test_a_slow_phase_is_found(period):
    draw, cycles = np.random.default_rng(period), np.arange(96)
    series = 1.0 * (draw.random(96) < 0.3)
    values = 0.2 * series + 0.4 * (cycles % period == 1) + draw.normal(0, 0.05, 96)
    truth = 0.4 * (np.arange(period) == 1)
    assert periodic_offsets(cycles, series, values) == pytest.approx(truth - truth.mean(), abs=0.06)


def test_noise_is_rarely_taken_for_a_period():
    noises = np.random.default_rng(0).standard_t(3, (200, 48)) * 0.1
    found = [len(periodic_offsets(np.arange(48), np.zeros(48), noise)) > 1 for noise in noises]
    assert sum(found) <= 6
