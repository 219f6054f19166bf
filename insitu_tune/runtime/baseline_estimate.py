"""Estimate what a workload's tuned cycles would have cost with the baseline settings.

The logarithm of a cycle's seconds for a unit of work is regressed on

    the job's level + a random walk + the workload's size + the phase of a period
    + for a tuned cycle: its settings' effect + another random walk

The effect varies with the size and the phase. Without the second line, the fit gives the
baseline's time in a tuned cycle. docs/savings.md describes the method and its limits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.runtime import regression
from insitu_tune.runtime.regression import Fit, Floats, Indices, Walk

Flags = NDArray[np.bool_]
_Block = tuple[NDArray[Any], float]  # columns of the design, and their prior deviation

# Prior deviations, in log time.
_EFFECT, _PHASE, _SIZE = 1.0, 0.6, 1.0  # the last is for a factor of e in particle steps
_EFFECT_OF_SIZE = 0.15  # how the effect of settings changes with that factor
_EFFECT_OF_PHASE = 0.5  # and, as a share of that effect, in a phase that is e times slower
_TRIAL = 0.3  # the scale of the effect of settings that ran once; its tails are Cauchy's
_WALK = 0.003  # the least step of either walk, in one cycle
_SPIKES, _SPIKE_COUNT = (1.5, 2.5, 5.0), 0.2  # slowdowns, and how often each is taken as seen
_FIRST_STEP, _FIRST_NOISE = 0.1, 0.05  # where the fit starts
_PLAIN_SPIKE = math.log(1.15), math.log(2)  # the least, in the quietest and in the noisiest runs

_STALE = 120  # cycles from the nearest baseline cycle, beyond which there is no estimate
_UNKNOWN = 0.5  # nor is there one if a speedup's logarithm is so uncertain
_LEAST_FREEDOM = 1.5  # to measure the noise
_CAUTION = 1.15  # widens the interval, since the tuner favours settings that were timed luckily
_WORST_LOSS = 10  # cycles of the baseline, that a job's first settings are thought able to lose
_ROUNDS = 6
# These keep the columns under 100.
_MOST_SETTINGS, _MOST_SLOPES, _MOST_STEPS, _LONGEST_PERIOD = 24, 6, 20, 20
_SHORTEST_STEP = 8  # cycles


class Timings(NamedTuple):
    """A workload's cycles, as columns. Each job's are together, and in order.

    Attributes:
        clock: Counts the workload's cycles, failed ones too.
        age: The clock since its job's first cycle.
        job: Labels the run; the labels rise.
        settings: Labels them; 0 is the baseline.
        size: Particles times steps.
        counted: 0 for a cycle that is only evidence, and whose saving is not wanted.
    """

    clock: Floats
    age: Floats
    job: Floats
    settings: Floats
    seconds: Floats
    work: Floats
    size: Floats
    counted: Floats


class Saving(NamedTuple):
    """The saving of some cycles, in figures that can be added to those of other cycles.

    Attributes:
        squared_margin: The square of what noise adds to each side of the 95% interval.
        ambiguity: Spikes may have slowed the baseline by the same factor, or by the same seconds.
            `seconds` is halfway between the two, and so far from each.
        covered: The seconds of tuned cycles that have an estimate.
        first_excess: What jobs' first cycles took beyond that estimate, with settings that ran only
            then. It is taken for compiling, but may be their loss.
    """

    seconds: float = 0.0
    squared_margin: float = 0.0
    ambiguity: float = 0.0
    covered: float = 0.0
    first_excess: float = 0.0

    @property
    def half_width(self) -> float:
        return _CAUTION * math.sqrt(self.squared_margin + self.ambiguity**2)


class _Model(NamedTuple):
    """A fit, with each row's log speedup and the gradient of that in the coefficients."""

    fit: Fit
    gains: Floats
    gradients: Floats


def estimate(timings: Timings) -> tuple[Saving, Floats]:
    """Return the saving of the counted cycles, and each one's speedup, or NaN if it is unknown.

    A job's first cycle may pay for compiling, so its time is never evidence, and it has no speedup.
    """
    warm, baseline = timings.age > 0, timings.settings == 0
    speedups = np.where(warm & baseline, 1.0, np.nan)
    repeated = _repeated(timings.settings[warm & ~baseline])
    modelled = baseline | np.isin(timings.settings, repeated)
    near = _distances(timings.clock, timings.clock[warm & baseline]) <= _STALE
    kept = near & np.isin(timings.job, timings.job[near & warm & modelled])
    if not (kept & ~baseline & (timings.counted > 0)).any():
        return Saving(), speedups
    own, modelled = Timings(*(column[kept] for column in timings)), modelled[kept]
    saving, tuned = _saving(own, modelled, _fit(own, modelled, repeated))
    speedups[kept] = np.where(baseline[kept], speedups[kept], tuned)
    return saving, speedups


