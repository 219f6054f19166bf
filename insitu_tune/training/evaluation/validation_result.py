"""The validation result: the figures of sections 5 and 6, with bootstrap intervals."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.surrogate.oracle import Decision
from insitu_tune.training.corpus.runs import WORKLOAD_COLUMNS, Setup
from insitu_tune.training.corpus.samples import workload_key

FORMAT = 1
_PAPER_THRESHOLDS = (5.0, 10.0, 60.0)
_RESAMPLES = 1000
_CORPUS_RUNS = 10  # Table 6 covers the workloads with this many trials in the corpus
_WORTHWHILE = 1 / 0.9  # the speedup that saves a tenth

# A column for each workload. Row 0 is what was measured, and the rest are bootstrap resamples.
_Times = NDArray[np.float64]
_Mask = NDArray[np.bool_]
Estimate = list[float | None] | None  # the value, and the ends of its 95% interval


class Policy(NamedTuple):
    """A model under an oracle. The file lists these as `contenders`."""

    model: str
    oracle: str
    training_rank_seconds: float | None


class CorpusSummary(NamedTuple):
    """The training corpus's speedups for each workload, and its cost."""

    trials: Mapping[tuple[str, str, int, int], list[float]]
    rank_seconds: float | None
    notes: list[str]


class WorkloadResult(NamedTuple):
    """One workload, validated.

    Attributes:
        decisions: One for each policy.
        best: The grid's best among the paper's settings, and among all; empty with no grid.
        selection_speedup: The speedup of `best[-1]` in the runs that selected it.
        seconds: Fresh timings of all those settings, and of the default.
    """

    workload: Workload
    decisions: list[Decision]
    best: list[Settings]
    selection_speedup: float
    seconds: dict[Settings, list[float]]


