"""`Workload`: what one advection call has to do."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError

SEEDINGS = ("region", "whole")
# The paper calls a region "sparse"; its draft calls it "dense".
SEEDING_WORDS = {"whole": "whole", "region": "region", "sparse": "region", "dense": "region"}


def as_seeding(word: object) -> str:
    """Return "whole" or "region" for any of their names."""
    seeding = SEEDING_WORDS.get(str(word).strip().lower())
    if seeding is None:
        raise InputError(f"seeding must be 'whole' or 'region', not {word!r}")
    return seeding


@dataclass(frozen=True)
class Workload:
    """What one advection call has to do.

    Attributes:
        particles: The job's total.
        steps: The most steps a particle takes.
        seeding: "whole" (the entire domain) or "region" (a small part of it).
        flow_field: The field's name, for models that tell fields apart.
        name: Tells apart the hooks of one job.
        imbalance: The fullest rank's seeds over the mean, where known.
    """

    particles: int
    steps: int
    seeding: str = "whole"
    flow_field: str | None = None
    _: KW_ONLY
    name: str | None = None
    imbalance: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "particles", as_count(self.particles, "particles"))
        object.__setattr__(self, "steps", as_count(self.steps, "steps"))
        if type(self.seeding) is not str or self.seeding not in SEEDINGS:
            object.__setattr__(self, "seeding", as_seeding(self.seeding))
        for name, text in (("flow_field", self.flow_field), ("name", self.name)):
            if text is not None and not isinstance(text, str):
                raise InputError(f"{name} must be text or None, not {text!r}")
        if self.imbalance is not None:
            if not isinstance(self.imbalance, Real) or not 0 < float(self.imbalance) < math.inf:
                raise InputError(f"imbalance must be a positive number, not {self.imbalance!r}")
            object.__setattr__(self, "imbalance", float(self.imbalance))
