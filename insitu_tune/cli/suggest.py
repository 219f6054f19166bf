"""`insitu-tune suggest`"""

import json
from typing import Annotated

import typer

from insitu_tune.cli import options
from insitu_tune.core.notices import note
from insitu_tune.core.settings import ENGINE_KNOBS
from insitu_tune.core.workload import Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle


def suggest(
    particles: Annotated[int, options.count_option("The job's total.")],
    steps: Annotated[int, options.count_option("The most steps a particle takes.")],
    model: Annotated[str, typer.Option(help="An exported model or a table.")] = "default",
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    flow_field: Annotated[str | None, typer.Option(help="For models that need it.")] = None,
    oracle: options.Oracle = "II",
    as_json: options.Json = False,
    ranks: Annotated[
        int | None, options.count_option("The job's. Default: as in training.", 1)
    ] = None,
    launch_size: Annotated[
        bool, typer.Option("--launch-size", help="Choose that too, if the model knows it.")
    ] = False,
) -> None:
    """Print the settings that a model would choose for a workload."""
    workload = Workload(particles, steps, seeding, flow_field)
    knobs = Knobs(ENGINE_KNOBS if launch_size else None)
    chooser = Oracle(load_model(model), oracle, knobs, ranks=ranks)
    settings, reason, speedup, caveat = chooser.decide(workload)
    if caveat and (chooser.ranks_caveat or chooser.merits_warning(workload)):
        note(f"warning: {caveat}")
    if as_json:
        print(json.dumps({**settings.by_name(), "predicted_speedup": speedup, "reason": reason}))
    elif reason == "model":
        print(f"{settings}: predicted speedup {speedup:.2f}")
    else:
        print(f"{settings}: the default ({reason.replace('_', ' ')})")
