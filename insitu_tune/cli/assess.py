"""`insitu-tune assess`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.cli.console import progress
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.notices import note
from insitu_tune.reports.tables import assessment_table
from insitu_tune.training.evaluation.assessment import FOLDS, TARGETS, Assessment


def assess(
    corpus: options.Corpora,
    out: Annotated[Path | None, typer.Option(help="A folder to save the result in.")] = None,
    as_json: options.Json = False,
    model: Annotated[
        list[str] | None, typer.Option(help="As for export; repeatable. Default: the paper's 14.")
    ] = None,
    folds: Annotated[
        str, typer.Option(help="; ".join(f"{name}: {text}" for name, text in FOLDS.items()) + ".")
    ] = "random",
    target: Annotated[str, typer.Option(help=f"One of {', '.join(TARGETS)}.")] = "speedup",
    seed: options.Seed = 0,
) -> None:
    """Cross-validate the models on a corpus, and name the best of each kind."""
    assessment = Assessment(corpus, model or ["all"], folds=folds, target=target, seed=seed)
    if out:
        check_writable(assessment.path(out))
    for sentence in assessment.notes:
        note(sentence)
    with progress("models trained", assessment.fits, shown=True) as show:
        scores = assessment.run(show)
    described = assessment.describe(scores)
    try:
        if out:  # first, since a closed pipe ends the command
            assessment.write(scores, out)
    finally:
        print(json.dumps(described["scores"], indent=1) if as_json else assessment_table(described))
