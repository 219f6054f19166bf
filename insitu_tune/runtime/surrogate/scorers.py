"""Score candidate settings with each kind of model. Settings that it lacks stay at the baseline.

Each scorer has `best` and `speedups`, whose `particles` and `steps` are the workload's, clamped to
the model's range. Its `particle_scale` gives the model's ranks as many particles each as the job's.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import (
    CandidateRows,
    Features,
    WideFeatures,
    crowding,
    field_key,
    on_fullest_rank,
)
from insitu_tune.core.model_card import ModelCard
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import Entry, Key, LookupTable
from insitu_tune.runtime.surrogate.model import Model

_PAPER_SIZES, _WIDE_SIZES = 128, 20  # values of a size that are scored at run time
_COARSER = 3  # with `balance` the sizes matter less, so one value in this many is scored
_LARGEST_SIZE = 2**53  # the sizes pass through float64
_CAUTION = 0.7  # uncertainties by which a candidate of `wide` must beat the baseline


Best = tuple[Settings, float, bool]  # settings, their speedup over the baseline, whether it is sure


def make_scorer(
    model: Model | LookupTable, knobs: Knobs, ranks: int | None, batch_sizes: int | None
) -> "_PaperScorer | _WideScorer | _TableScorer":
    if isinstance(model, LookupTable):
        return _TableScorer(model, knobs, ranks)
    if isinstance(features := model.card.features, WideFeatures):
        return _WideScorer(model, features, knobs, ranks, batch_sizes)
    return _PaperScorer(model, features, knobs, batch_sizes or _PAPER_SIZES)


class _PaperScorer:
    """For the paper's models, which know the batch size and delay send."""

    particle_scale = 1.0

    def __init__(self, model: Model, features: Features, knobs: Knobs, batch_sizes: int) -> None:
        self._model, self._features, self._seen = model, features, model.card.ranges
        self._baseline = baseline = knobs.baseline
        self._from_default = baseline.batch_size is None and baseline.delay_send
        first = baseline.batch_size, baseline.delay_send
        batches = _sizes(knobs, "batch_size", self._seen.batch_size, batch_sizes)
        if "batch_size" in knobs.free and not self._seen.batch_all:
            batches.remove(None)
        others = [p for p in itertools.product(batches, _delays(model.card, knobs)) if p != first]
        self._pairs = [first, *sorted(others, key=lambda pair: pair[0] or 0)]
        self._ascending = [0, *(batch or 0 for batch, _ in self._pairs[1:])]
        self._candidate = cache(lambda b, d: replace(baseline, batch_size=b, delay_send=d))
        batches, delays = map(list, zip(*self._pairs, strict=True))
        self._rows = CandidateRows(features, np.array(delays), self._inside(batches))

    def best(self, workload: Workload, particles: int, steps: int) -> Best:
        field = _field(self._model.card, workload)
        rows = self._rows.encode(field, workload.seeding, particles, steps)
        # A batch far over the step count is an extrapolation too, unless the model saw such.
        usable = bisect_right(self._ascending, round(self._seen.batch_per_step * steps))
        scores = self._model.score(rows[:usable])
        if self._from_default:
            scores[0] = 1.0  # by definition; the default is not in the training data
        if (baseline_score := scores.item(0)) <= 0:
            return self._baseline, 1.0, True
        best = int(scores.argmax())
        return self._candidate(*self._pairs[best]), scores.item(best) / baseline_score, True

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]:
        delays = np.array([each.delay_send for each in settings])
        batches = self._inside([each.batch_size for each in settings])
        field = _field(self._model.card, workload)
        rows = self._features.encode(field, workload.seeding, delays, particles, steps, batches)
        return np.where(np.isnan(batches) & delays, 1.0, self._model.score(rows))

    def _inside(self, batches: Sequence[int | None]) -> NDArray[np.float64]:
        return np.array(batches, np.float64).clip(*self._seen.batch_size or (1, np.inf))


