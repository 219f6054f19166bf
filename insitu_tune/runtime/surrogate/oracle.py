"""The paper's Oracles I and II: a workload in, settings out. No MPI and no clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import InputError
from insitu_tune.core.features import LastCycle, WideFeatures, device_of, field_key
from insitu_tune.core.model_card import ModelCard, Ranges
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.cycle_log.reasons import Reason
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.lookup_table import Job, LookupTable
from insitu_tune.runtime.surrogate.model import Model
from insitu_tune.runtime.surrogate.scorers import make_scorer

__all__ = ["Decision", "LastCycle", "Oracle", "as_variant"]

_SIMULATED = "the model's answer rests on simulated runs"
_TRUST_IN_REPLAYS, _TRUST_IN_UNSEEN = 0.75, 0.5
_REACH = 10  # a count within this factor of the model's range is scored at the range's edge
_SLIGHT_WORK = 10**6  # particles times steps; fewer take some 20 ms, whatever the settings


class Decision(NamedTuple):
    """The settings for a cycle, and the reason for them.

    Attributes:
        reason: A `Reason`; from `Tuner.decision`, its plain text.
        predicted_speedup: Over the baseline. 1 if the baseline won, None if nothing was scored.
        caveat: A sentence for the user, if the model did not see the workload or the ranks, or
            saw them only in simulation.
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
        ranks: The job's, for a model that reads them. Default: as in its real runs.
        kernel: The job's, for a model that tells CPUs from GPUs. Default: a CPU's.
        batch_sizes: How many to score. Default: few enough for every cycle.

    Attributes:
        ranks_caveat: A sentence for the user, if the model did not see this number of ranks.
        reads_waiting: Whether the model makes use of a `LastCycle`.
    """

    def __init__(
        self,
        model: Model | LookupTable,
        variant: str = "II",
        knobs: Knobs | None = None,
        *,
        ranks: int | None = None,
        kernel: str | None = None,
        batch_sizes: int | None = None,
    ) -> None:
        knobs = knobs or Knobs(None)
        self.card = model.card
        self._variant = as_variant(variant)
        self._baseline = knobs.baseline
        self._scorer = make_scorer(model, knobs, Job(ranks, device_of(kernel)), batch_sizes)
        self._any_distance = isinstance(model, LookupTable)
        features = self.card.features
        waiting = isinstance(features, WideFeatures) and features.waiting
        self.reads_waiting = waiting and isinstance(model, Model) and ranks != 1
        self.ranks_caveat, self._far_ranks = None, False
        if ranks and not _saw_ranks(self.card, ranks):
            seen = self.card.machine["ranks"]
            self.ranks_caveat = _other_ranks(seen, ranks)
            self._far_ranks = not any(_near(ranks, count) for count in seen)
        self._job_is_simulated = self.card.only_replayed(ranks, device_of(kernel))
        # The caveats of a workload inside the model's range, without and with simulation.
        self._usual = self.ranks_caveat, _joined(self.ranks_caveat, _SIMULATED)

    def decide(self, workload: Workload, last: LastCycle | None = None) -> Decision:
        """Choose settings. `last` is what an earlier cycle of this workload measured."""
        particles, steps, refusal, outside = self._locate(workload)
        caveat = self._usual[not refusal and self.rests_on_simulation(workload, last)]
        if outside:
            caveat = _joined(outside, caveat)
        if refusal:
            return Decision(self._baseline, refusal, None, caveat)
        settings, speedup, sure = self._scorer.best(workload, particles, steps, last)
        if speedup <= 1:
            return Decision(self._baseline, Reason.NO_GAIN, 1.0, caveat)
        if not sure:
            return Decision(self._baseline, Reason.UNSURE, 1.0, caveat)
        if self._variant == "II" and (settings.batch_size or -1) >= workload.steps:
            return Decision(self._baseline, Reason.BATCH_NOT_UNDER_STEPS, 1.0, caveat)
        return Decision(settings, Reason.MODEL, speedup, caveat)

    def rests_on_simulation(self, workload: Workload, last: LastCycle | None = None) -> bool:
        """Whether only replays in the model's corpus were like this job and this workload."""
        if not (simulated := self.card.simulated):
            return False
        work = workload.particles * self._scorer.particle_scale * workload.steps
        waiting = last is not None and self.reads_waiting and not simulated.real_waiting
        return self._job_is_simulated or waiting or work > simulated.real_work

    def merits_warning(self, workload: Workload, caveat: str = "") -> bool:
        """Whether the user is warned of a decision's `caveat`, which is logged in any case."""
        if caveat in self._usual and not self._far_ranks:  # the usual case, each cycle
            return False
        if workload.particles * workload.steps < _SLIGHT_WORK:
            return _unknown(self.card, workload) is not None
        return self._far_ranks or self._locate(workload)[-1] is not None

    def trust(self, machine: str | None, ranks: int | None, kernel: str | None) -> float:
        """Return the model's weight, halved for each argument that differs from its training.

        One that the model saw only in simulation takes off a quarter.
        """
        card, weight = self.card, 1.0
        for key, own in (("processor", machine), ("ranks", ranks), ("kernel", kernel)):
            seen = card.machine.get(key)
            if own and seen and own not in card.real_machine.get(key, ()):
                replayed = _saw_ranks(card, int(own)) if key == "ranks" else own in seen
                weight *= _TRUST_IN_REPLAYS if replayed else _TRUST_IN_UNSEEN
        return weight

    def speedups(
        self, workload: Workload, settings: Sequence[Settings], last: LastCycle | None = None
    ) -> NDArray[np.float64]:
        """Predict speedups over the default; all 1 for a workload that is not scored."""
        particles, steps, refusal, _ = self._locate(workload)
        if refusal:
            return np.ones(len(settings))
        return self._scorer.speedups(workload, particles, steps, last, settings)

    def _locate(self, workload: Workload) -> tuple[int, int, Reason | None, str | None]:
        """Return the nearest counts that the model saw, any reason not to score, and any caveat."""
        if unknown := _unknown(self.card, workload):
            return 0, 0, *unknown
        seen = self.card.ranges
        asked = round(workload.particles * self._scorer.particle_scale)
        particles, steps = _clamped(asked, seen.particles), _clamped(workload.steps, seen.steps)
        if particles == asked and steps == workload.steps:
            return particles, steps, None, None
        caveat = _outside(seen, workload, self._scorer.particle_scale)
        near = _near(particles, asked) and _near(steps, workload.steps)
        if near or (self._any_distance and asked and workload.steps):
            caveat += "; the nearest workload inside it is scored instead"
            return particles, steps, None, caveat
        return 0, 0, Reason.OUT_OF_RANGE, f"{caveat}; it is not used"


