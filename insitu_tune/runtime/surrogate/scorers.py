"""How each kind of model is asked for its best candidate."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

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
from insitu_tune.runtime.surrogate.lookup_table import Key, LookupTable
from insitu_tune.runtime.surrogate.model import Model

_PAPER_SIZES, _WIDE_SIZES = 128, 20  # values of a size that are scored at run time
_LARGEST_SIZE = 2**53  # the sizes pass through float64
_CAUTION = 0.7  # uncertainties by which a candidate of `wide` must beat the baseline


class Best(NamedTuple):
    settings: Settings
    speedup: float  # over the baseline
    sure: bool = True


class Scorer(Protocol):
    """`particles` and `steps` stand for the workload's own, inside the model's range.

    Attributes:
        particle_scale: Turns the job's particles into as many a rank on the model's ranks.
    """

    particle_scale: float

    def best(self, workload: Workload, particles: int, steps: int) -> Best: ...

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]: ...


def make_scorer(
    model: Model | LookupTable, knobs: Knobs, ranks: int | None, batch_sizes: int | None
) -> Scorer:
    if isinstance(model, LookupTable):
        return _TableScorer(model, knobs, ranks)
    if isinstance(features := model.card.features, WideFeatures):
        return _WideScorer(model, knobs, ranks, batch_sizes)
    return _PaperScorer(model, features, knobs, batch_sizes or _PAPER_SIZES)


class _PaperScorer:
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
        self._built: dict[int, Settings] = {}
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
            return Best(self._baseline, 1.0)
        if (best := int(scores.argmax())) not in self._built:
            batch, delay = self._pairs[best]
            self._built[best] = replace(self._baseline, batch_size=batch, delay_send=delay)
        return Best(self._built[best], scores.item(best) / baseline_score)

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
    """Ranks candidates by a cautious estimate: the logarithm less some of its uncertainty."""

    def __init__(
        self, model: Model, knobs: Knobs, ranks: int | None, batch_sizes: int | None
    ) -> None:
        seen, trained_on = model.card.ranges, model.card.machine.get("ranks") or [1]
        self._model, self._baseline = model, knobs.baseline
        # A corpus that does not give its ranks is taken to be of this job's.
        self._job_ranks = (ranks if model.card.machine.get("ranks") else 1) or max(trained_on)
        self._ranks = min(max(self._job_ranks, min(trained_on)), max(trained_on))
        self.particle_scale = self._ranks / self._job_ranks
        # One rank is most like several that share the work evenly.
        self._alone = self._job_ranks == 1 < self._ranks
        launches = _sizes(knobs, "launch_size", seen.launch_size, _WIDE_SIZES)
        batches = _sizes(knobs, "batch_size", seen.batch_size, batch_sizes or _WIDE_SIZES)
        first = self._baseline.batch_size, self._baseline.delay_send, self._baseline.launch_size
        others = itertools.product(batches, _delays(model.card, knobs), launches)
        self._triples = [first, *(triple for triple in others if triple != first)]
        self._columns = np.array(self._triples, np.float64).T

    def best(self, workload: Workload, particles: int, steps: int) -> Best:
        batches, _, launches = self._columns
        fullest = on_fullest_rank(particles, self._ranks, self._crowding(workload))
        redundant = (batches >= steps) | (launches >= fullest)
        redundant[0] = False
        places = np.flatnonzero(~redundant)
        speedups, doubts = self._score(workload, particles, steps, self._columns[:, places])
        gains = np.log(speedups / speedups[0])
        margins = gains - _CAUTION * np.hypot(doubts, doubts[0])
        margins[0] = 0.0
        sure = bool(margins.max() > 0)
        best = int((margins if sure else gains).argmax())
        batch, delay, launch = self._triples[places[best]]
        return Best(
            Settings(batch, delay, launch, self._baseline.extra), math.exp(gains[best]), sure
        )

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]:
        triples = [(each.batch_size, each.delay_send, each.launch_size) for each in settings]
        return self._score(workload, particles, steps, np.array(triples, np.float64).T)[0]

    def _score(
        self, workload: Workload, particles: int, steps: int, columns: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        batches, delays, launches = columns
        job = self._crowding(workload), self._ranks, particles, steps
        seeding = "whole" if self._alone else workload.seeding
        rows = WideFeatures().encode(seeding, delays, *job, batches, launches)
        speedups, doubts = self._model.score_with_uncertainty(rows)
        default = np.isnan(batches) & np.isnan(launches) & (delays == 1)
        return np.where(default, 1.0, speedups.clip(1e-6)), np.where(default, 0.0, doubts)

    def _crowding(self, workload: Workload) -> float:
        if self._alone:
            return 0.0
        return crowding(workload.seeding, workload.imbalance, self._job_ranks)


class _TableScorer:
    """A table knows only its best settings, so it gives a hill round those."""

    def __init__(self, table: LookupTable, knobs: Knobs, ranks: int | None) -> None:
        self._table, self._knobs = table, knobs
        trained_on = table.card.machine.get("ranks")
        by_rank = isinstance(table.card.features, WideFeatures)
        self.particle_scale = max(trained_on) / ranks if by_rank and trained_on and ranks else 1.0

    def best(self, workload: Workload, particles: int, steps: int) -> Best:
        found, speedup = self._nearest(workload, particles, steps)
        baseline, knobs = self._knobs.baseline, self._knobs
        if "batch_size" in knobs.free and found.delay_send in knobs.values("delay_send"):
            own = replace(baseline, batch_size=found.batch_size, delay_send=found.delay_send)
            return Best(own, speedup)
        pairs = itertools.product(knobs.values("batch_size"), knobs.values("delay_send"))
        allowed = [replace(baseline, batch_size=b, delay_send=d) for b, d in pairs]
        speedups = self.speedups(workload, particles, steps, allowed)
        return Best(allowed[int(speedups.argmax())], float(speedups.max() / speedups[0]))

    def speedups(
        self, workload: Workload, particles: int, steps: int, settings: Sequence[Settings]
    ) -> NDArray[np.float64]:
        found, speedup = self._nearest(workload, particles, steps)
        apart = np.log([(s.batch_size or steps) / (found.batch_size or steps) for s in settings])
        pairs = [(each.batch_size, each.delay_send) for each in settings]
        alike = [pair[1] == found.delay_send and pair != (None, True) for pair in pairs]
        hill: NDArray[np.float64] = speedup ** (np.clip(1 - (apart / 1.5) ** 2, 0, 1) * alike)
        return hill

    def _nearest(self, workload: Workload, particles: int, steps: int) -> tuple[Settings, float]:
        field = _field(self._table.card, workload)
        return self._table.nearest(Key(field, workload.seeding, particles, steps))


def _field(card: ModelCard, workload: Workload) -> str:
    return field_key(workload.flow_field or "") if card.features.flow_fields else ""


def _delays(card: ModelCard, knobs: Knobs) -> list[bool]:
    return [delay for delay in card.ranges.delay_send if delay in knobs.values("delay_send")]


def _sizes(knobs: Knobs, name: str, seen: tuple[int, int] | None, count: int) -> list[Any]:
    """The values of a size that are allowed, and that the model saw. None is all."""
    low, high = (min(end, _LARGEST_SIZE) for end in seen or (1, 0))
    if name not in knobs.free:
        listed = knobs.values(name)
        return [v for v in listed if v is None or low <= v <= high or len(listed) == 1]
    if high - low < count:
        return [None, *range(low, high + 1)]
    # Log-spaced, and moved up where rounding would give one number twice.
    rising = np.maximum.accumulate(np.geomspace(low, high, count).round() - np.arange(count))
    return [None, *(rising + np.arange(count)).clip(low, high).astype(np.int64).tolist()]
