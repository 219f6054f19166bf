"""`insitu-tune sweep`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.core.errors import InputError, ProgramError
from insitu_tune.training.bench import CUT_OFF
from insitu_tune.training.plan import MAX_WORK
from insitu_tune.training.sweep import Sweep


def sweep(
    out: Annotated[Path, typer.Option(help="The corpus to write, or to go on with.")],
    budget: options.Budget = None,
    field: options.Fields = None,
    particles: Annotated[list[int] | None, count_option("Default: 100 to 1e6.", 1)] = None,
    steps: Annotated[list[int] | None, count_option("Default: 10 to 10000.", 1)] = None,
    seeding: options.Seedings = None,
    trials: Annotated[int, count_option("Settings to try on each workload.", 1)] = 24,
    step_size: options.StepSize = None,
    array: options.Array = None,
    kernel: options.Kernel = "cpu",
    ranks: options.Ranks = None,
    command: options.Command = None,
    launch_trials: Annotated[
        int | None, count_option("More, with a launch size. Default: half as many.")
    ] = None,
    gaps: Annotated[
        int | None, count_option("Gaps in the grid to fill. Default: one for 8 trials.")
    ] = None,
    max_work: Annotated[
        int, count_option("The default grid stops at this many particle steps.", 1)
    ] = MAX_WORK,
    cut_off: options.CutOff = CUT_OFF,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="One part of N, counted from 1 or from 0.")
    ] = "1/1",
) -> None:
    """Time workloads with the default and other settings, into a corpus."""
    part = options.parse_shard(shard)
    comm = job.join_or_stay_alone(ranks, command)
    leads = comm is None or comm.rank == 0
    planned = Sweep(
        out,
        fields=field or (),
        particles=particles or (),
        steps=steps or (),
        seedings=seeding or (),
        max_work=max_work,
        trials=trials,
        launch_trials=launch_trials,
        gaps=gaps,
        cut_off=cut_off,
        shard=part,
        step_size=step_size,
        array=array,
        kernel=kernel,
        comm=comm,
        command=command,
        ranks=ranks,
    )
    done_before = planned.progress.done
    with progress("trials", planned.progress.planned, shown=leads) as show:
        state = planned.run(budget or math.inf, lambda now: show(now.done))
    if done_before == state.done < state.planned and not state.failures:
        raise InputError(
            f"no trial fitted in the budget ({state.done} of {state.planned} trials are done); "
            "raise --budget, or sweep smaller workloads"
        )
    if leads:
        added = f"{state.rows_written} runs added"
        if state.cut_off:
            added += f", {state.cut_off} of them cut off"
        ending = "" if state.done == state.planned else "; run the same command to go on"
        if state.passed_over:
            ending += f" ({state.passed_over} workloads did not fit in the time left)"
        print(f"{out}: {added}; {state.done} of {state.planned} trials done{ending}")
    if state.failures:
        raise ProgramError(f"{len(state.failures)} run(s) failed; the first: {state.failures[0]}")
