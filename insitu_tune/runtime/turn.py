"""A cycle that has been decided, and its line in the log."""

import math
from functools import lru_cache
from time import gmtime, strftime, time_ns
from typing import Any, NamedTuple

from insitu_tune.core.workload import Workload
from insitu_tune.runtime.channel import Timing
from insitu_tune.runtime.cycle_log import as_logged, members
from insitu_tune.runtime.surrogate.oracle import Decision


class Turn(NamedTuple):
    number: int
    workload: Workload | None
    decision: Decision
    seconds: float = 0.0  # that deciding took
    pending: Any = None  # the learner's

    def logged(self, timing: Timing, baseline: bool, overhead: float) -> str:
        """Encode the line's members. What repeats is cached: `json` is slow beside a cycle."""
        settings, reason, speedup, caveat = self.decision
        sizes = _sizes(settings.batch_size, settings.delay_send, settings.launch_size)
        extra = '"extra": {}'
        if settings.extra:
            extra = members({"extra": {name: as_logged(v) for name, v in settings.extra.items()}})
        second, nanoseconds = divmod(time_ns(), 10**9)
        return (
            f'"cycle": {self.number}, '
            f'"timestamp": "{_to_the_second(second)}.{nanoseconds // 10**6:03d}+00:00", '
            f"{_workload(self.workload)}, {sizes}, {extra}, {_why(baseline, reason, caveat)}, "
            f'"predicted_speedup": {_number(speedup)}, "seconds": {_number(timing.seconds)}, '
            f'"work": {_number(timing.work)}, "failed": {"true" if timing.failed else "false"}, '
            f'"decision_seconds": {overhead:.7f}'
        )


def _workload(workload: Workload | None) -> str:
    if workload is None:
        return f'"particles": null, "steps": null, {_labels(None, None, None)}, "imbalance": null'
    labels = _labels(workload.seeding, workload.flow_field, workload.name)
    return (
        f'"particles": {workload.particles}, "steps": {workload.steps}, {labels}, '
        f'"imbalance": {_number(workload.imbalance)}'
    )


def _number(value: float | None) -> str:
    return repr(float(value)) if value is not None and math.isfinite(value) else "null"


@lru_cache
def _labels(seeding: str | None, flow_field: str | None, name: str | None) -> str:
    return members({"seeding": seeding, "flow_field": flow_field, "name": name})


@lru_cache
def _sizes(batch_size: int | None, delay_send: bool, launch_size: int | None) -> str:
    return members({"batch_size": batch_size, "delay_send": delay_send, "launch_size": launch_size})


@lru_cache
def _why(baseline: bool, reason: str, caveat: str | None) -> str:
    return members({"baseline": baseline, "reason": reason, "caveat": caveat})


@lru_cache(maxsize=1)
def _to_the_second(second: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(second))
