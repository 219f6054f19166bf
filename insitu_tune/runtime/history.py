"""A log's records as cycles."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.cycle_log import refuse
from insitu_tune.runtime.similar import hook_of

_LEAST, _MOST = 1e-40, 1e40  # times and amounts beyond these are damage, and would overflow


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
    def series(self) -> Hashable:
        """Only cycles that agree in this have costs that can be compared."""
        return self.run_id, hook_of(self.workload), self.work is None

    @property
    def amount(self) -> float:
        """What it did: the work if that was given, or else the most that it could have been."""
        return self.workload.particles * self.workload.steps if self.work is None else self.work

    @property
    def cost(self) -> float | None:
        """The logarithm of the time for a unit of work. None if it says nothing of that."""
        workload, seconds, amount = self.workload, self.seconds, self.amount
        if not (seconds and workload.particles and workload.steps):
            return None
        if not (_LEAST < seconds < _MOST and _LEAST < amount < _MOST):
            return None
        return math.log(seconds) - math.log(amount)


def cycles_of(
    records: Iterable[Mapping[str, Any]], on_damage: Callable[[LogError], None] = refuse
) -> Iterator[Cycle]:
    for record in records:
        try:
            yield _cycle(record)
        except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            number = f"{record.get('cycle')!r:.40}"
            on_damage(LogError(f"the record of cycle {number} is damaged ({describe(error)})"))


def _cycle(record: Mapping[str, Any]) -> Cycle:
    def number(key: str) -> float | None:
        if record.get(key) is None:
            return None
        if not 0 <= (value := float(record[key])) < math.inf:
            raise ValueError(f"{key} is {value}")
        return value

    def label(key: str) -> str | None:
        return None if record.get(key) is None else str(record[key])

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
        label("machine"),
        None if record.get("ranks") is None else as_count(int(record["ranks"]), "ranks"),
        label("kernel"),
    )


def _hashable(value: Any) -> Any:
    """JSON gives a tuple back as a list."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
