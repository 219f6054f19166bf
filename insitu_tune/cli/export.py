"""`insitu-tune export`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.core.notices import note
from insitu_tune.training.models.catalogue import describe_names
from insitu_tune.training.models.export import MODEL_NAMES, export_models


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
        print(
            f"{written.path}: {written.samples} samples, mean error on them "
            f"{written.card.scores['training_mae']:.3f}; onnxruntime agrees within "
            f"{written.difference:.1e}"
        )
