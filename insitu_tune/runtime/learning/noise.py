"""Robust estimates of what disturbs the cycles' times: scatter, drift and a periodic cost.

Values are compared only within a series: the runs of one point between two changes of the level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime.learning.space import Array

_PRIOR_WEIGHT = 2.0  # of the usual noise, in differences
_LEAST_SHARE = 0.2  # of the usual noise, so that exact times are not believed without limit
_LAG, _LEAST_DRIFT = 8, 0.1  # the drift is measured over so many runs; as a share of the noise
_PERIODS = np.arange(2, 11)
_EVIDENCE, _EVIDENCE_A_PHASE = 3.5, 2.0  # the log likelihood ratio that a period needs


class Noise(NamedTuple):
    """Standard deviations: of one cycle, and of a cycle's step in the level's random walk."""

    deviation: float
    drift: float = 0.0


def estimate_noise(series: Array, values: Array, usual: float) -> Noise:
    """Estimate the noise from the differences between a series' runs, shrunk towards `usual`."""
    order = np.argsort(series, kind="stable")
    series, values = series[order], values[order]
    near, far = ((values[n:] - values[:-n])[series[n:] == series[:-n]] for n in (1, _LAG))
    scatter = _variance(near, usual)
    variance = (len(near) * scatter + _PRIOR_WEIGHT * usual**2) / (len(near) + _PRIOR_WEIGHT)
    variance = max(variance, (_LEAST_SHARE * usual) ** 2)
    walked = 2 * (_variance(far, usual) - 1.5 * variance) / _LAG if len(far) >= _LAG else 0.0
    return Noise(math.sqrt(variance), math.sqrt(max(walked, (_LEAST_DRIFT * usual) ** 2)))


def _variance(differences: Array, usual: float) -> float:
    """Return half of the mean square, without the differences far beyond the median's size."""
    if not len(differences):
        return usual**2
    squares = np.sort(differences**2)
    typical = squares[(len(squares) - 1) // 2] + 4 * usual**2 / len(squares)
    return float(squares[squares <= 25 * typical].mean()) / 2


def periodic_offsets(cycles: NDArray[np.int_], series: Array, values: Array) -> Array:
    """Return what each phase of the best period adds to a value; a lone zero if there is none.

    A phase's offset is its median residual. The period is chosen by a penalised Laplace likelihood.
    """
    _, group, sizes = np.unique(series, return_inverse=True, return_counts=True)
    used = sizes[group] >= 4
    if (count := int(used.sum())) < 6:
        return np.zeros(1)
    residuals = (values - (np.bincount(group, values) / sizes)[group])[used]
    order = np.argsort(residuals)
    residuals, cycles = residuals[order], cycles[used][order]
    periods = np.append(1, _PERIODS[count >= 3 * _PERIODS])
    firsts = periods.cumsum() - periods
    phases = cycles % periods[:, None] + firsts[:, None]  # numbered through all the periods
    runs = np.bincount(phases.ravel(), minlength=periods.sum())
    ranked = np.append(residuals[np.argsort(phases, axis=1, kind="stable")], 0)
    starts = runs.cumsum() - runs
    medians = np.where(runs > 1, ranked[starts + (runs - 1) // 2], residuals[count // 2])
    errors = abs(residuals - medians[phases]).clip(0, 0.5).mean(axis=1) + 0.003
    scores = -count * np.log(errors) - _EVIDENCE_A_PHASE * periods - _EVIDENCE * (periods > 1)
    best = int(scores.argmax())
    offsets = medians[firsts[best] :][: periods[best]]
    return np.asarray(offsets - offsets.mean())
