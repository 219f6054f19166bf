"""What `sweep` and `validate` share: the flags that say what is timed, and where."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from insitu_tune.cli import job, options
from insitu_tune.core.errors import ProgramError
from insitu_tune.training.timing import open_runner
from insitu_tune.training.timing.runner import Runner


def _open(
    field: options.Fields = None,
    array: options.Array = None,
    time: Annotated[
        int | None, typer.Option(metavar="INDEX", help="A file's time step; -1 is the last.")
    ] = None,
    axes: options.Axes = None,
    origin: options.Origin = None,
    spacing: options.Spacing = None,
    step_size: options.StepSize = None,
    kernel: options.Kernel = "cpu",
    ranks: options.Ranks = None,
    command: options.Command = None,
) -> tuple[Runner, bool]:
    comm = job.join_or_stay_alone(ranks, command)
    runner = open_runner(
        field or (),
        array=array,
        time=time,
        axes=axes,
        origin=options.parse_numbers(origin, "--origin"),
        spacing=options.parse_numbers(spacing, "--spacing"),
        step_size=step_size,
        kernel=kernel,
        comm=comm,
        command=command,
        ranks=ranks,
    )
    return runner, comm is None or comm.rank == 0


def with_runner(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags above in place of a command's first two parameters, `runner` and `prints`.

    typer has no groups of options; it reads a function's signature and annotations.
    """
    shared = inspect.signature(_open).parameters
    _, _, *own = inspect.signature(command).parameters.values()
    flags = [*own, *shared.values()]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        opened = _open(**{name: values.pop(name) for name in shared if name in values})
        command(*opened, **values)

    wrapper.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return wrapper


def raise_failures(failures: Sequence[str]) -> None:
    """End with status 1 if the user's program failed in any run."""
    if failures:
        raise ProgramError(f"{len(failures)} run(s) failed; the first: {failures[0]}")
