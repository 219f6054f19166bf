"""`Runner`: the interface through which a sweep or a validation times some advection code."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import Setup

Shared = TypeVar("Shared")


class Measurement(NamedTuple):
    """The timing of one run.

    Attributes:
        seconds: The slowest rank's time, or what a program printed.
        elapsed: The time with a program's start-up. Time limits apply to it.
        cut_off: The run was stopped at its limit, and would have taken longer.
    """

    seconds: float
    elapsed: float
    measures: Mapping[str, float]
    cut_off: bool = False


class Runner(Protocol):
    """Runs workloads. Its methods are collective, and return the same on every rank.

    A runner that knows its memory needs also has `check_fit(particles)`, to raise `InputError`.
    One with other limits has `check_workload(workload)`.

    Attributes:
        setups: For each flow field, by name.
        variables: The attributes of `Workload` and `Settings` that reach the code.
    """

    setups: dict[str, Setup]
    variables: frozenset[str]

    def on_leader(self, action: Callable[[], Shared]) -> Shared:
        """Call `action` on rank 0, and give all ranks its result or its error."""

    def prepare(self, workload: Workload, limit: float) -> float:
        """Make `workload` current, warm up, and estimate a run (0 seconds if unknown)."""

    def time(self, settings: Settings, limit: float) -> Measurement:
        """Run the current workload, for at most `limit` seconds."""


def simulates(runner: Runner) -> bool:
    return any(setup.simulated for setup in runner.setups.values())


def check_fit(runner: Runner, workloads: Sequence[Workload]) -> None:
    """Refuse workloads that the runner knows it cannot run. Collective."""
    if check := getattr(runner, "check_workload", None):
        for workload in workloads:
            check(workload)
    if check := getattr(runner, "check_fit", None):
        check(max((workload.particles for workload in workloads), default=0))
