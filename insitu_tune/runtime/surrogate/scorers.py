"""Score candidate settings with each kind of model. Settings that it lacks stay at the baseline.

Each scorer has `best` and `speedups`, whose `particles` and `steps` are the workload's, clamped to
the model's range. Its `particle_scale` gives the model's ranks as many particles each as the job's.
Only `wide` reads `last`.
"""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import (
    CandidateRows,
    Features,
    LastCycle,
    WideFeatures,
    field_key,
    on_fullest_rank,
)
from insitu_tune.core.model_card import ModelCard
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import Entry, Job, Key, LookupTable
from insitu_tune.runtime.surrogate.model import Model

_PAPER_SIZES, _WIDE_SIZES = 128, 20  # values of a size that are scored at run time
_COARSER = 3  # with `balance` the sizes matter less, so one value in this many is scored
_DEEPEST = 512  # a launch size is at least this part of the fullest rank's seeds, as in a sweep
_LARGEST_SIZE = 2**53  # the sizes pass through float64
_CAUTION = 0.7  # uncertainties by which a candidate of `wide` must beat the baseline
_CAUTION_IN_REPLAYS = 0.3  # their loss has counted the risk of a slowdown already


_Candidate = tuple[int | None, bool, int | None, bool]
Best = tuple[Settings, float, bool]  # settings, their speedup over the baseline, whether it is sure


