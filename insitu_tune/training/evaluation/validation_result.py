"""From a validation's timings to the figures of the paper's sections 5 and 6."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.surrogate.oracle import Decision
from insitu_tune.training.corpus.runs import Setup
from insitu_tune.training.corpus.samples import workload_key

FORMAT = 1
_PAPER_THRESHOLDS = (5.0, 10.0, 60.0)
_RESAMPLES = 1000
_CORPUS_RUNS = 10  # a workload with this many counts in Table 6
_WORTHWHILE = 1 / 0.9  # the speedup that saves a tenth

# A column for each workload. Row 0 is what was measured, and the rest are bootstrap resamples.
_Times = NDArray[np.float64]
_Mask = NDArray[np.bool_]
Estimate = list[float | None] | None  # the value, and the ends of its 95% interval


class Contender(NamedTuple):
    model: str
    oracle: str
    training_rank_seconds: float | None


class Training(NamedTuple):
    """The corpus: each workload's speedups, and what it cost."""

    trials: Mapping[tuple[str, str, int, int], list[float]]
    rank_seconds: float | None
    notes: list[str]


class Outcome(NamedTuple):
    """One workload, validated.

    Attributes:
        decisions: Each contender's.
        winners: The grid's best of the paper's settings, and of all; none without a grid.
        hope: The last winner's speedup in the runs that picked it.
        seconds: Later runs of all those, and of the default.
    """

    workload: Workload
    decisions: list[Decision]
    winners: list[Settings]
    hope: float
    seconds: dict[Settings, list[float]]


def judge(
    outcomes: Sequence[Outcome],
    contenders: Sequence[Contender],
    corpus: Training,
    setup: Setup,
    *,
    planned: int,
    paper_sizes: bool,
) -> dict[str, Any]:
    """Return everything that `validation.json` holds."""
    outcomes = sorted(outcomes, key=lambda outcome: median(outcome.seconds[Settings()]))
    figures = _Figures(outcomes, corpus, paper_sizes, setup.ranks or 1)
    caveats = {d.caveat for outcome in outcomes for d in outcome.decisions if d.caveat}
    return {
        "kind": "validation",
        "format": FORMAT,
        "setup": {name: getattr(setup, name) for name in ("machine", "ranks", "kernel")},
        "planned": planned,
        "repeats": len(outcomes[0].seconds[Settings()]),
        "thresholds": figures.thresholds,
        "notes": corpus.notes + sorted(caveats)[:3],
        "contenders": [figures.contender(n, each) for n, each in enumerate(contenders)],
        "attainable": figures.attainable(),
        "corpus": figures.corpus(),
        "workloads": [figures.workload(number) for number in range(len(outcomes))],
    }


