"""A timed run, and what makes it comparable with another."""

from collections.abc import Mapping
from typing import NamedTuple

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload

MEASURES = ("imbalance", "comm_seconds", "messages", "messages_per_launch")


def is_credible(value: float) -> bool:
    """Whether it could be a time, a speedup or an amount of work. Others overflow the sums."""
    return 1e-30 <= value <= 1e30


class Setup(NamedTuple):
    """What, besides the workload and the run id, makes two timings comparable."""

    machine: str = ""
    ranks: int | None = None
    kernel: str = ""
    grid: str = ""
    step_size: float | None = None


class Run(NamedTuple):
    """One row of a corpus. It has `seconds`, or a `speedup`, or both.

    Attributes:
        cut_off: It was stopped, so it would have taken longer than `seconds`.
        measures: Those of `MEASURES` that it has.
    """

    workload: Workload
    settings: Settings
    setup: Setup
    run_id: str
    seconds: float | None
    speedup: float | None = None
    cut_off: bool = False
    measures: Mapping[str, float] = {}
