"""What is advected (`Workload`) and how (`Settings`)."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from types import MappingProxyType
from typing import NoReturn

import numpy as np

from insitu_tune.core.errors import InputError

SEEDINGS = ("region", "whole")
# The paper calls a region "sparse"; its draft calls it "dense".
SEEDING_WORDS = {"whole": "whole", "region": "region", "sparse": "region", "dense": "region"}
_LARGEST_COUNT = 2**63 - 1

# The `knobs` of a tuner round our own engine, which honours all three settings.
ENGINE_KNOBS: Mapping[str, str] = MappingProxyType(
    {"batch_size": "auto", "delay_send": "auto", "launch_size": "auto"}
)


def as_count(value: object, name: str, minimum: int = 0) -> int:
    """Return `value` as an int. Whole floats, such as 1e6, count too."""
    if type(value) is int and minimum <= value <= _LARGEST_COUNT:  # the usual case, each cycle
        return value
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if whole and not isinstance(value, bool):
        count: int = int(value)  # type: ignore[call-overload]
        if count > _LARGEST_COUNT:
            raise InputError(f"{name} is too large: {value}")
        if count >= minimum:
            return count
    shown = value if isinstance(value, Real) else repr(value)
    raise InputError(f"{name} must be a whole number, {minimum} or more, not {shown}")


def as_seeding(word: object) -> str:
    """Return "whole" or "region" for any of their names."""
    seeding = SEEDING_WORDS.get(str(word).strip().lower())
    if seeding is None:
        raise InputError(f"seeding must be 'whole' or 'region', not {word!r}")
    return seeding


class _FrozenMapping(dict[str, Hashable]):
    """Unlike a mapping proxy, this can be hashed, pickled and written as JSON."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Hashable]]]:
        return type(self), (dict(self),)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("settings cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


_NO_EXTRA = _FrozenMapping({})


@dataclass(frozen=True)
class Settings:
    """How one advection call runs. They change its time, never its answer.

    Attributes:
        batch_size: The most steps a particle takes in one kernel launch; None is all.
        delay_send: Hold departed particles until the set in hand has had all its
            launches. If false, send and take in arrivals after every launch.
        launch_size: The most particles in one launch; None is all.
        extra: The values of knobs that the user declared.
    """

    batch_size: int | None = None
    delay_send: bool = True
    launch_size: int | None = None
    extra: Mapping[str, Hashable] = field(default=_NO_EXTRA)

    def __post_init__(self) -> None:
        for name in ("batch_size", "launch_size"):
            if (size := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_count(size, name, minimum=1))
        if not isinstance(self.delay_send, int | np.bool_) or self.delay_send not in (0, 1):
            raise InputError(f"delay_send must be True or False, not {self.delay_send!r}")
        object.__setattr__(self, "delay_send", bool(self.delay_send))
        if self.extra is not _NO_EXTRA:
            try:
                object.__setattr__(self, "extra", _FrozenMapping(self.extra))
                hash(self.extra)
            except (TypeError, ValueError) as error:
                raise InputError(f"extra must map names to hashable values: {error}") from error

    def __str__(self) -> str:
        words = [
            f"batch size {self.batch_size or 'all'}",
            f"delay send {'on' if self.delay_send else 'off'}",
        ]
        if self.launch_size:
            words.append(f"launch size {self.launch_size}")
        return ", ".join(words + [f"{name} {value}" for name, value in self.extra.items()])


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