class _Figures:
    def __init__(
        self, outcomes: Sequence[Outcome], corpus: Training, paper_sizes: bool, ranks: int
    ) -> None:
        self._outcomes, self._ranks = outcomes, ranks
        random = np.random.default_rng(0)
        self._medians = [_resampled(outcome.seconds, random) for outcome in outcomes]
        self._default = self._times([Settings()] * len(outcomes))
        self._best = [
            self._times(each) for each in zip(*(o.winners for o in outcomes), strict=True)
        ]
        self._everywhere = np.ones(len(outcomes), bool)
        self._worthwhile = np.array([outcome.hope >= _WORTHWHILE for outcome in outcomes])
        self._cost = corpus.rank_seconds
        self._trials = [corpus.trials.get(workload_key(o.workload), []) for o in outcomes]
        self._covered = np.array([len(each) >= _CORPUS_RUNS for each in self._trials])
        # The highest threshold becomes a quarter of the longest default time.
        scale = 1 if paper_sizes else self._default[0].max() / 4 / _PAPER_THRESHOLDS[-1]
        self.thresholds = [float(f"{scale * each:.2g}") for each in _PAPER_THRESHOLDS]

    def contender(self, number: int, contender: Contender) -> dict[str, Any]:
        decisions = [outcome.decisions[number] for outcome in self._outcomes]
        times = self._times([decision.settings for decision in decisions])
        speedups = self._default / times
        bold = np.array([decision.settings != Settings() for decision in decisions])
        errors = abs(speedups - [decision.predicted_speedup or 1 for decision in decisions])[
            :, bold
        ]
        longer = [bold & (self._default[0] > seconds) for seconds in (0, *self.thresholds)]
        worst = int(speedups[0].argmin())
        return {
            "model": contender.model,
            "oracle": contender.oracle,
            "least_error": [errors[0].min(), None, None] if bold.any() else None,
            "mean_error": _estimate(errors.mean(axis=1)) if bold.any() else None,
            "greatest_error": [errors[0].max(), None, None] if bold.any() else None,
            **self._speedups(times, self._everywhere),
            "acceleratable": [bold.mean(), None, None],
            "really_faster": _proportion(speedups[0, bold] > 1),
            "over_thresholds": [self._speedups(times, mask) for mask in longer],
            "where_corpus_covers": self._speedups(times, self._covered),
            "worst_slowdown": _estimate(1 / speedups[:, worst]),
            "worst_workload": worst if speedups[0, worst] < 1 else None,
            "shares": [self._share(times, best, self._everywhere) for best in self._best],
            "worthwhile_shares": [self._share(times, b, self._worthwhile) for b in self._best],
            "uncovered_shares": [self._share(times, b, ~self._covered) for b in self._best],
            "speedup_elsewhere": self._speedups(times, ~self._worthwhile)["aggregated_speedup"],
            **self._break_even(times, self._cost or contender.training_rank_seconds),
        }

    def attainable(self) -> dict[str, Any] | None:
        if not self._best:
            return None
        two, three = (self._speedups(best, self._everywhere) for best in self._best)
        return {
            "two_settings": two,
            "all_settings": three,
            "worthwhile": int(sum(self._worthwhile)),
        }

    def corpus(self) -> dict[str, Any] | None:
        """Table 6's last rows. The corpus's speedups are weighed by the default times here."""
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

    def workload(self, number: int) -> dict[str, Any]:
        outcome, medians = self._outcomes[number], self._medians[number]

        def measured(settings: Settings) -> dict[str, Any]:
            speedup = _estimate(self._default[:, number] / medians[settings])
            return {
                "settings": str(settings),
                "default": settings == Settings(),
                "speedup": speedup,
            }

        names = ("flow_field", "seeding", "particles", "steps")
        return {
            **{name: getattr(outcome.workload, name) for name in names},
            "default_seconds": self._default[0, number],
            "choices": [
                measured(decision.settings) | {"predicted": decision.predicted_speedup}
                for decision in outcome.decisions
            ],
            "best": measured(outcome.winners[-1]) if outcome.winners else None,
            "corpus_speedups": [round(speedup, 3) for speedup in self._trials[number]],
        }

    def _times(self, chosen: Sequence[Settings]) -> _Times:
        return np.column_stack([m[s] for m, s in zip(self._medians, chosen, strict=True)])

    def _speedups(self, times: _Times, mask: _Mask) -> dict[str, Any]:
        default, own = self._default[:, mask], times[:, mask]
        some = mask.any()
        return {
            "count": int(mask.sum()),
            "mean_speedup": _estimate((default / own).mean(axis=1)) if some else None,
            "aggregated_speedup": _estimate(default.sum(axis=1) / own.sum(axis=1))
            if some
            else None,
        }

    def _share(self, times: _Times, best: _Times, mask: _Mask) -> Estimate:
        """The time saved, over what the grid's best saves."""
        saved, possible = ((self._default - each)[:, mask].sum(axis=1) for each in (times, best))
        if min(possible[0], np.quantile(possible, 0.025)) <= 0:
            return None  # nothing can be shown to be attainable
        return _estimate(saved[possible > 0] / possible[possible > 0])

    def _break_even(self, times: _Times, rank_seconds: float | None) -> dict[str, Any]:
        """A cycle is one of the workloads, each as likely as any other."""
        saved = (self._default - times).mean(axis=1)
        cost = rank_seconds and rank_seconds / self._ranks
        cycles = None
        if cost:
            value, low, high = _estimate(saved)
            cycles = [math.ceil(cost / each) if each > 0 else None for each in (value, high, low)]
        return {"training_seconds": cost, "saved_a_cycle": _estimate(saved), "cycles": cycles}


def _resampled(
    seconds: dict[Settings, list[float]], random: np.random.Generator
) -> dict[Settings, NDArray[np.float64]]:
    """Each setting's median time. Whole rounds are drawn, since their runs shared a moment."""
    count = len(seconds[Settings()])
    rounds = np.vstack([np.arange(count), random.integers(count, size=(_RESAMPLES, count))])
    return {s: np.median(np.array(times)[rounds], axis=1) for s, times in seconds.items()}


def _estimate(values: NDArray[np.float64]) -> list[Any]:
    """The interval is centred on the measured value: resampled ratios run a little high."""
    low, middle, high = np.quantile(values[1:], [0.025, 0.5, 0.975])
    return [float(values[0] + offset) for offset in (0, low - middle, high - middle)]


def _proportion(successes: _Mask) -> Estimate:
    """With Wilson's interval."""
    if not (count := len(successes)):
        return None
    share, spread = float(successes.mean()), 1.96**2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [share, *((share + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))]
