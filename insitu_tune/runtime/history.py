"""A log's records as cycles, and what each one's settings were worth."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import LogError, describe
from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.cycle_log import refuse
from insitu_tune.runtime.similar import Similar, hook_of

COMPARABLE = math.log(1.3)  # a workload this near the last one is the same, having crept
_HOOK_AND_ORIGIN = ("name", "flow_field", "seeding", "machine", "ranks", "kernel")
_REMEMBERED = 3000
_NEARBY = 60  # cycles over which the baseline's time says something of another's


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
    def cost(self) -> float | None:
        return log_cost(self.workload, self.seconds, self.work)


def amount(workload: Workload, work: float | None) -> float:
    """What a cycle did: the work if it was given, or else the most that it could have been."""
    return workload.particles * workload.steps if work is None else work


def log_cost(workload: Workload, seconds: float | None, work: float | None) -> float | None:
    """The logarithm of the time for a unit of work. None if the cycle says nothing of that."""
    if not (seconds and workload.particles and workload.steps and (done := amount(workload, work))):
        return None
    return math.log(seconds) - math.log(done)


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


def measured_speedups(cycles: Sequence[Cycle], references: Sequence[bool]) -> NDArray[np.float64]:
    """Compare each cycle with the `references` round it in its run. NaN where none is near."""
    series: list[list[int]] = []
    similar: Similar[list[int]] = Similar()
    costs = np.array([cycle.cost for cycle in cycles], np.float64)
    for number in np.flatnonzero(np.isfinite(costs)).tolist():
        workload, key = cycles[number].workload, _series_key(cycles[number])
        if (members := similar.get(key, workload, COMPARABLE, follow=True)) is None:
            series.append(members := [])
            similar.add(key, workload, members)
        members.append(number)
    speedups = np.full(len(cycles), np.nan)
    for members in series:
        known = np.flatnonzero([references[number] for number in members])
        if len(known):
            turns, own = np.arange(len(members)), costs[members]
            after = known.searchsorted(turns).clip(0, len(known) - 1)
            apart = np.minimum(abs(known[after] - turns), abs(known[(after - 1).clip(0)] - turns))
            ratios = np.exp(np.interp(turns, known, _without_spikes(own[known])) - own)
            speedups[members] = np.where(apart <= _NEARBY, ratios, np.nan)
    return speedups


def _series_key(cycle: Cycle) -> tuple[Any, ...]:
    return cycle.run_id, hook_of(cycle.workload), cycle.work is None


def _without_spikes(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(costs) < 3:
        return np.full(len(costs), costs.min())
    padded = np.pad(costs, 1, mode="reflect")
    return np.minimum(costs, np.maximum(padded[:-2], padded[2:]))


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