def _repeated(settings: Floats) -> Floats:
    """Return the settings that get an effect in the model, the most frequent first."""
    labels, counts = np.unique(settings, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MOST_SETTINGS]
    return labels[order[counts[order] > 1]]


def _distances(clock: Floats, others: Floats) -> Floats:
    """Return how far each cycle is from the nearest of `others`."""
    others = np.concatenate([[-np.inf], np.sort(others), [np.inf]])
    after = np.searchsorted(others, clock)
    return np.minimum(others[after] - clock, clock - others[after - 1])


def _fit(timings: Timings, modelled: Flags, repeated: Floats) -> _Model:
    y, used = np.log(timings.seconds / timings.work), modelled & (timings.age > 0)
    jobs = np.unique(timings.job, return_inverse=True)[1]
    clock = timings.clock - timings.clock.min()
    span = max(clock.max() / _MOST_STEPS, _SHORTEST_STEP)
    steps = math.ceil(clock.max() / span)
    ramps = (clock[:, None] / span - np.arange(steps)).clip(0, 1)  # each is one step of a walk
    which = timings.settings[:, None] == repeated
    tuned = which.any(axis=1, keepdims=True)
    tuning: list[_Block] = [(tuned * ramps, _FIRST_STEP), (which, _EFFECT)]
    shared: list[_Block] = [(ramps, _FIRST_STEP)]
    if np.ptp(timings.size):
        size = np.log(timings.size / timings.size.mean())[:, None]
        tuning.append((np.hstack([tuned, which[:, :_MOST_SLOPES]]) * size, _EFFECT_OF_SIZE))
        shared.append((size, _SIZE))

    def fitted(weights: Floats, noise_variance: float, rounds: int) -> Fit:
        blocks, width = [*tuning, *shared], sum(columns.shape[1] for columns, _ in tuning)
        design = np.hstack([columns for columns, _ in blocks])
        variances = np.concatenate([np.full(c.shape[1], prior**2) for c, prior in blocks])
        walks = [Walk(slice(at, at + steps), span * _WALK**2) for at in (0, width)]
        return regression.fit(y, design, jobs, weights, variances, walks, noise_variance, rounds)

    weights = _first_weights(timings.settings, jobs, y, used)
    rough = fitted(weights, _FIRST_NOISE**2, 1)
    effect = which @ rough.coefficients[steps : steps + len(repeated)]
    if jobs.any():  # a job may have one baseline cycle, whose neighbours are in other jobs
        levels = _medians((y - effect)[used], jobs[used])[jobs]
        weights = _first_weights(timings.settings, 0 * jobs, y - levels, used)
        rough = fitted(weights, _FIRST_NOISE**2, 1)
    if (phases := _phases(timings, used, rough.residuals)).size:
        seen = phases[used]
        offsets = rough.residuals[used] @ seen / seen.sum(axis=0).clip(1)
        tuning.append(((effect * offsets[phases.argmax(axis=1)])[:, None], _EFFECT_OF_PHASE))
        shared.append((phases, _PHASE))
    fit = fitted(weights, rough.noise_variance / 2, _ROUNDS)
    effects = np.hstack([columns for columns, _ in tuning])
    width = effects.shape[1]
    # Settings that ran once have no column. Their effect is in their residual, with its noise.
    gradients = fit.design * ~modelled[:, None]
    gradients[:, :width] -= effects
    gains = -np.einsum("ij,j", effects, fit.coefficients[:width]) - fit.residuals * ~modelled
    return _Model(fit, gains, gradients)