class ValidationResult:
    """The figures of a validation's finished workloads."""

    def __init__(
        self,
        results: Sequence[WorkloadResult],
        corpus: CorpusSummary,
        setup: Setup,
        paper_sizes: bool,
    ) -> None:
        self._results = results = sorted(results, key=lambda r: median(r.seconds[Settings()]))
        self._corpus, self._setup = corpus, setup
        random = np.random.default_rng(0)
        self._medians = [_resampled(result.seconds, random) for result in results]
        self._default = self._times([Settings()] * len(results))
        self._best = list(map(self._times, zip(*(r.best for r in results), strict=True)))
        self._everywhere = np.ones(len(results), bool)
        self._worthwhile = np.array([result.selection_speedup >= _WORTHWHILE for result in results])
        self._trials = [corpus.trials.get(workload_key(r.workload), []) for r in results]
        self._covered = np.array([len(each) >= _CORPUS_RUNS for each in self._trials])
        # The highest threshold becomes a quarter of the longest default time.
        scale = 1 if paper_sizes else self._default[0].max() / 4 / _PAPER_THRESHOLDS[-1]
        self._thresholds = [float(f"{scale * each:.2g}") for each in _PAPER_THRESHOLDS]

    def to_json(self, policies: Sequence[Policy], planned: int) -> dict[str, Any]:
        """Return everything that `validation.json` holds."""
        caveats = {d.caveat for result in self._results for d in result.decisions if d.caveat}
        return {
            "kind": "validation",
            "format": FORMAT,
            "setup": {name: getattr(self._setup, name) for name in ("machine", "ranks", "kernel")},
            "planned": planned,
            "repeats": len(self._results[0].seconds[Settings()]),
            "thresholds": self._thresholds,
            "notes": self._corpus.notes + sorted(caveats)[:3],
            "contenders": [self._policy(number, each) for number, each in enumerate(policies)],
            "attainable": self._attainable(),
            "corpus": self._corpus_rows(),
            "workloads": [self._workload(number) for number in range(len(self._results))],
        }

    def _policy(self, number: int, policy: Policy) -> dict[str, Any]:
        decisions = [result.decisions[number] for result in self._results]
        times = self._times([decision.settings for decision in decisions])
        speedups = self._default / times
        tuned = np.array([decision.settings != Settings() for decision in decisions])
        predicted = [decision.predicted_speedup or 1 for decision in decisions]
        errors = abs(speedups - predicted)[:, tuned]
        longer = [tuned & (self._default[0] > seconds) for seconds in (0, *self._thresholds)]
        worst = int(speedups[0].argmin())
        return {
            "model": policy.model,
            "oracle": policy.oracle,
            "least_error": [errors[0].min(), None, None] if tuned.any() else None,
            "mean_error": _estimate(errors.mean(axis=1)) if tuned.any() else None,
            "greatest_error": [errors[0].max(), None, None] if tuned.any() else None,
            **self._speedups(times, self._everywhere),
            "acceleratable": [tuned.mean(), None, None],
            "really_faster": _proportion(speedups[0, tuned] > 1),
            "over_thresholds": [self._speedups(times, mask) for mask in longer],
            "where_corpus_covers": self._speedups(times, self._covered),
            "worst_slowdown": _estimate(1 / speedups[:, worst]),
            "worst_workload": worst if speedups[0, worst] < 1 else None,
            "shares": [self._share(times, best, self._everywhere) for best in self._best],
            "worthwhile_shares": [self._share(times, b, self._worthwhile) for b in self._best],
            "uncovered_shares": [self._share(times, b, ~self._covered) for b in self._best],
            "speedup_elsewhere": self._speedups(times, ~self._worthwhile)["aggregated_speedup"],
            **self._break_even(times, self._corpus.rank_seconds or policy.training_rank_seconds),
        }

    def _attainable(self) -> dict[str, Any] | None:
        if not self._best:
            return None
        two, full = (self._speedups(best, self._everywhere) for best in self._best)
        return {"two_settings": two, "all_settings": full, "worthwhile": int(sum(self._worthwhile))}

    def _corpus_rows(self) -> dict[str, Any] | None:
        """Return Table 6's last rows: the corpus's speedups, weighted by our default times."""
        if not self._covered.any():
            return None
        covered = [(self._default[0, n], self._trials[n]) for n in np.flatnonzero(self._covered)]
        best = [(seconds, max(trials)) for seconds, trials in covered]
        every = [(seconds, trial) for seconds, trials in covered for trial in trials]
        rows: dict[str, Any] = {"workloads": len(covered)}
        for name, pairs in (("best", best), ("all", every)):
            seconds, speedups = np.array(pairs).T
            rows[name] = {
                "mean_speedup": [speedups.mean(), None, None],
                "aggregated_speedup": [seconds.sum() / (seconds / speedups).sum(), None, None],
            }
        return rows

    def _workload(self, number: int) -> dict[str, Any]:
        result, medians = self._results[number], self._medians[number]

        def measured(settings: Settings) -> dict[str, Any]:
            speedup = _estimate(self._default[:, number] / medians[settings])
            default = settings == Settings()
            return {"settings": str(settings), "default": default, "speedup": speedup}

        return {
            **{name: getattr(result.workload, name) for name in WORKLOAD_COLUMNS},
            "default_seconds": self._default[0, number],
            "choices": [
                measured(decision.settings) | {"predicted": decision.predicted_speedup}
                for decision in result.decisions
            ],
            "best": measured(result.best[-1]) if result.best else None,
            "corpus_speedups": [round(speedup, 3) for speedup in self._trials[number]],
        }

    def _times(self, chosen: Sequence[Settings]) -> _Times:
        return np.column_stack([m[s] for m, s in zip(self._medians, chosen, strict=True)])

    def _speedups(self, times: _Times, mask: _Mask) -> dict[str, Any]:
        default, own = self._default[:, mask], times[:, mask]
        mean = aggregated = None
        if count := int(mask.sum()):
            mean = _estimate((default / own).mean(axis=1))
            aggregated = _estimate(default.sum(axis=1) / own.sum(axis=1))
        return {"count": count, "mean_speedup": mean, "aggregated_speedup": aggregated}

    def _share(self, times: _Times, best: _Times, mask: _Mask) -> Estimate:
        """The time saved, over what the grid's best saves."""
        saved, possible = ((self._default - each)[:, mask].sum(axis=1) for each in (times, best))
        if min(possible[0], np.quantile(possible, 0.025)) <= 0:
            return None  # nothing can be shown to be attainable
        return _estimate(saved[possible > 0] / possible[possible > 0])

    def _break_even(self, times: _Times, rank_seconds: float | None) -> dict[str, Any]:
        """A cycle is one of the workloads, each as likely as any other."""
        saved = (self._default - times).mean(axis=1)
        cost = rank_seconds and rank_seconds / (self._setup.ranks or 1)
        cycles = None
        if cost:
            value, low, high = _estimate(saved)
            cycles = [math.ceil(cost / each) if each > 0 else None for each in (value, high, low)]
        return {"training_seconds": cost, "saved_a_cycle": _estimate(saved), "cycles": cycles}


def _resampled(
    seconds: dict[Settings, list[float]], random: np.random.Generator
) -> dict[Settings, NDArray[np.float64]]:
    """Bootstrap each setting's median time. Whole rounds are drawn: their runs share noise."""
    count = len(seconds[Settings()])
    rounds = np.vstack([np.arange(count), random.integers(count, size=(_RESAMPLES, count))])
    return {s: np.median(np.array(times)[rounds], axis=1) for s, times in seconds.items()}


def _estimate(values: NDArray[np.float64]) -> list[Any]:
    """Centre the percentile interval on the measured value: resampled ratios run high."""
    low, middle, high = np.quantile(values[1:], [0.025, 0.5, 0.975])
    return [float(values[0] + offset) for offset in (0, low - middle, high - middle)]


def _proportion(successes: _Mask) -> Estimate:
    """Return the share of successes, with its Wilson score interval."""
    if not (count := len(successes)):
        return None
    share, spread = float(successes.mean()), 1.96**2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [share, *((share + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))]
