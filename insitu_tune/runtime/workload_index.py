"""An index of values by workload, which also finds workloads of a similar size."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from insitu_tune.core.workload import Workload

Value = TypeVar("Value")
Labels = tuple[str | None, str | None, str]

_MOST_KEYS, _MOST_SIZES = 128, 16


def labels_of(workload: Workload) -> Labels:
    """Return the labels that keep workloads apart, however alike their sizes are."""
    return workload.name, workload.flow_field, workload.seeding


@dataclass(eq=False)
class _Indexed(Generic[Value]):
    particles: int
    steps: int
    value: Value

    def distance(self, workload: Workload) -> float:
        particles, steps = workload.particles / self.particles, workload.steps / self.steps
        return math.hypot(math.log(particles), math.log(steps))


class WorkloadIndex(Generic[Value]):
    """Finds values by a key, and then by distance in log particles and log steps.

    Its size is bounded: the least recently used values are dropped, and given to `on_drop`.
    """

    def __init__(self, on_drop: Callable[[Value], None] | None = None) -> None:
        self._groups: dict[Hashable, list[_Indexed[Value]]] = {}
        self._on_drop = on_drop

    def __iter__(self) -> Iterator[Value]:
        return (entry.value for group in self._groups.values() for entry in group)

    def get(
        self, key: Hashable, workload: Workload, within: float, follow: bool = False
    ) -> Value | None:
        """With `follow`, the value found moves to `workload`, and so tracks a drifting size."""
        if (group := self._groups.pop(key, None)) is None:
            return None
        self._groups[key] = group
        entry = group[-1]
        if entry.distance(workload) > within:  # usually it is the one that was used last
            entry = min(group, key=lambda each: each.distance(workload))
            if entry.distance(workload) > within:
                return None
            group.remove(entry)
            group.append(entry)
        if follow:
            entry.particles, entry.steps = workload.particles, workload.steps
        return entry.value

    def nearest(
        self, accept: Callable[[Any], bool], workload: Workload, within: float
    ) -> tuple[float, Value] | None:
        """Return the distance and the value that is nearest under any accepted key."""
        entries = [entry for key, group in self._groups.items() if accept(key) for entry in group]
        best = min(reversed(entries), key=lambda entry: entry.distance(workload), default=None)
        if best is None or best.distance(workload) > within:
            return None
        return best.distance(workload), best.value

    def add(self, key: Hashable, workload: Workload, value: Value) -> None:
        group = self._groups.setdefault(key, [])
        group.append(_Indexed(workload.particles, workload.steps, value))
        dropped = [group.pop(0)] if len(group) > _MOST_SIZES else []
        if len(self._groups) > _MOST_KEYS:
            dropped += self._groups.pop(next(iter(self._groups)))
        for entry in dropped:
            if self._on_drop:
                self._on_drop(entry.value)
