"""Time workloads on our engine or on the user's program, and write the runs to a corpus."""

from collections.abc import Sequence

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
) -> Runner:
    """Return a runner for our engine on `comm`, or for `command` on `ranks` ranks. Collective.

    Args:
        fields: Files or built-in fields. Default: all that are built in.
        step_size: Default: half a cell at each field's top speed.
        array: With `time`, `axes`, `origin` and `spacing`, as for `load_field`; for files only.
        command: A template for the user's own program, to time in place of our engine.
        threads: For the cpu kernel, on each rank. The default is one, unlike that of `advect`.
    """
    given = {"array": array, "time": time, "axes": axes, "origin": origin, "spacing": spacing}
    file_options = {name: value for name, value in given.items() if value is not None}
    if command is None:
        from insitu_tune.training.timing.engine_runner import EngineRunner  # it needs numba

        return EngineRunner(fields, step_size, file_options, kernel, comm, threads)
    if ours := ["kernel"] * (kernel != "cpu") + ["threads"] * (threads != 1) + list(file_options):
        raise InputError(f"--{ours[0]} is for our engine; a command chooses its own")
    return CommandRunner(command, fields, step_size, ranks)