class _WideScorer:
    """For `wide`. It ranks candidates by a lower confidence bound on the log speedup."""

    def __init__(
        self,
        model: Model,
        features: WideFeatures,
        knobs: Knobs,
        ranks: int | None,
        batch_sizes: int | None,
    ) -> None:
        seen, trained_on = model.card.ranges, model.card.machine.get("ranks") or [1]
        self._model, self._features, baseline = model, features, knobs.baseline
        self._candidate = cache(partial(replace, baseline))
        # A corpus that does not give its ranks is taken to be of this job's.
        self._job_ranks = (ranks if model.card.machine.get("ranks") else 1) or max(trained_on)
        self._ranks = min(max(self._job_ranks, min(trained_on)), max(trained_on))
        self.particle_scale = self._ranks / self._job_ranks
        # One rank is most like several that share the work evenly.
        self._alone = self._job_ranks == 1 < self._ranks
        self._scores_balance = _scores_balance(model.card, ranks)
        candidates = [_wide_values(baseline)]
        for balance in _balances(model.card, knobs, ranks):
            stride = 1 if balance == baseline.balance else _COARSER
            count = math.ceil(_WIDE_SIZES / stride)
            launches = _sizes(knobs, "launch_size", seen.launch_size, count)
            batches = _sizes(knobs, "batch_size", seen.batch_size, batch_sizes or count)
            candidates += itertools.product(
                batches, _delays(model.card, knobs), launches, [balance]
            )
        self._candidates = list(dict.fromkeys(candidates))
        self._columns = np.array(self._candidates, np.float64).T

    def best(self, workload: Workload, particles: int, steps: int) -> Best:
        batches, _, launches, _ = self._columns
        fullest = on_fullest_rank(particles, self._ranks, self._crowding(workload))
        redundant = (batches >= steps) | (launches >= fullest)
        redundant[0] = False
        places = np.flatnonzero(~redundant)
        speedups, errors = self._score(workload, particles, steps, self._columns[:, places])
        gains = np.log(speedups / speedups[0])
        margins = gains - _CAUTION * np.hypot(errors, errors[0])
        margins[0] = 0.0
        sure = bool(margins.max() > 0)
        best = int((margins if sure else gains).argmax())
        batch, delay, launch, balance = self._candidates[places[best]]
        settings = self._candidate(
            batch_size=batch, delay_send=delay, launch_size=launch, balance=balance
        )
        return settings, math.exp(gains[best]), sure

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]:
        columns = np.array([*map(_wide_values, settings)], np.float64).T
        return self._score(workload, particles, steps, columns)[0]

    def _score(
        self, workload: Workload, particles: int, steps: int, columns: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        batches, delays, launches, balances = columns
        job = self._crowding(workload), self._ranks, particles, steps
        seeding = "whole" if self._alone else workload.seeding
        balances = balances * self._scores_balance
        rows = self._features.encode(seeding, delays, *job, batches, launches, balances)
        speedups, errors = self._model.score_with_uncertainty(rows)
        default = np.isnan(batches) & np.isnan(launches) & (delays == 1) & (balances == 0)
        return np.where(default, 1.0, speedups.clip(1e-6)), np.where(default, 0.0, errors)

    def _crowding(self, workload: Workload) -> float:
        if self._alone:
            return 0.0
        return crowding(workload.seeding, workload.imbalance, self._job_ranks)


class _TableScorer:
    """A table knows only its best settings, so speedups fall off in a parabola round those.

    It knows `balance` only with the other settings at their defaults, and holds that for any.
    """

    def __init__(self, table: LookupTable, knobs: Knobs, ranks: int | None) -> None:
        self._table, self._knobs = table, knobs
        self._candidate = cache(partial(replace, knobs.baseline))
        trained_on = table.card.machine.get("ranks")
        by_rank = isinstance(table.card.features, WideFeatures)
        self.particle_scale = max(trained_on) / ranks if by_rank and trained_on and ranks else 1.0
        self._scores_balance = _scores_balance(table.card, ranks)
        self._may_balance = not knobs.baseline.balance and True in _balances(
            table.card, knobs, ranks
        )

    def best(self, workload: Workload, particles: int, steps: int) -> Best:
        best = self._best_of_the_papers(workload, particles, steps)
        if self._may_balance:
            both = self._knobs.baseline, self._candidate(balance=True)
            without, balanced = self.speedups(workload, particles, steps, both).tolist()
            if balanced / without > best[1]:
                return both[1], balanced / without, True
        return best

    def _best_of_the_papers(self, workload: Workload, particles: int, steps: int) -> Best:
        found, speedup, _ = self._nearest(workload, particles, steps)
        knobs = self._knobs
        if "batch_size" in knobs.free and found.delay_send in knobs.values("delay_send"):
            own = self._candidate(batch_size=found.batch_size, delay_send=found.delay_send)
            return own, speedup, True
        pairs = itertools.product(knobs.values("batch_size"), knobs.values("delay_send"))
        allowed = [self._candidate(batch_size=b, delay_send=d) for b, d in pairs]
        speedups = self.speedups(workload, particles, steps, allowed)
        return allowed[int(speedups.argmax())], float(speedups.max() / speedups[0]), True

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]:
        found, speedup, balanced = self._nearest(workload, particles, steps)
        apart = np.log([(s.batch_size or steps) / (found.batch_size or steps) for s in settings])
        pairs = [(each.batch_size, each.delay_send) for each in settings]
        alike = [pair[1] == found.delay_send and pair != (None, True) for pair in pairs]
        hill: NDArray[np.float64] = speedup ** (np.clip(1 - (apart / 1.5) ** 2, 0, 1) * alike)
        if balanced and self._scores_balance:
            hill[[each.balance for each in settings]] = balanced
        return hill

    def _nearest(self, workload: Workload, particles: int, steps: int) -> Entry:
        field = _field(self._table.card, workload)
        return self._table.nearest(Key(field, workload.seeding, particles, steps))


def _field(card: ModelCard, workload: Workload) -> str:
    return field_key(workload.flow_field or "") if card.features.flow_fields else ""


def _delays(card: ModelCard, knobs: Knobs) -> list[bool]:
    return [delay for delay in card.ranges.delay_send if delay in knobs.values("delay_send")]


def _wide_values(settings: Settings) -> tuple[int | None, bool, int | None, bool]:
    return settings.batch_size, settings.delay_send, settings.launch_size, settings.balance


def _scores_balance(card: ModelCard, ranks: int | None) -> bool:
    """Whether the model can say what `balance` does. On one rank it does nothing."""
    return card.knows_balance and ranks != 1


def _balances(card: ModelCard, knobs: Knobs, ranks: int | None) -> list[bool]:
    if not _scores_balance(card, ranks):
        return [knobs.baseline.balance]
    return [balance for balance in card.ranges.balance if balance in knobs.values("balance")]


def _sizes(knobs: Knobs, name: str, seen: tuple[int, int] | None, count: int) -> list[Any]:
    """Return the values of a size that are allowed and that the model saw. None is all."""
    low, high = (min(end, _LARGEST_SIZE) for end in seen or (1, 0))
    if name not in knobs.free:
        listed = knobs.values(name)
        return [v for v in listed if v is None or low <= v <= high or len(listed) == 1]
    if high - low < count:
        return [None, *range(low, high + 1)]
    # Log-spaced, and moved up where rounding would give one number twice.
    rising = np.maximum.accumulate(np.geomspace(low, high, count).round() - np.arange(count))
    return [None, *(rising + np.arange(count)).clip(low, high).astype(np.int64).tolist()]
