"""Time workloads on our engine, the user's program or a replay, and write the runs to a corpus."""

import os
from collections.abc import Sequence
from typing import Any

from insitu_tune.core.collective import Intracomm
from insitu_tune.core.errors import InputError
from insitu_tune.training.timing.command_runner import CommandRunner
from insitu_tune.training.timing.runner import Runner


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
    threads: int = 1,
    solution: str | None = None,
) -> Runner:
    """Return a runner for our engine on `comm`, or for `command` on `ranks` ranks. Collective.

    Args:
        fields: Files or built-in fields. Default: all that are built in.
        step_size: Default: half a cell at each field's top speed.
        array: With `time`, `axes`, `origin`, `spacing` and `solution`, as for `load_field`; for
            files only.
        command: A template for the user's own program, to time in place of our engine.
        threads: For the cpu kernel, on each rank. The default is one, unlike that of `advect`.
    """
    file_options = _given(array=array, time=time, axes=axes, origin=origin, spacing=spacing)
    file_options |= _given(solution=solution)
    if command is None:
        from insitu_tune.training.timing.engine_runner import EngineRunner  # it needs numba

        return EngineRunner(fields, step_size, file_options, kernel, comm, threads)
    if ours := ["kernel"] * (kernel != "cpu") + ["threads"] * (threads != 1) + list(file_options):
        raise InputError(f"--{ours[0]} is for our engine; a command chooses its own")
    return CommandRunner(command, fields, step_size, ranks)


def open_replays(
    fields: Sequence[str] = (),
    *,
    ranks: int | Sequence[int],
    costs: str | os.PathLike[str] | None = None,
    step_size: float | None = None,
    array: str | None = None,
    time: int | None = None,
    axes: str | None = None,
    origin: Sequence[float] | None = None,
    spacing: Sequence[float] | None = None,
    solution: str | None = None,
) -> list[Runner]:
    """Return a runner for each count of `ranks`, which simulates them on this process alone.

    `costs` is "cpu" (the default), "gpu", or a file from `calibrate`. The other arguments are
    those of `open_runner`.
    """
    counts = list(ranks) if isinstance(ranks, Sequence) else [ranks]
    if not counts or None in counts:
        raise InputError("--simulate needs --ranks: how many to simulate")
    from insitu_tune.prediction import load_costs  # these need numba
    from insitu_tune.training.timing.fields import load_alone
    from insitu_tune.training.timing.replay_runner import ReplayRunner

    machine = load_costs("cpu" if costs is None else costs)
    file_options = _given(array=array, time=time, axes=axes, origin=origin, spacing=spacing)
    file_options |= _given(solution=solution)
    loaded = load_alone(fields, step_size, file_options)
    return [ReplayRunner(loaded, count, machine) for count in dict.fromkeys(counts)]


def refuse_for_replays(kernel: str, threads: int, command: str | None) -> None:
    """Refuse the arguments of `open_runner` that a replay would ignore."""
    for name, given in ("kernel", kernel != "cpu"), ("threads", threads != 1), ("command", command):
        if given:
            raise InputError(f"--{name} is for real runs; with --simulate, --costs says what runs")


def real_ranks(ranks: int | Sequence[int] | None, costs: object) -> int | None:
    """Return the one rank count of a real sweep, and refuse what only a simulated one takes."""
    counts = list(dict.fromkeys(ranks)) if isinstance(ranks, Sequence) else [ranks]
    if costs is not None:
        raise InputError("--costs is for --simulate")
    if len(counts) > 1:
        raise InputError("a real sweep has one count of --ranks; several need --simulate")
    return counts[0] if counts else None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
