"""The paper's Oracles I and II: a workload in, settings out. No MPI and no clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.features import field_key
from insitu_tune.core.model_card import ModelCard, Ranges
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import LookupTable
from insitu_tune.runtime.surrogate.model import Model
from insitu_tune.runtime.surrogate.scorers import make_scorer

_REACH = 10  # a count within this factor of the model's range is scored at the range's edge
_SLIGHT_WORK = 10**6  # particles times steps; fewer take some 20 ms, whatever the settings


class Decision(NamedTuple):
    """Settings, and why.

    Attributes:
        predicted_speedup: Over the baseline. 1 if the baseline won, None if nothing was scored.
        caveat: A sentence for the user, if the model did not see the workload or the ranks.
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
    """Scores every candidate with a model, and takes the best if it beats the baseline.

    Args:
        ranks: The job's, for a model that reads them. Default: as in its training.
        batch_sizes: How many to score. Default: few enough for every cycle.

    Attributes:
        ranks_caveat: What the model saw, if that was not this number of ranks.
    """

    def __init__(
        self,
        model: Model | LookupTable,
        variant: str = "II",
        knobs: Knobs | None = None,
        *,
        ranks: int | None = None,
        batch_sizes: int | None = None,
    ) -> None:
        knobs = knobs or Knobs(None)
        self.card = model.card
        self._variant = as_variant(variant)
        self._baseline = knobs.baseline
        self._scorer = make_scorer(model, knobs, ranks, batch_sizes)
        self._any_distance = isinstance(model, LookupTable)
        self.ranks_caveat, self._far_ranks = None, False
        if ranks and (seen := self.card.machine.get("ranks")) and ranks not in seen:
            self.ranks_caveat = _other_ranks(seen, ranks)
            self._far_ranks = not any(_near(ranks, count) for count in seen)

    def decide(self, workload: Workload) -> Decision:
        decision = self._choose(workload)
        if self.ranks_caveat is None:
            return decision
        caveats = filter(None, (decision.caveat, self.ranks_caveat))
        return decision._replace(caveat="; ".join(caveats))

    def merits_warning(self, workload: Workload) -> bool:
        """Whether the caveat is worth more than a place in the log."""
        if _unknown(self.card, workload):
            return True
        if workload.particles * workload.steps < _SLIGHT_WORK:
            return False
        place = self._locate(workload)
        return self._far_ranks or isinstance(place, Decision) or place[2] is not None

    def _choose(self, workload: Workload) -> Decision:
        place = self._locate(workload)
        if isinstance(place, Decision):
            return place
        particles, steps, caveat = place
        settings, speedup, sure = self._scorer.best(workload, particles, steps)
        if speedup <= 1:
            return Decision(self._baseline, "no_gain", 1.0, caveat)
        if not sure:
            return Decision(self._baseline, "unsure", 1.0, caveat)
        if self._variant == "II" and (settings.batch_size or -1) >= workload.steps:
            return Decision(self._baseline, "batch_not_under_steps", 1.0, caveat)
        return Decision(settings, "model", speedup, caveat)

    def speedups(self, workload: Workload, settings: Sequence[Settings]) -> NDArray[np.float64]:
        """Predict for any settings, over the default. All are 1 if the model has no opinion."""
        place = self._locate(workload)
        if isinstance(place, Decision):
            return np.ones(len(settings))
        return self._scorer.speedups(workload, *place[:2], settings)

    def _locate(self, workload: Workload) -> tuple[int, int, str | None] | Decision:
        """The nearest counts that the model saw and a caveat; or the decision not to score."""
        if unknown := _unknown(self.card, workload):
            return Decision(self._baseline, unknown[0], caveat=unknown[1])
        seen = self.card.ranges
        asked = round(workload.particles * self._scorer.particle_scale)
        particles, steps = _clamped(asked, seen.particles), _clamped(workload.steps, seen.steps)
        if particles == asked and steps == workload.steps:
            return particles, steps, None
        caveat = _outside(seen, workload, self._scorer.particle_scale)
        near = _near(particles, asked) and _near(steps, workload.steps)
        if near or (self._any_distance and asked and workload.steps):
            return particles, steps, f"{caveat}; the nearest workload inside it is scored instead"
        return Decision(self._baseline, "out_of_range", None, f"{caveat}; it is not used")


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


def _other_ranks(seen: Sequence[int], ranks: int) -> str:
    counts = " and ".join(f"{count:,}" for count in sorted(seen))
    return (
        f"the model saw only runs on {counts} rank{'s' * (max(seen) > 1)}, not on {ranks:,}, "
        "so its predictions may not hold"
    )


def _outside(seen: Ranges, workload: Workload, scale: float) -> str:
    low, high = (round(count / scale) for count in seen.particles)
    return (
        f"{workload.particles:,} particles and {workload.steps:,} steps are outside the range "
        f"that the model saw ({low:,} to {high:,} particles{' on this many ranks' * (scale != 1)}, "
        f"{seen.steps[0]:,} to {seen.steps[1]:,} steps)"
    )
