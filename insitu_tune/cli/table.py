"""`insitu-tune table`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.training.models.table_export import TableExport

_Counts = Annotated[
    list[int] | None, count_option("Default: 1, 2, 5, ... in the model's range.", 1)
]


def table(
    model: Annotated[str, typer.Argument(help="An exported model, a JSON table, or default.")],
    out: Annotated[Path, typer.Option(help="The table: .json for the tuner, or .h for C.")],
    particles: _Counts = None,
    steps: _Counts = None,
) -> None:
    """Write a lookup table of a model's best settings. Using it needs no onnxruntime."""
    export = TableExport(model, out, particles or (), steps or ())
    with progress("workloads", len(export.keys), shown=bool(export.keys)) as show:
        entries = export.run(show).entries
    gains = sum(entry.speedup > 1 for entry in entries.values())
    print(f"{out}: {len(entries)} workloads, {gains} of them predicted to beat the default")
