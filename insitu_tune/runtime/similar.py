"""Keep something for each kind of workload, in bounded memory."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from insitu_tune.core.workload import Workload

Kept = TypeVar("Kept")
Hook = tuple[str | None, str | None, str]

COMPARABLE = math.log(1.3)  # a workload this near the last one is the same, having crept
_MOST_KEYS, _MOST_SIZES = 128, 16


def hook_of(workload: Workload) -> Hook:
    """Workloads that differ in these are never taken for one another."""
    return workload.name, workload.flow_field, workload.seeding


@dataclass(eq=False)
class _Entry(Generic[Kept]):
    particles: int
    steps: int
    kept: Kept

    def distance(self, workload: Workload) -> float:
        ratios = workload.particles / self.particles, workload.steps / self.steps
        return math.hypot(math.log(ratios[0]), math.log(ratios[1]))


class Similar(Generic[Kept]):
    """Finds things by a key, and then by distance in log particles and log steps.

    When it is full, what has gone unused for longest is dropped.
    """

    def __init__(self, on_drop: Callable[[Kept], None] | None = None) -> None:
        self._groups: dict[Hashable, list[_Entry[Kept]]] = {}
        self._on_drop = on_drop

    def __iter__(self) -> Iterator[Kept]:
        return (entry.kept for group in self._groups.values() for entry in group)

    def get(
        self, key: Hashable, workload: Workload, within: float, follow: bool = False
    ) -> Kept | None:
        """With `follow`, what is found moves to `workload`, so that it keeps up with a creep."""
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
        return entry.kept

    def nearest(
        self, accept: Callable[[Any], bool], workload: Workload, within: float
    ) -> tuple[float, Kept] | None:
        """Return the distance too, and search under every key that is accepted."""
        entries = [entry for key, group in self._groups.items() if accept(key) for entry in group]
        best = min(reversed(entries), key=lambda entry: entry.distance(workload), default=None)
        if best is None or best.distance(workload) > within:
            return None
        return best.distance(workload), best.kept

    def add(self, key: Hashable, workload: Workload, kept: Kept) -> None:
        group = self._groups.setdefault(key, [])
        group.append(_Entry(workload.particles, workload.steps, kept))
        dropped = [group.pop(0)] if len(group) > _MOST_SIZES else []
        if len(self._groups) > _MOST_KEYS:
            dropped += self._groups.pop(next(iter(self._groups)))
        for entry in dropped:
            if self._on_drop:
                self._on_drop(entry.kept)
