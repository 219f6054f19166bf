"""What a sweep or a validation needs of the code that it times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import Setup

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Shared = TypeVar("Shared")


class Timed(NamedTuple):
    """One run.

    Attributes:
        seconds: What counts: the slowest rank's time, or the one that a program printed.
        elapsed: With a program's start-up. Time limits apply to this.
        cut_off: It was stopped at its limit, so it would have taken longer.
    """

    seconds: float
    elapsed: float
    measures: Mapping[str, float]
    cut_off: bool = False


class Runner(Protocol):
    """Runs workloads. Its methods are collective, and return the same on every rank.

    One that knows its needs also has `check_fit(particles)`, which raises `InputError`.

    Attributes:
        setups: For each flow field, by name.
        variables: Which of the fields of `Workload` and `Settings` reach the code.
    """

    setups: dict[str, Setup]
    variables: frozenset[str]

    def on_leader(self, action: Callable[[], Shared]) -> Shared:
        """Call `action` on one rank, and give all ranks its result or its error."""

    def prepare(self, workload: Workload, limit: float) -> float:
        """Make `workload` the current one, and return the least that a run of it may take."""

    def time(self, settings: Settings, limit: float) -> Timed:
        """Run the current workload, for at most `limit` seconds."""


def check_fit(runner: Runner, workloads: Iterable[Workload]) -> None:
    """Refuse workloads that cannot fit in memory, if the runner can tell. Collective."""
    if check := getattr(runner, "check_fit", None):
        check(max((workload.particles for workload in workloads), default=0))


def open_runner(
    fields: Sequence[str] = (),
    *,
    step_size: float | None = None,
    array: str | None = None,
    kernel: str = "cpu",
    comm: Intracomm | None = None,
    command: str | None = None,
    ranks: int | None = None,
    time: int | None = None,
    axes: str | None = None,
    origin: Sequence[float] | None = None,
    spacing: Sequence[float] | None = None,
) -> Runner:
    """Return a runner for our engine on `comm`, or for `command` on `ranks` ranks. Collective.

    Args:
        fields: Files or built-in fields. Default: all that are built in.
        step_size: Default: half a cell at each field's top speed.
        array: With `time`, `axes`, `origin` and `spacing`, as for `load_field`; for files only.
        command: A template for the user's own program, to time in place of our engine.
    """
    given = {"time": time, "axes": axes, "origin": origin, "spacing": spacing}
    layout = {name: value for name, value in given.items() if value is not None}
    if command is None:
        from insitu_tune.training.timing.engine_runner import EngineRunner

        return EngineRunner(fields, step_size, array, kernel, comm, layout)
    if ours := [*["kernel"] * (kernel != "cpu"), *["array"] * (array is not None), *layout]:
        raise InputError(f"--{ours[0]} is for our engine; a command chooses its own")
    from insitu_tune.training.timing.command_runner import CommandRunner

    return CommandRunner(command, fields, step_size, ranks)
