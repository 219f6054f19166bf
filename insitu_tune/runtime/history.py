"""A log's records as cycles."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.cycle_log import refuse

_HOOK_AND_ORIGIN = ("name", "flow_field", "seeding", "machine", "ranks", "kernel")
_REMEMBERED = 3000


class Cycle(NamedTuple):
    """One record.

    Attributes:
        seconds: None if the cycle failed.
        baseline: Whether the settings were the tuner's baseline.
    """

    workload: Workload
    settings: Settings
    seconds: float | None
    work: float | None = None
    baseline: bool = False
    decision_seconds: float = 0.0
    reason: str = ""
    predicted_speedup: float | None = None
    run_id: str = ""
    machine: str | None = None
    ranks: int | None = None
    kernel: str | None = None

    @property
    def amount(self) -> float:
        """What it did: the work if that was given, or else the most that it could have been."""
        return self.workload.particles * self.workload.steps if self.work is None else self.work

    @property
    def cost(self) -> float | None:
        """The logarithm of the time for a unit of work. None if it says nothing of that."""
        if not (self.seconds and self.workload.particles and self.workload.steps and self.amount):
            return None
        return math.log(self.seconds) - math.log(self.amount)


def cycles_of(
    records: Iterable[Mapping[str, Any]], on_damage: Callable[[LogError], None] = refuse
) -> Iterator[Cycle]:
    for record in records:
        try:
            yield _cycle(record)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            number = record.get("cycle")
            on_damage(LogError(f"the record of cycle {number} is damaged ({describe(error)})"))


def latest(records: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Keep as many of each hook's records, on each machine, as a learner would still remember."""
    kept: dict[str, deque[tuple[int, Mapping[str, Any]]]] = {}
    for number, record in enumerate(records):
        key = str([record.get(key) for key in _HOOK_AND_ORIGIN])
        kept.setdefault(key, deque(maxlen=_REMEMBERED)).append((number, record))
    return [record for _, record in sorted(chain(*kept.values()), key=lambda pair: pair[0])]


def _cycle(record: Mapping[str, Any]) -> Cycle:
    def number(key: str) -> float | None:
        if record.get(key) is None:
            return None
        if not 0 <= (value := float(record[key])) < math.inf:
            raise ValueError(f"{key} is {value}")
        return value

    extra = {name: _hashable(value) for name, value in dict(record.get("extra") or {}).items()}
    settings = Settings(record["batch_size"], record["delay_send"], record["launch_size"], extra)
    workload = Workload(0, 0)  # where rank 0 gave none
    if record["particles"] is not None:
        described = (record[key] for key in ("particles", "steps", "seeding", "flow_field"))
        workload = Workload(*described, name=record.get("name"), imbalance=record.get("imbalance"))
    return Cycle(
        workload,
        settings,
        None if record.get("failed") else number("seconds"),
        number("work"),
        bool(record.get("baseline", settings == Settings(extra=extra))),
        number("decision_seconds") or 0.0,
        str(record.get("reason")),
        number("predicted_speedup"),
        str(record.get("run_id")),
        record.get("machine") and str(record["machine"]),
        record.get("ranks") and int(record["ranks"]),
        record.get("kernel") and str(record["kernel"]),
    )


def _hashable(value: Any) -> Any:
    """JSON gives a tuple back as a list."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
