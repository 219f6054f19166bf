"""The commands that time workloads: `sweep` and `validate`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.core.errors import InputError, ProgramError
from insitu_tune.core.notices import note
from insitu_tune.reports.result_tables import validation_summary, validation_tables
from insitu_tune.training.evaluation.validation import Validation
from insitu_tune.training.timing import open_replays, open_runner, real_ranks, refuse_for_replays
from insitu_tune.training.timing.budgeted_runner import CUT_OFF
from insitu_tune.training.timing.plan import MAX_WORK
from insitu_tune.training.timing.runner import Runner
from insitu_tune.training.timing.sweep import Sweep


def _runner_flags(
    *,
    field: Annotated[
        list[str] | None, typer.Option(help="Files or built-in fields. Default: all built in.")
    ] = None,
    array: options.Array = None,
    time: options.TimeIndex = None,
    solution: options.Solution = None,
    axes: options.Axes = None,
    origin: options.OriginFlag = None,
    spacing: options.Spacing = None,
    step_size: Annotated[
        float | None, typer.Option(help="Default: half a cell at the field's top speed.")
    ] = None,
    kernel: options.KernelFlag = "cpu",
    threads: Annotated[int, count_option("For the cpu kernel, on each rank.", 1)] = 1,
    command: Annotated[
        str | None,
        typer.Option(
            metavar="TEMPLATE",
            help="Time your own program, as in 'srun -n {ranks} ./app {field} {seeding} "
            "{particles} {steps} {batch_size} {delay_send}'. "
            "It may print seconds=1.5, its own time.",
        ),
    ] = None,
) -> None:
    """The flags that say what is timed, and where."""


_with_runner_flags = options.with_flags(*options.flags_of(_runner_flags))


def _open_runner(field: list[str] | None, **flags: Any) -> tuple[Runner, bool]:
    """Start the ranks. Return the runner, and whether this is the process that prints."""
    comm = job.join_or_stay_alone(flags["ranks"], flags["command"])
    return open_runner(field or (), comm=comm, **_parsed(flags)), comm is None or comm.rank == 0


def _open_replays(
    field: list[str] | None, kernel: str, threads: int, command: str | None, **flags: Any
) -> list[Runner]:
    refuse_for_replays(kernel, threads, command)
    job.stay_alone("--simulate runs on one process; leave out the launcher, or use --shard")
    return open_replays(field or (), **_parsed(flags))


def _parsed(flags: dict[str, Any]) -> dict[str, Any]:
    return flags | {n: options.parse_numbers(flags[n], f"--{n}") for n in ("origin", "spacing")}


def _raise_failures(failures: Sequence[str]) -> None:
    """End with status 1 if the user's program failed in any run."""
    if failures:
        raise ProgramError(f"{len(failures)} run(s) failed; the first: {failures[0]}")


@_with_runner_flags
def sweep(
    out: Annotated[Path, typer.Option(help="The corpus to write, or to go on with.")],
    budget: options.Budget = None,
    particles: Annotated[list[int] | None, count_option("Default: 100 to 1e6.", 1)] = None,
    steps: Annotated[list[int] | None, count_option("Default: 10 to 10000.", 1)] = None,
    seeding: options.Seedings = None,
    trials: Annotated[int, count_option("Settings to try on each workload.")] = 24,
    launch_trials: Annotated[
        int | None, count_option("Trials with a launch size. Default: half of --trials.")
    ] = None,
    balance_trials: Annotated[
        int | None, count_option("Trials with balance. Default: half of --launch-trials.")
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
    ranks: Annotated[
        list[int] | None, count_option("Start this many MPI ranks. With --simulate, repeatable.", 1)
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Replay the runs on one process, and say so.")
    ] = False,
    costs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="For --simulate: from calibrate, or gpu. Default: cpu."),
    ] = None,
    **flags: Any,
) -> None:
    """Time workloads with the default and other settings, into a corpus."""
    runner: Runner | list[Runner]
    if simulate:
        runner, prints = _open_replays(ranks=ranks or (), costs=costs, **flags), True
    else:
        runner, prints = _open_runner(ranks=real_ranks(ranks, costs), **flags)
    planned = Sweep(
        out,
        runner=runner,
        particles=particles or (),
        steps=steps or (),
        seedings=seeding or (),
        max_work=max_work,
        trials=trials,
        launch_trials=launch_trials,
        balance_trials=balance_trials,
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
    _raise_failures(state.failures)


_Counts = Annotated[list[int] | None, count_option("Default: scaled to the ranks.", 1)]


@_with_runner_flags
def validate(
    model: Annotated[list[str], typer.Option(help="Exported models or tables, or default.")],
    out: Annotated[Path, typer.Option(help="The folder to write, or to go on with.")],
    corpus: Annotated[
        list[Path] | None, typer.Option(help="What the models were trained on.")
    ] = None,
    budget: options.Budget = None,
    particles: _Counts = None,
    steps: _Counts = None,
    seeding: options.Seedings = None,
    paper_sizes: Annotated[
        bool, typer.Option("--paper-sizes", help="1e3 to 1e8 particles, 1e2 to 1e4 steps.")
    ] = False,
    repeats: Annotated[int, count_option("How often to time each choice.", 1)] = 7,
    grid: Annotated[bool, typer.Option(help="Search a grid for the attainable speedup.")] = True,
    cut_off: options.CutOff = CUT_OFF,
    ranks: options.Ranks = None,
    **flags: Any,
) -> None:
    """Run workloads with the default and with each oracle's choice, and say whether it pays."""
    runner, prints = _open_runner(ranks=ranks, **flags)
    planned = Validation(
        runner,
        out,
        model,
        corpora=corpus or (),
        particles=particles or (),
        steps=steps or (),
        seedings=seeding or (),
        paper_sizes=paper_sizes,
        repeats=repeats,
        grid=grid,
        cut_off=cut_off,
    )
    with progress("workloads", planned.progress.planned, shown=prints) as show:
        result = planned.run(budget or math.inf, show)
    state = planned.progress
    if prints:
        print(validation_summary(result), *validation_tables(result), sep="\n\n")
        for sentence in result["notes"]:
            note(sentence)
        if state.done < state.planned:
            note(f"{state.planned - state.done} workloads are left; run the same command to go on")
    _raise_failures(state.failures)
