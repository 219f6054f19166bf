"""The paper's Oracles I and II: a workload in, settings out. No MPI and no clock."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from insitu_tune.core.errors import InputError
from insitu_tune.core.features import CandidateRows, field_key
from insitu_tune.core.model_card import ModelCard, Ranges
from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.model import Model

_BATCH_SIZES = 128  # log-spaced; each is tried with and without delay send
_REACH = 10  # a count within this factor of the model's range is scored at the range's edge


class Decision(NamedTuple):
    """Settings, and why.

    Attributes:
        predicted_speedup: Over the baseline. 1 if the baseline won, None if nothing was scored.
        caveat: A sentence for the user, if the workload is not one that the model saw.
    """

    settings: Settings
    reason: str
    predicted_speedup: float | None = None
    caveat: str | None = None


def as_variant(oracle: object) -> str:
    """Return "I" or "II"."""
    if (variant := str(oracle).upper()) not in ("I", "II"):
        raise InputError(f"oracle must be 'I' or 'II', not {oracle!r}")
    return variant


class Oracle:
    """Scores every candidate with a model, and takes the best if it beats the baseline."""

    def __init__(self, model: Model, variant: str = "II", knobs: Knobs | None = None) -> None:
        knobs = knobs or Knobs(None)
        self._model = model
        self._variant = as_variant(variant)
        self._baseline = baseline = knobs.baseline
        self._from_default = baseline.batch_size is None and baseline.delay_send
        first = baseline.batch_size, baseline.delay_send
        others = [pair for pair in _candidates(model.card.ranges, knobs) if pair != first]
        pairs = [first, *sorted(others, key=lambda pair: pair[0] or 0)]
        self._ascending = [0, *(batch or 0 for batch, _ in pairs[1:])]
        self._candidates = [replace(baseline, batch_size=b, delay_send=d) for b, d in pairs]
        batch_sizes = np.array([batch for batch, _ in pairs], np.float64)
        if seen := model.card.ranges.batch_size:
            batch_sizes = batch_sizes.clip(*seen)  # only the baseline can be outside
        delays = np.array([delay for _, delay in pairs])
        self._rows = CandidateRows(model.card.features, delays, batch_sizes)

    def decide(self, workload: Workload) -> Decision:
        card = self._model.card
        if unknown := _unknown(card, workload):
            return Decision(self._baseline, unknown[0], caveat=unknown[1])
        particles = _clamped(workload.particles, card.ranges.particles)
        steps = _clamped(workload.steps, card.ranges.steps)
        caveat = None
        if (particles, steps) != (workload.particles, workload.steps):
            caveat = _outside(card.ranges, workload)
            if not (_near(particles, workload.particles) and _near(steps, workload.steps)):
                return Decision(self._baseline, "out_of_range", None, f"{caveat}; it is not used")
            caveat += "; the nearest workload inside it is scored instead"

        field = field_key(workload.flow_field or "") if card.features.flow_fields else ""
        rows = self._rows.encode(field, workload.seeding, particles, steps)
        # A batch far over the step count is an extrapolation too, unless the model saw such.
        usable = bisect_right(self._ascending, round(card.ranges.batch_per_step * steps))
        scores = self._model.score(rows[:usable])
        if self._from_default:
            scores[0] = 1.0  # by definition; the default is not in the training data
        best = int(scores.argmax())
        settings, baseline_score = self._candidates[best], scores.item(0)
        if best == 0 or baseline_score <= 0:
            return Decision(self._baseline, "no_gain", 1.0, caveat)
        if self._variant == "II" and (settings.batch_size or -1) >= workload.steps:
            return Decision(self._baseline, "batch_not_under_steps", 1.0, caveat)
        return Decision(settings, "model", scores.item(best) / baseline_score, caveat)


def _candidates(seen: Ranges, knobs: Knobs) -> list[tuple[int | None, bool]]:
    """Every pair of a batch size and delay send that is allowed, and that the model saw."""
    low, high = seen.batch_size or (1, 0)
    if knobs.listed is not None:
        batches = [b for b in knobs.values("batch_size") if b is None or low <= b <= high]
        delays = [delay for delay in knobs.values("delay_send") if delay in seen.delay_send]
    else:
        batches = [None] if seen.batch_all else []
        if seen.batch_size:
            batches += sorted({round(b) for b in np.geomspace(low, high, _BATCH_SIZES).tolist()})
        delays = list(seen.delay_send)
    return [(batch, delay) for batch in batches for delay in delays]


def _unknown(card: ModelCard, workload: Workload) -> tuple[str, str] | None:
    known = card.features.flow_fields
    if known and field_key(workload.flow_field or "") not in known:
        named = f"not {workload.flow_field!r}" if workload.flow_field else "but none was named"
        return "unknown_flow_field", (
            f"the model knows the flow fields {', '.join(known)}, {named}; it is not used"
        )
    if workload.seeding not in card.ranges.seeding:
        return "unknown_seeding", f"the model saw no {workload.seeding} seeding; it is not used"
    return None


def _clamped(count: int, seen: tuple[int, int]) -> int:
    return min(max(count, seen[0]), seen[1])


def _near(first: int, second: int) -> bool:
    return first <= _REACH * second and second <= _REACH * first


def _outside(seen: Ranges, workload: Workload) -> str:
    return (
        f"{workload.particles:,} particles and {workload.steps:,} steps are outside the range "
        f"that the model saw ({seen.particles[0]:,} to {seen.particles[1]:,} particles, "
        f"{seen.steps[0]:,} to {seen.steps[1]:,} steps)"
    )
