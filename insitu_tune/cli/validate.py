"""`insitu-tune validate`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.cli.timing import raise_failures, with_runner
from insitu_tune.core.notices import note
from insitu_tune.reports.tables import validation_summary, validation_tables
from insitu_tune.training.evaluation.validation import Validation
from insitu_tune.training.timing.budgeted_runner import CUT_OFF
from insitu_tune.training.timing.runner import Runner

_Counts = Annotated[list[int] | None, count_option("Default: scaled to the ranks.", 1)]


@with_runner
def validate(
    runner: Runner,
    prints: bool,
    model: Annotated[list[str], typer.Option(help="Exported models or tables, or default.")],
    out: Annotated[Path, typer.Option(help="The folder to write, or to go on with.")],
    corpus: Annotated[list[Path] | None, typer.Option(help="What they were trained on.")] = None,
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
) -> None:
    """Run workloads with the default and with each oracle's choice, and say whether it pays."""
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
    raise_failures(state.failures)
