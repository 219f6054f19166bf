"""`insitu-tune sweep`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.cli.timing import raise_failures, with_runner
from insitu_tune.core.errors import InputError
from insitu_tune.training.timing.budgeted_runner import CUT_OFF
from insitu_tune.training.timing.plan import MAX_WORK
from insitu_tune.training.timing.runner import Runner
from insitu_tune.training.timing.sweep import Sweep


@with_runner
def sweep(
    runner: Runner,
    prints: bool,
    out: Annotated[Path, typer.Option(help="The corpus to write, or to go on with.")],
    budget: options.Budget = None,
    particles: Annotated[list[int] | None, count_option("Default: 100 to 1e6.", 1)] = None,
    steps: Annotated[list[int] | None, count_option("Default: 10 to 10000.", 1)] = None,
    seeding: options.Seedings = None,
    trials: Annotated[int, count_option("Settings to try on each workload.", 1)] = 24,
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
    planned = Sweep(
        out,
        runner=runner,
        particles=particles or (),
        steps=steps or (),
        seedings=seeding or (),
        max_work=max_work,
        trials=trials,
        launch_trials=launch_trials,
        gaps=gaps,
        cut_off=cut_off,
        shard=options.parse_shard(shard),
    )
    done_before = planned.progress.done
    with progress("trials", planned.progress.planned, shown=prints) as show:
        state = planned.run(budget or math.inf, lambda now: show(now.done))
    if done_before == state.done < state.planned and not state.failures:
        raise InputError(
            f"no trial fitted in the budget ({state.done} of {state.planned} trials are done); "
            "raise --budget, or sweep smaller workloads"
        )
    if prints:
        print(f"{out}: {state.describe()}")
    raise_failures(state.failures)
