"""`Runner`: the interface through which a sweep or a validation times some advection code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import WORKLOAD_COLUMNS, Setup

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


class Runner(ABC):
    """Runs workloads. Its methods are collective, and return the same on every rank.

    Attributes:
        setups: For each flow field, by name.
        variables: The attributes of `Workload` and `Settings` that reach the code.
    """

    setups: dict[str, Setup]
    variables: frozenset[str]

    def on_root(self, action: Callable[[], Shared]) -> Shared:
        """Call `action` on rank 0, and give all ranks its result or its error."""
        return action()

    def check_workloads(self, workloads: Sequence[Workload]) -> None:  # noqa: B027  # optional
        """Raise `InputError` for any workload that is known to be too large."""

    @abstractmethod
    def prepare(self, workload: Workload, limit: float) -> float:
        """Make `workload` current, warm up, and estimate a run (0 seconds if unknown)."""

    @abstractmethod
    def time(self, settings: Settings, limit: float) -> Measurement:
        """Run the current workload, for at most `limit` seconds."""


def simulates(runner: Runner) -> bool:
    return any(setup.simulated for setup in runner.setups.values())


def engine_variables(ranks: int) -> frozenset[str]:
    """Return the `variables` of our engine. On one rank, `balance` does nothing."""
    return frozenset((*WORKLOAD_COLUMNS, *SETTINGS)) - ({"balance"} if ranks == 1 else set())
