"""`insitu-tune table`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.core.errors import InputError
from insitu_tune.runtime.surrogate.model import Model, load_model
from insitu_tune.training.models.table_export import (
    check_table_path,
    make_table,
    plan_table,
    write_table,
)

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
    check_table_path(out)
    found = load_model(model)
    if isinstance(found, Model):
        keys = plan_table(found, particles or (), steps or ())
        with progress("workloads", len(keys), shown=True) as show:
            found = make_table(found, keys, show)
    elif particles or steps:
        raise InputError("a table's workloads are fixed; give the model that it came from")
    write_table(found, out)
    gains = sum(entry.speedup > 1 for entry in found.entries.values())
    print(f"{out}: {len(found.entries)} workloads, {gains} of them predicted to beat the default")
