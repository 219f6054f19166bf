"""Robust Bayesian linear regression, with a free intercept for each group of rows.

    y = intercept[group] + design @ coefficients + noise

The noise has Student's t distribution, and is fitted by iteratively reweighted least squares. Each
coefficient has a normal prior about zero. The variances of some are learned from the data, by
MacKay's evidence updates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_NOISE_TAILS = 4.0  # degrees of freedom
_JUMP_TAILS = 2.0  # the same, for the steps of a walk
_PRIOR_NOISE = 0.03  # counts as one more residual, so that the noise is never taken for none
_CHUNK = 24  # rows in one product; with under 100 columns, too small for numpy's BLAS to thread


class Walk(NamedTuple):
    """Columns that are the steps of a random walk. A few steps may be jumps, far over the rest."""

    columns: slice
    least_variance: float


class Fit(NamedTuple):
    """The posterior.

    Attributes:
        design: Less each group's weighted mean, which takes the intercepts out.
        residuals: Of every row, whether it was used or not.
        noise_variance: Of an ordinary row.
        intercept_variance: For each row, of its group's mean.
        freedom: The rows that were used, less the effective number of parameters.
    """

    coefficients: Floats
    covariance: Floats
    design: Floats
    residuals: Floats
    noise_variance: float
    intercept_variance: Floats
    freedom: float


def fit(
    y: Floats,
    design: Floats,
    groups: Indices,
    weights: Floats,
    variances: Floats,
    walks: Sequence[Walk],
    noise_variance: float,
    rounds: int,
) -> Fit:
    """Fit the rows whose weight is not 0. `groups` counts from 0 in order, and each has such a row.

    `variances` are the priors'. For the columns of `walks` they are first guesses, as `weights`
    and `noise_variance` are.
    """
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    table, used, variances = np.column_stack([design, y]), weights > 0, variances.copy()
    for _ in range(rounds):
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights[:, None] * table, starts) / totals[:, None]
        centred = table - means[groups]
        moments = _gram(centred * np.sqrt(weights / noise_variance)[:, None])
        covariance = np.linalg.inv(moments[:-1, :-1] + np.diag(1 / variances))
        coefficients = covariance @ moments[:-1, -1]
        residuals = centred[:, -1] - np.einsum("ij,j", centred[:, :-1], coefficients)
        determined = (1 - covariance.diagonal() / variances).clip(0)
        freedom = max(used.sum() - len(starts) - determined.sum(), 0.0)
        noise_variance = (weights @ residuals**2 + _PRIOR_NOISE**2) / (freedom + 1)
        weights = used * (_NOISE_TAILS + 1) / (_NOISE_TAILS + residuals**2 / noise_variance)
        for columns, least in walks:
            variances[columns] = _step_variances(coefficients[columns], determined[columns], least)
    # The weights alone overstate what t-distributed rows tell, by this ratio of informations.
    inflation = (_NOISE_TAILS + 3) / (_NOISE_TAILS + 1)
    noise_variance *= inflation
    # Rows that resemble the one before tell less, too.
    scores = (weights * residuals)[used]
    inflation *= 1 + 2 * max(scores[1:] @ scores[:-1], 0) / (scores @ scores + _PRIOR_NOISE**2)
    return Fit(
        coefficients,
        covariance * inflation,
        centred[:, :-1],
        residuals,
        noise_variance,
        noise_variance / totals[groups],
        freedom,
    )


def t_quantile(freedom: float) -> float:
    """Return the 97.5% point of Student's t, to within 4% from 2 degrees of freedom."""
    return 1.96 + 2.37 / freedom + 4.6 / freedom**2


def _gram(rows: Floats) -> Floats:
    padded = np.zeros((math.ceil(len(rows) / _CHUNK) * _CHUNK, rows.shape[1]))
    padded[: len(rows)] = rows
    chunks = padded.reshape(-1, _CHUNK, rows.shape[1])
    total: Floats = (chunks.transpose(0, 2, 1).copy() @ chunks).sum(axis=0)
    return total


def _step_variances(steps: Floats, determined: Floats, least: float) -> Floats:
    """Learn the variance of a usual step, and then let each step's own depart from it."""
    usual = least + steps @ steps / (determined.sum() + 1)
    learned: Floats = (steps**2 + _JUMP_TAILS * usual) / (determined + _JUMP_TAILS)
    return learned
