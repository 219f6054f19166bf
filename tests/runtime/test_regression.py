"""The regression under the savings, against plain linear algebra and known answers."""

import numpy as np
import pytest

from insitu_tune.runtime.regression import Walk, fit, t_quantile


def test_one_round_is_ridge_regression_with_a_free_intercept_for_each_group():
    draw = np.random.default_rng(0)
    design, y, weights = draw.normal(size=(50, 4)), draw.normal(size=50), draw.uniform(size=50)
    groups, variances = np.arange(50) // 17, np.array([0.1, 1, 0.01, 5])
    weights[::7] = 0
    full = np.hstack([design, np.eye(3)[groups]])
    precision = full.T @ (weights[:, None] * full) / 0.3 + np.diag([*1 / variances, 0, 0, 0])
    expected = np.linalg.solve(precision, full.T @ (weights * y) / 0.3)
    found = fit(y, design, groups, weights, variances, [], 0.3, 1)
    assert found.coefficients == pytest.approx(expected[:4])
    assert found.residuals == pytest.approx(y - full @ expected)
    inflations = found.covariance / np.linalg.inv(precision)[:4, :4]
    assert inflations == pytest.approx(np.full((4, 4), inflations[0, 0]))
    assert inflations[0, 0] >= 1


def test_a_walk_takes_a_jump_and_leaves_the_spikes():
    draw, clock = np.random.default_rng(0), np.arange(200)
    truth = 0.5 * (clock >= 100)
    y = truth + draw.normal(0, 0.05, 200) + 2 * (clock % 19 == 3)
    design = 1.0 * (clock[:, None] >= np.arange(10, 200, 10))
    walks = [Walk(slice(19), 1e-4)]
    found = fit(y, design, 0 * clock, np.ones(200), np.full(19, 0.01), walks, 0.01, 8)
    assert y - found.residuals == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize(("freedom", "point"), [(2, 4.303), (3, 3.182), (5, 2.571), (30, 2.042)])
def test_students_quantile(freedom, point):
    assert t_quantile(freedom) == pytest.approx(point, rel=0.04)
