"""The commands that make, ask and report on models. None of them starts ranks."""

import json
from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.errors import InputError
from insitu_tune.core.features import checked_device
from insitu_tune.core.notices import note
from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.reports.result_tables import assessment_table
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import LastCycle, Oracle
from insitu_tune.training.evaluation.assessment import FOLDS, TARGETS, Assessment
from insitu_tune.training.models.catalogue import describe_names
from insitu_tune.training.models.export import MODEL_NAMES, export_models
from insitu_tune.training.models.table_export import TableExport


def assess(
    corpus: options.Corpora,
    out: Annotated[Path | None, typer.Option(help="A folder to save the result in.")] = None,
    as_json: options.JsonFlag = False,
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


def export(
    corpus: options.Corpora,
    out: Annotated[Path, typer.Option(help="The folder for NAME.onnx.")],
    model: Annotated[
        list[str] | None,
        typer.Option(help=f"{describe_names()}. Repeatable. Default: {' and '.join(MODEL_NAMES)}."),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Train models on a corpus, and write them as ONNX files."""
    for written in export_models(corpus, out, model or MODEL_NAMES, seed=seed, note=note):
        simulated = written.card.simulated
        replayed = f" ({simulated.samples} simulated)" if simulated else ""
        print(
            f"{written.path}: {written.samples} samples{replayed}, mean error on them "
            f"{written.card.scores['training_mae']:.3f}; onnxruntime agrees within "
            f"{written.difference:.1e}"
        )


def suggest(
    particles: Annotated[int, options.count_option("The job's total of particles.")],
    steps: Annotated[int, options.count_option("The most steps a particle takes.")],
    model: Annotated[str, typer.Option(help="An exported model or a table.")] = "default",
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    flow_field: Annotated[str | None, typer.Option(help="For models that need it.")] = None,
    oracle: Annotated[
        str, typer.Option(help="I, or II to reject a batch size not under --steps.")
    ] = "II",
    as_json: options.JsonFlag = False,
    ranks: Annotated[
        int | None,
        options.count_option("The job's ranks. Default: as in the model's real runs.", 1),
    ] = None,
    launch_size: Annotated[
        bool, typer.Option("--launch-size", help="Choose a launch size too, if the model can.")
    ] = False,
    balance: Annotated[
        bool, typer.Option("--balance", help="Choose balance too, if the model can.")
    ] = False,
    kernel: Annotated[
        str | None, typer.Option(help="cpu or cuda, if the model knows both. Default: cpu.")
    ] = None,
    imbalance: Annotated[
        float | None, typer.Option(help="The fullest rank's seeds over the mean, if known.")
    ] = None,
    idle_share: Annotated[
        float | None,
        typer.Option(help="The ranks' mean waiting with the default settings, 0 to 1, if known."),
    ] = None,
) -> None:
    """Print the settings that a model would choose for a workload."""
    workload = Workload(particles, steps, seeding, flow_field, imbalance=imbalance)
    if idle_share is not None and not 0 <= idle_share <= 1:
        raise InputError(f"--idle-share must be from 0 to 1, not {idle_share}")
    if kernel:
        checked_device(kernel)
    last = None if idle_share is None else LastCycle(Settings(), idle_share)
    asked = {"launch_size": launch_size, "balance": balance}
    knobs = Knobs({name: "auto" for name, s in SETTINGS.items() if s.in_paper or asked.get(name)})
    chooser = Oracle(load_model(model), oracle, knobs, ranks=ranks, kernel=kernel)
    settings, reason, speedup, caveat = chooser.decide(workload, last)
    simulated = speedup is not None and chooser.rests_on_simulation(workload, last)
    label = ", from simulated runs" * simulated
    if caveat and (chooser.ranks_caveat or chooser.merits_warning(workload)):
        note(f"warning: {caveat}")
    if as_json:
        answer = {"predicted_speedup": speedup, "reason": reason, "simulated": simulated}
        print(json.dumps(settings.by_name() | answer))
    elif reason == "model":
        print(f"{settings}: predicted speedup {speedup:.2f}{label}")
    else:
        print(f"{settings}: the default ({reason.replace('_', ' ')}){label}")


_TableCounts = Annotated[
    list[int] | None, count_option("Default: 1, 2, 5, ... in the model's range.", 1)
]


def table(
    model: Annotated[str, typer.Argument(help="An exported model, a JSON table, or default.")],
    out: Annotated[Path, typer.Option(help="The table: .json for the tuner, or .h for C.")],
    particles: _TableCounts = None,
    steps: _TableCounts = None,
    ranks: Annotated[
        list[int] | None, count_option("Repeatable. Default: as in the model's real runs.", 1)
    ] = None,
    kernel: Annotated[
        list[str] | None, typer.Option(help="cpu or cuda; repeatable. Default: cpu.")
    ] = None,
) -> None:
    """Write a lookup table of a model's best settings. Using it needs no onnxruntime."""
    export = TableExport(
        model, out, particles or (), steps or (), ranks=ranks or (), kernels=kernel or ()
    )
    with progress("workloads", len(export.keys), shown=bool(export.keys)) as show:
        made = export.run(show)
    entries, label = made.entries, "; the model saw simulated runs" * bool(made.card.simulated)
    gains = sum(max(each.speedup, each.balance_speedup or 1) > 1 for each in entries.values())
    print(f"{out}: {len(entries)} workloads, {gains} of them predicted to beat the default{label}")


def report(
    source: Annotated[
        list[Path],
        typer.Argument(help="Cycle logs, corpora, or the folder of `assess` or `validate`."),
    ],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one self-contained HTML report."""
    from insitu_tune.reports.report import write_report

    write_report(source, out)
    print(out)
