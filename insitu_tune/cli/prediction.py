"""`insitu-tune calibrate` and `insitu-tune predict`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import progress
from insitu_tune.cli.options import count_option
from insitu_tune.core.notices import note
from insitu_tune.core.workload import Workload
from insitu_tune.reports.prediction import costs_table, prediction_table


def calibrate(
    out: Annotated[Path, typer.Option(help="The costs file to write, as in costs.json.")],
    kernel: options.KernelFlag = "cpu",
    ranks: Annotated[int | None, count_option("Start this many MPI ranks. Default: 2.", 1)] = None,
    threads: Annotated[int, count_option("For the cpu kernel, on each rank.", 1)] = 1,
) -> None:
    """Measure what a step, a launch, a message and a copy cost here, for predict."""
    comm = job.join(ranks, default=2)
    from insitu_tune import prediction
    from insitu_tune.prediction.calibration_runs import ROUNDS

    with progress("rounds of timing", ROUNDS, shown=comm.rank == 0) as show:
        costs = prediction.calibrate(out, kernel=kernel, threads=threads, comm=comm, on_round=show)
    if comm.rank == 0:
        print(f"{out}: {costs_table(costs)}")


@options.with_flags(*options.SETTING_FLAGS)
def predict(
    field: options.FieldArgument,
    *,
    particles: Annotated[int, count_option("The job's total, as in 1e8.", 1)],
    steps: Annotated[int, count_option("The most steps a particle takes.", 1)],
    step_size: Annotated[float, typer.Option(help="The time a step; negative runs backward.")],
    ranks: Annotated[
        list[int], count_option("The rank counts to predict for. None is started.", 1)
    ],
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    costs: Annotated[
        str, typer.Option(metavar="FILE", help="From calibrate; or a shipped set, cpu or gpu.")
    ] = "cpu",
    as_json: options.JsonFlag = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in this .png file.")] = None,
    array: options.Array = None,
    time: options.TimeIndex = None,
    axes: options.Axes = None,
    origin: options.OriginFlag = None,
    spacing: options.Spacing = None,
    period: options.Period = None,
    blocks: options.Blocks = None,
    spare_memory: options.SpareMemory = None,
    **settings: Any,
) -> None:
    """Simulate a workload's time and waiting at each rank count, on one process.

    It finds the best settings, unless you give any.
    """
    job.stay_alone("predict runs on one process, so start it without a launcher")
    from insitu_tune import prediction

    machine, counts, done = prediction.load_costs(costs), set(ranks), []
    flags = {"origin": origin, "spacing": spacing, "period": period, "blocks": blocks}
    with progress("rank counts", len(counts), shown=len(counts) > 1) as show:

        def count_done(one: object) -> None:
            done.append(one)
            show(len(done))

        predictions = prediction.predict(
            field,
            particles=particles,
            steps=steps,
            step_size=step_size,
            ranks=ranks,
            seeding=seeding,
            costs=machine,
            spare_memory=spare_memory,
            plot=plot,
            on_prediction=count_done,
            array=array,
            time=time,
            axes=axes,
            **options.parse_field_and_settings(flags | settings),
        )
    if as_json:
        print(json.dumps([each.to_json() for each in predictions], indent=2))
    else:
        print(prediction_table(field, Workload(particles, steps, seeding), machine, predictions))
    for caveat in dict.fromkeys(caveat for each in predictions for caveat in each.caveats):
        note(caveat)
