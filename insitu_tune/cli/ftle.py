"""`insitu-tune ftle`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.cli import advection_flags as flags
from insitu_tune.cli import job, options
from insitu_tune.core.errors import InputError

_Corner = Annotated[
    str | None, typer.Option(metavar="X,Y,Z", help="A corner of the lattice. Default: the field's.")
]


def ftle(
    field: flags.Field,
    *,
    steps: flags.Steps = None,
    step_size: flags.StepSize,
    out: Annotated[Path | None, typer.Option(help="The grid: .vti, .pvti, .pvd or .npz.")] = None,
    plot: flags.Plot = None,
    lattice: Annotated[
        str | None, typer.Option(help="Seeds along each axis, as in 200x100. Default: the grid's.")
    ] = None,
    low: _Corner = None,
    high: _Corner = None,
    direction: Annotated[str | None, typer.Option(help="forward or backward.")] = None,
    kernel: options.Kernel = "cpu",
    ranks: options.Ranks = None,
    array: options.Array = None,
    axes: options.Axes = None,
    origin: options.Origin = None,
    spacing: options.Spacing = None,
    period: flags.Period = None,
    blocks: flags.Blocks = None,
    time: flags.Time = None,
    until: flags.Until = None,
    interval: flags.Interval = None,
    cycles: flags.Cycles = 1,
    log: flags.Log = None,
    model: flags.Model = None,
    batch_size: flags.Size = None,
    delay_send: flags.DelaySend = None,
    launch_size: flags.Size = None,
    learn: flags.Learn = True,
) -> None:
    """Compute the finite-time Lyapunov exponent, of one frozen field or through time levels."""
    if direction == "both" or steps == 0:
        raise InputError("FTLE needs one step or more, either forward or backward")
    shape = flags.parse_counts(lattice, "--lattice")
    corners = options.parse_numbers(low, "--low"), options.parse_numbers(high, "--high")
    field_flags = flags.field_arguments(time, array, axes, origin, spacing, period, blocks)
    knobs = flags.fixed_knobs(batch_size=batch_size, delay_send=delay_send, launch_size=launch_size)

    comm = job.join(ranks)
    from insitu_tune.advection import FtleLattice
    from insitu_tune.workflows.advection_job import Carry, Tuning
    from insitu_tune.workflows.time_schedule import TimeSchedule

    route = TimeSchedule(
        [field, *(until or ())], steps, step_size, direction, interval, **field_flags
    )
    tuning = Tuning(kernel, cycles, log, model, knobs, learn)
    carry = Carry(comm, route, tuning, out, plot, is_ftle=True)
    loaded = carry.load()
    seeded = FtleLattice(loaded.domain, shape, *corners)
    carry.run(loaded, seeded.seeds, "region" if any(corners) else "whole", seeded)