def make_scorer(
    model: Model | LookupTable, knobs: Knobs, job: Job, batch_sizes: int | None
) -> "_PaperScorer | _WideScorer | _TableScorer":
    if isinstance(model, LookupTable):
        return _TableScorer(model, knobs, job)
    if isinstance(features := model.card.features, WideFeatures):
        return _WideScorer(model, features, knobs, job, batch_sizes)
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

    def best(self, workload: Workload, particles: int, steps: int, last: LastCycle | None) -> Best:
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
        self,
        workload: Workload,
        particles: int,
        steps: int,
        last: LastCycle | None,
        settings: Sequence[Settings],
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
        self, model: Model, features: WideFeatures, knobs: Knobs, job: Job, batch_sizes: int | None
    ) -> None:
        card, self._device = model.card, job.device
        trained_on = card.machine.get("ranks") or [1]
        self._model, self._features = model, features
        self._candidate = cache(partial(replace, knobs.baseline))
        # A corpus that does not give its ranks is taken to be of this job's.
        self._job_ranks = (job.ranks or card.usual_ranks) if card.usual_ranks else 1
        self._ranks = min(max(self._job_ranks, min(trained_on)), max(trained_on))
        self.particle_scale = self._ranks / self._job_ranks
        # One rank is most like several that share the work evenly.
        self._alone = self._job_ranks == 1 < self._ranks
        self._scores_balance = _scores_balance(card, job.ranks)
        self._caution = _CAUTION_IN_REPLAYS if card.only_replayed(*job) else _CAUTION
        # Launch sizes for many ranks span too many powers of ten for a fixed count of them.
        by_octave = features.imbalance
        self._deepest = _DEEPEST if by_octave and "launch_size" in knobs.free else math.inf
        others = (_by_octave if by_octave else _by_count)(card, knobs, job.ranks, batch_sizes)
        self._candidates = list(dict.fromkeys([_wide_values(knobs.baseline), *others]))
        self._columns = np.array(self._candidates, np.float64).T
        self._batches = sorted({each[0] for each in self._candidates if each[0]})
        self._launches = sorted({each[2] for each in self._candidates if each[2]})
        self._usable = lru_cache(64)(self._between)

    def best(self, workload: Workload, particles: int, steps: int, last: LastCycle | None) -> Best:
        fullest = on_fullest_rank(particles, self._ranks, self._crowding(workload))
        places, columns, default = self._usable(
            bisect_left(self._batches, steps),
            bisect_left(self._launches, fullest / self._deepest),
            bisect_left(self._launches, fullest),
        )
        speedups, errors = self._score(workload, particles, steps, last, columns, default)
        gains = np.log(speedups / speedups[0])
        margins = gains - self._caution * np.hypot(errors, errors[0])
        margins[0] = 0.0
        sure = bool(margins.max() > 0)
        best = int((margins if sure else gains).argmax())
        batch, delay, launch, balance = self._candidates[places[best]]
        settings = self._candidate(
            batch_size=batch, delay_send=delay, launch_size=launch, balance=balance
        )
        return settings, math.exp(gains[best]), sure

    def speedups(
        self,
        workload: Workload,
        particles: int,
        steps: int,
        last: LastCycle | None,
        settings: Sequence[Settings],
    ) -> NDArray[np.float64]:
        columns = np.array([*map(_wide_values, settings)], np.float64).T
        return self._score(workload, particles, steps, last, columns, self._default(columns))[0]

    def _between(
        self, batch_end: int, launch_start: int, launch_end: int
    ) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.bool_]]:
        """Return the baseline, and the candidates whose sizes are all or lie in these slices."""
        batches, _, launches, _ = self._columns
        usable = np.isnan(batches) | np.isin(batches, self._batches[:batch_end])
        usable &= np.isnan(launches) | np.isin(launches, self._launches[launch_start:launch_end])
        usable[0] = True
        columns = np.ascontiguousarray(self._columns[:, usable])
        return np.flatnonzero(usable), columns, self._default(columns)

    def _default(self, columns: NDArray[np.float64]) -> NDArray[np.bool_]:
        batches, delays, launches, balances = columns
        unbalanced = balances * self._scores_balance == 0
        return np.asarray(np.isnan(batches) & np.isnan(launches) & (delays == 1) & unbalanced)

    def _score(
        self,
        workload: Workload,
        particles: int,
        steps: int,
        last: LastCycle | None,
        columns: NDArray[np.float64],
        default: NDArray[np.bool_],
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        batches, delays, launches, balances = columns
        job = self._crowding(workload), self._ranks, particles, steps
        seeding, last = ("whole", None) if self._alone else (workload.seeding, last)
        context = self._features.context(workload, self._job_ranks, self._device, last)
        balances = balances * self._scores_balance
        rows = self._features.encode(seeding, delays, *job, batches, launches, balances, context)
        speedups, errors = self._model.score_with_uncertainty(rows)
        return np.where(default, 1.0, np.maximum(speedups, 1e-6)), np.where(default, 0.0, errors)

    def _crowding(self, workload: Workload) -> float:
        if self._alone:
            return 0.0
        return self._features.crowding(workload.seeding, workload.imbalance, self._job_ranks)


def _by_count(
    card: ModelCard, knobs: Knobs, ranks: int | None, batch_sizes: int | None
) -> Iterator[_Candidate]:
    """Yield every combination of a fixed number of values of each size."""
    for balance in _balances(card, knobs, ranks):
        count = math.ceil(_WIDE_SIZES / (1 if balance == knobs.baseline.balance else _COARSER))
        launches = _sizes(knobs, "launch_size", card.ranges.launch_size, count)
        batches = _sizes(knobs, "batch_size", card.ranges.batch_size, batch_sizes or count)
        yield from itertools.product(batches, _delays(card, knobs), launches, [balance])


def _by_octave(
    card: ModelCard, knobs: Knobs, ranks: int | None, batch_sizes: int | None
) -> Iterator[_Candidate]:
    """Yield the combinations of sizes a factor of two apart.

    A free launch size goes only with delay send off, if that is allowed, since it gains by
    sending early.
    """

    def octaves(name: str, seen: tuple[int, int] | None) -> list[Any]:
        count = round(math.log2(seen[1] / seen[0])) + 1 if seen else 1
        return _sizes(knobs, name, seen, count)

    seen, delays = card.ranges, _delays(card, knobs)
    launches = octaves("launch_size", seen.launch_size)
    for delay, balance in itertools.product(delays, _balances(card, knobs, ranks)):
        batches = _sizes(knobs, "batch_size", seen.batch_size, batch_sizes or _WIDE_SIZES)
        if "launch_size" in knobs.free:
            yield from itertools.product(batches, [delay], [None], [balance])
            if delay and False in delays:
                continue
            batches = octaves("batch_size", seen.batch_size)
        yield from itertools.product(batches, [delay], launches, [balance])


class _TableScorer:
    """A table knows only its best settings, so speedups fall off in a parabola round those.

    It knows `balance` only with the other settings at their defaults, and holds that for any.
    """

    def __init__(self, table: LookupTable, knobs: Knobs, job: Job) -> None:
        self._table, self._knobs, self._job = table, knobs, table.nearest_job(job)
        self._candidate = cache(partial(replace, knobs.baseline))
        ranks, made_for = job.ranks, table.ranks_of(self._job)
        by_rank = isinstance(table.card.features, WideFeatures)
        self.particle_scale = made_for / ranks if by_rank and made_for and ranks else 1.0
        self._scores_balance = _scores_balance(table.card, ranks)
        balances = _balances(table.card, knobs, ranks)
        self._may_balance = not knobs.baseline.balance and True in balances

    def best(self, workload: Workload, particles: int, steps: int, last: LastCycle | None) -> Best:
        best = self._best_of_the_papers(workload, particles, steps)
        if self._may_balance:
            both = self._knobs.baseline, self._candidate(balance=True)
            without, balanced = self.speedups(workload, particles, steps, None, both).tolist()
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
        speedups = self.speedups(workload, particles, steps, None, allowed)
        return allowed[int(speedups.argmax())], float(speedups.max() / speedups[0]), True

    def speedups(
        self,
        workload: Workload,
        particles: int,
        steps: int,
        last: LastCycle | None,
        settings: Sequence[Settings],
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
        return self._table.nearest(Key(field, workload.seeding, particles, steps, self._job))


def _field(card: ModelCard, workload: Workload) -> str:
    return field_key(workload.flow_field or "") if card.features.flow_fields else ""


def _delays(card: ModelCard, knobs: Knobs) -> list[bool]:
    return [delay for delay in card.ranges.delay_send if delay in knobs.values("delay_send")]


def _wide_values(settings: Settings) -> _Candidate:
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
