"""`insitu-tune sweep`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import progress
from insitu_tune.core.errors import InputError

LIST_OPTIONS = ("--field", "--particles", "--steps", "--seeding")


def sweep(
    out: Annotated[Path, typer.Option(help="The corpus to write, or to go on with.")],
    budget: Annotated[
        float | None,
        typer.Option(parser=options.parse_duration, metavar="TIME", help="As in 90s, 20m, 1h30m."),
    ] = None,
    field: Annotated[
        list[str] | None, typer.Option(help="Files or built-in fields. Default: all built in.")
    ] = None,
    particles: Annotated[list[int] | None, options.count_option("Default: 100 to 1e6.", 1)] = None,
    steps: Annotated[list[int] | None, options.count_option("Default: 10 to 10000.", 1)] = None,
    seeding: Annotated[list[str] | None, typer.Option(help="Default: whole and region.")] = None,
    trials: Annotated[int, options.count_option("Settings to try on each workload.", 1)] = 24,
    step_size: Annotated[
        float | None, typer.Option(help="Default: half a cell at the field's top speed.")
    ] = None,
    array: options.Array = None,
    kernel: options.Kernel = "cpu",
    ranks: options.Ranks = None,
) -> None:
    """Time workloads with the default and other settings, into a corpus."""
    comm = job.join(ranks)
    from insitu_tune.training.sweep import Sweep

    planned = Sweep(
        out,
        fields=field or (),
        particles=particles or (),
        steps=steps or (),
        seedings=seeding or (),
        trials=trials,
        step_size=step_size,
        array=array,
        kernel=kernel,
        comm=comm,
    )
    with progress("trials", planned.progress.planned, shown=comm.rank == 0) as show:
        state = planned.run(budget or math.inf, lambda now: show(now.done))
    if state.done < state.planned and not state.rows_written:
        raise InputError(
            f"no run fitted in the budget ({state.done} of {state.planned} trials are done); "
            "raise --budget, or sweep smaller workloads"
        )
    if comm.rank == 0:
        ending = "" if state.done == state.planned else "; run the same command to go on"
        if state.passed_over:
            ending += f" ({state.passed_over} workloads did not fit in the time left)"
        print(
            f"{out}: {state.rows_written} runs added; "
            f"{state.done} of {state.planned} trials done{ending}"
        )
