"""`insitu-tune advect`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import advection_flags as flags
from insitu_tune.cli import job, options
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.workload import as_seeding
from insitu_tune.files import read_seeds


def advect(
    field: flags.Field,
    steps: flags.Steps = None,
    step_size: flags.StepSize = flags.REQUIRED,
    out: Annotated[
        Path | None, typer.Option(help="The end points or paths: .csv, .npz, .vtp, .pvtp or .pvd.")
    ] = None,
    particles: Annotated[int | None, options.count_option("Scatter this many seeds.")] = None,
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    seeds: Annotated[Path | None, typer.Option(help="A table of x, y, z.")] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            help="Which columns of --seeds are x, y and z: names (a,b,c) or positions from 1 "
            "(2,3,4), which include labels."
        ),
    ] = None,
    array: options.Array = None,
    blocks: flags.Blocks = None,
    kernel: options.Kernel = "cpu",
    cycles: flags.Cycles = 1,
    log: flags.Log = None,
    model: flags.Model = None,
    batch_size: flags.Size = None,
    delay_send: flags.DelaySend = None,
    launch_size: flags.Size = None,
    ranks: options.Ranks = None,
    learn: flags.Learn = True,
    record_every: Annotated[
        int | None, options.count_option("Write paths, with every N-th step.", 1)
    ] = None,
    direction: Annotated[
        str | None, typer.Option(help="forward, backward, or both (which writes paths).")
    ] = None,
    plot: flags.Plot = None,
    time: flags.Time = None,
    until: flags.Until = None,
    interval: flags.Interval = None,
    axes: options.Axes = None,
    origin: options.Origin = None,
    spacing: options.Spacing = None,
    period: flags.Period = None,
) -> None:
    """Advect particles, for end points, streamlines or pathlines.

    The tuner chooses the settings, unless you give any.
    """
    if (particles is None) == (seeds is None):
        raise InputError("give either --particles or --seeds")
    if columns is not None and seeds is None:
        raise InputError("--columns chooses among the columns of --seeds; give that too")
    seeding = as_seeding(seeding)
    field_flags = flags.field_arguments(time, array, axes, origin, spacing, period, blocks)
    knobs = flags.fixed_knobs(batch_size=batch_size, delay_send=delay_send, launch_size=launch_size)

    comm = job.join(ranks)
    from insitu_tune.workflows.advection_job import Carry, Tuning
    from insitu_tune.workflows.time_schedule import TimeSchedule

    with together(comm):
        given = read_seeds(seeds, columns=columns) if seeds and comm.rank == 0 else None
    route = TimeSchedule(
        [field, *(until or ())], steps, step_size, direction, interval, **field_flags
    )
    tuning = Tuning(kernel, cycles, log, model, knobs, learn)
    carry = Carry(
        comm, route, tuning, out, plot, record_every or (1 if direction == "both" else None), seeds
    )
    loaded = carry.load()
    carry.run(loaded, given if particles is None else loaded.seeds(particles, seeding), seeding)