def _unknown(card: ModelCard, workload: Workload) -> tuple[Reason, str] | None:
    known = card.features.flow_fields
    if known and field_key(workload.flow_field or "") not in known:
        named = f"not {workload.flow_field!r}" if workload.flow_field else "but none was named"
        return Reason.UNKNOWN_FLOW_FIELD, (
            f"the model knows the flow fields {', '.join(known)}, {named}; it is not used"
        )
    if workload.seeding not in card.ranges.seeding:
        return (
            Reason.UNKNOWN_SEEDING,
            f"the model saw no {workload.seeding} seeding; it is not used",
        )
    return None


def _saw_ranks(card: ModelCard, ranks: int) -> bool:
    """Whether the model saw this rank count. With replays, counts between its own count too."""
    seen = card.machine.get("ranks") or [ranks]
    return bool(min(seen) <= ranks <= max(seen) if card.simulated else ranks in seen)


def _joined(*sentences: str | None) -> str:
    return "; ".join(filter(None, sentences))


def _clamped(count: int, seen: tuple[int, int]) -> int:
    return seen[0] if count < seen[0] else seen[1] if count > seen[1] else count


def _near(first: int, second: int) -> bool:
    return first <= _REACH * second and second <= _REACH * first


def _other_ranks(seen: Sequence[int], ranks: int) -> str:
    counts = " and ".join(f"{count:,}" for count in sorted(seen))
    if len(seen) > 3:
        counts = f"{min(seen):,} to {max(seen):,}"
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