def _medians(values: Floats, groups: Indices) -> Floats:
    """Return each group's lower median."""
    counts = np.bincount(groups)
    medians: Floats = values[np.lexsort((values, groups))][counts.cumsum() - counts // 2 - 1]
    return medians


def _first_weights(settings: Floats, jobs: Indices, y: Floats, used: Flags) -> Floats:
    """Discount a cycle that is far slower than the ones before and after it with its settings.

    A fit that starts from equal weights may take a baseline cycle's spike for a passing gain.
    """
    rows = np.flatnonzero(used)
    rows = rows[np.argsort(settings[rows], kind="stable")]
    alike = (np.diff(settings[rows]) == 0) & (np.diff(jobs[rows]) == 0)
    rises = np.concatenate([[np.nan], np.where(alike, np.diff(y[rows]), np.nan), [np.nan]])
    usual = np.median(abs(rises[1:-1][alike])) if alike.any() else 0.0
    weights = used.astype(np.float64)
    weights[rows[np.fmin(rises[:-1], -rises[1:]) > np.clip(5 * usual, *_PLAIN_SPIKE)]] = 1e-3
    return weights


def _phases(timings: Timings, used: Flags, residuals: Floats) -> Flags:
    """Return a column for each phase of the period that best explains the residuals, if any does.

    The Bayesian information criterion chooses. A period may run on through restarts, or start anew.
    """
    tuned = used & (timings.settings > 0)
    if tuned.sum() > 0.75 * used.sum():
        used = tuned  # a rare baseline has a rhythm of its own, which is no period of the costs
    limit = 4 * np.quantile(abs(residuals[used]), 0.75)  # so that a spike is not taken for a phase
    residuals = residuals[used].clip(-limit, limit)
    residuals -= residuals.mean()
    total, count = residuals @ residuals + 1e-12, len(residuals)
    best, phases = 0.0, np.zeros((len(used), 0), bool)
    for clock in (timings.clock, timings.age) if np.ptp(timings.job) else (timings.clock,):
        ticks = clock[used].astype(np.intp)
        for period in range(2, min(_LONGEST_PERIOD, count // 3) + 1):
            phase = ticks % period
            sums, counts = np.bincount(phase, residuals), np.bincount(phase)
            left = max(1 - float(sums @ (sums / np.maximum(counts, 1)) / total), 1e-6)
            if (score := -count * math.log(left) - (period - 1) * math.log(count)) > best:
                best, phases = score, clock[:, None] % period == np.arange(period)
    return phases


def _saving(timings: Timings, modelled: Flags, model: _Model) -> tuple[Saving, Floats]:
    """Return the saving, with its variance by the delta method, and the tuned cycles' speedups.

    A speedup is the baseline's fitted time over the cycle's own, so it keeps the cycle's noise.
    """
    (fit, gains, gradients), warm = model, timings.age > 0
    gain_variances = ((gradients[:, None] @ fit.covariance)[:, 0] * gradients).sum(axis=1)
    known = (timings.settings > 0) & (gain_variances < _UNKNOWN**2)
    speedups = np.where(known & warm, _exp(gains - fit.residuals * modelled), np.nan)
    if fit.freedom < _LEAST_FREEDOM:
        return Saving(), speedups
    # The baseline would have had noise of its own.
    scatter = np.full(len(warm), fit.noise_variance)
    trials, unseen = ~modelled & warm, ~modelled & ~warm
    noise, spread = _noise_of_trials(fit.residuals[trials], fit.residuals[modelled & warm])
    gains[trials] += noise
    scatter[trials] += spread
    gains[unseen], scatter[unseen] = 0, _TRIAL**2
    wanted = known & (timings.counted > 0)
    seconds = wanted * timings.seconds * _exp(-fit.residuals * ~warm)  # without any compiling
    baseline = seconds * _exp(gains)
    gradient = np.einsum("i,ij", baseline, gradients)
    jobs = np.unique(timings.job, return_inverse=True)[1]
    levels = np.bincount(jobs, baseline * ~modelled * np.sqrt(fit.intercept_variance))
    variance = gradient @ fit.covariance @ gradient + levels @ levels + baseline**2 @ scatter
    squared_margin = regression.t_quantile(fit.freedom + 1) ** 2 * variance
    saved = baseline - seconds
    ambiguity = saved @ ((1 - _exp(-fit.residuals)) * (modelled & warm)) / 2
    excess = (timings.seconds - seconds).clip(0, _WORST_LOSS * seconds) @ unseen
    totals = saved.sum() - ambiguity, squared_margin, ambiguity, seconds[warm].sum(), excess
    return Saving(*map(float, totals)), speedups


def _exp(logarithms: Floats) -> Floats:
    """Return a bounded exponential, so that a damaged log's times cannot overflow a variance."""
    values: Floats = np.exp(logarithms.clip(-100, 100))
    return values


def _noise_of_trials(excesses: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Say how much of each single trial's excess was noise: its log mean, and relative variance.

    A slow trial had bad settings, or met a spike. The other cycles' residuals tell how often spikes
    of that size come.
    """
    counts = np.concatenate([np.ones(len(residuals)), np.full(len(_SPIKES), _SPIKE_COUNT)])
    residuals = np.concatenate([residuals, np.log(_SPIKES)])
    factors = np.exp(residuals.clip(-20, 20))
    odds = counts / (1 + ((excesses[:, None] - residuals) / _TRIAL) ** 2)
    mean, square = ((odds * factors**power).sum(axis=1) / odds.sum(axis=1) for power in (1, 2))
    return np.log(mean), (square / mean**2 - 1).clip(0)
