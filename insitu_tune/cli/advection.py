"""The commands `advect`, `ftle` and `poincare`. Their flags are the keywords of `workflows`."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.options import SETTING_FLAGS, count_option, flags_of, parse_numbers, with_flags
from insitu_tune.core.collective import total
from insitu_tune.core.errors import InputError

if TYPE_CHECKING:
    from insitu_tune.advection import Result
    from insitu_tune.workflows import TunedCycle

_in_time, _in_tuning = (
    partial(typer.Option, rich_help_panel=panel) for panel in ("Time", "Tuning")
)
_Corner = Annotated[
    str | None, typer.Option(metavar="X,Y,Z", help="A corner of the lattice. Default: the field's.")
]


def _shared(
    field: options.FieldArgument,
    *,
    step_size: Annotated[
        float | None,
        typer.Option(
            help="The time a step; negative runs backward. "
            "Default: that in which the flow crosses half a cell."
        ),
    ] = None,
    courant: Annotated[
        float | None, typer.Option(help="Split steps so that no part moves more cells than this.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the result in this .png file.")] = None,
    colour_by: Annotated[
        str | None,
        typer.Option(
            "--colour-by", "--color-by", help="What --plot shows. Default: any first sample."
        ),
    ] = None,
    wrap: Annotated[
        bool, typer.Option("--wrap", help="Wrap the output into a periodic box.")
    ] = False,
    stop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Stop particles at 'T>400', 'speed<0.01', 'z=0.5' or a plane 'X,Y,Z:NX,NY,NZ'. "
            "It may be repeated.",
        ),
    ] = None,
    kernel: options.KernelFlag = "cpu",
    ranks: options.Ranks = None,
    threads: Annotated[
        int | None, count_option("For the cpu kernel. Default: a rank's share of the cores.", 1)
    ] = None,
    array: options.Array = None,
    solution: options.Solution = None,
    axes: options.Axes = None,
    origin: options.OriginFlag = None,
    spacing: options.Spacing = None,
    coordinates: Annotated[
        str | None,
        typer.Option(
            help="cartesian, cylindrical (R, phi, Z) or geographic. Default: as the file states.",
            rich_help_panel="Field",
        ),
    ] = None,
    period: options.Period = None,
    blocks: options.Blocks = None,
    cycles: Annotated[int, count_option("Repeat the advection this often.", 1, panel="Tuning")] = 1,
    spare_memory: options.SpareMemory = None,
    log: Annotated[Path | None, _in_tuning(help="Append a JSON line each cycle.")] = None,
    model: Annotated[str | None, _in_tuning(help="Default: the shipped model.")] = None,
    learn: Annotated[bool, _in_tuning(help="Correct the model with measured cycles.")] = True,
) -> None:
    """The flags of all three commands, apart from those of the settings."""


def _through_time(
    *,
    steps: Annotated[
        int | None,
        count_option(
            "The most steps a particle takes. Through time levels, "
            "it travels for their time, or by default to the last level."
        ),
    ] = None,
    time: Annotated[
        str | None,
        _in_time(
            help="A file's time step, from 0. With 2:6 (both included) or all, particles travel "
            "through those time levels."
        ),
    ] = None,
    until: Annotated[
        list[str] | None,
        _in_time(
            metavar="FIELD...",
            help="Later files, as time levels. Going backward, the last is first.",
        ),
    ] = None,
    interval: Annotated[
        float | None,
        _in_time(help="The time between levels. Default: the file's, or else the steps span them."),
    ] = None,
) -> None:
    """The flags of the commands that can travel through time levels."""


def _of_particles(
    *,
    particles: Annotated[int | None, count_option("Scatter this many seeds.")] = None,
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    seeds: Annotated[Path | None, typer.Option(help="A table of x, y, z.")] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            help="Which columns of --seeds are x, y and z: names (a,b,c) or positions from 1 "
            "(2,3,4), which include labels."
        ),
    ] = None,
    sample: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write this scalar, or speed, too. It may be repeated."),
    ] = None,
) -> None:
    """The flags of the commands that take seeds."""


@with_flags(*flags_of(_of_particles, _through_time, _shared), *SETTING_FLAGS)
def advect(
    *,
    out: Annotated[
        Path | None, typer.Option(help="The end points or paths: .csv, .npz, .vtp, .pvtp or .pvd.")
    ] = None,
    record_every: Annotated[
        int | None, count_option("Write paths, with every N-th step.", 1)
    ] = None,
    direction: Annotated[
        str | None, typer.Option(help="forward, backward, or both (which writes paths).")
    ] = None,
    **shared: Any,
) -> None:
    """Advect particles, for end points, streamlines or pathlines.

    The tuner chooses the settings, unless you give any.
    """
    keywords = _start(out=out, direction=direction, record_every=record_every, **shared)
    from insitu_tune.workflows import run_advection

    _print_summary(keywords, run_advection(**keywords))


@with_flags(*flags_of(_through_time, _shared), *SETTING_FLAGS)
def ftle(
    *,
    out: Annotated[Path | None, typer.Option(help="The grid: .vti, .pvti, .pvd or .npz.")] = None,
    lattice: Annotated[
        str | None, typer.Option(help="Seeds along each axis, as in 200x100. Default: the grid's.")
    ] = None,
    low: _Corner = None,
    high: _Corner = None,
    direction: Annotated[str | None, typer.Option(help="forward or backward.")] = None,
    **shared: Any,
) -> None:
    """Compute the finite-time Lyapunov exponent, of one frozen field or through time levels."""
    shared |= {"low": parse_numbers(low, "--low"), "high": parse_numbers(high, "--high")}
    shared["lattice"] = options.parse_counts(lattice, "--lattice")
    keywords = _start(out=out, direction=direction, **shared)
    from insitu_tune.workflows import run_ftle

    exponent = run_ftle(**keywords)
    heading = f"{exponent.local.description}; " if exponent.local else ""
    _print_summary(keywords, exponent.advection, heading)


@with_flags(*flags_of(_of_particles, _shared), *SETTING_FLAGS)
def poincare(
    *,
    out: Annotated[
        Path | None, typer.Option(help="The crossings: .csv, .npz, .vtp or .pvtp.")
    ] = None,
    section: Annotated[
        str | None,
        typer.Option(
            metavar="PLANE",
            help="As in z=0, or X,Y,Z:NX,NY,NZ. Default, in cylindrical coordinates: phi=0.",
        ),
    ] = None,
    crossings: Annotated[int, count_option("The crossings to find on each line.", 1)] = 200,
    steps: Annotated[
        int, count_option("The most steps from one crossing to the next.", 1)
    ] = 100_000,
    time: options.TimeIndex = None,
    **shared: Any,
) -> None:
    """Find where field lines or streamlines cross a plane, and a tokamak's safety factor.

    A G-EQDSK file needs no seeds.
    """
    keywords = _start(out=out, time=None, **shared)
    keywords["time"] = time
    from insitu_tune.workflows import run_poincare

    found = run_poincare(section=section, crossings=crossings, steps=steps, **keywords)
    _print_summary(keywords, found.lines, f"{total(found.channel, len(found.local)):,} crossings; ")


def _start(ranks: int | None, **flags: Any) -> dict[str, Any]:
    """Parse the flags that are still text, start the ranks, and return the library's keywords."""
    if not (flags["out"] or flags["plot"]):
        raise InputError("give --out, or --plot, or both")
    flags = options.parse_field_and_settings(flags)
    flags |= {"model": flags["model"] or "default", "time": _parse_time(flags["time"])}
    comm = job.join(ranks)
    return flags | {"comm": comm, "on_cycle": None if comm.rank else _print_cycle}


def _parse_time(text: str | None) -> int | tuple[int, int] | None:
    """Return one index, or the first and the last of a range."""
    if text is None:
        return None
    index = r"\s*(-?\d{1,18})?\s*"
    if found := re.fullmatch(f"{index}:{index}", ":" if text.lower() == "all" else text):
        return int(found[1] or 0), int(found[2] or -1)
    if (found := re.fullmatch(index, text)) and found[1]:
        return int(found[1])
    raise InputError(f"--time must be an index, a range such as 2:6, or all, not {text!r}")


def _print_cycle(cycle: "TunedCycle") -> None:
    taken = f"{cycle.steps:,} steps in {cycle.seconds:.4f} s"
    print(f"cycle {cycle.number}: {taken} ({cycle.settings})", flush=True)


def _print_summary(keywords: dict[str, Any], result: "Result", heading: str = "") -> None:
    """Print the counts of particles by status, and of points. Collective."""
    comm = result.channel
    parts = [f"{total(comm, len(result.local)):,} particles", *_status_counts(result)]
    if result.backward is not None:
        parts.append(f"and backward {', '.join(_status_counts(result.backward))}")
    if result.paths is not None:
        parts.append(f"{total(comm, len(result.paths.positions)):,} points of paths")
    if comm.rank == 0:
        print(f"{keywords['out'] or keywords['plot']}: {heading}{', '.join(parts)}", flush=True)


def _status_counts(result: "Result") -> list[str]:
    from insitu_tune.advection.records import STATUS_NAMES

    own = np.bincount(result.local.status_codes, minlength=len(STATUS_NAMES))
    counts = zip(STATUS_NAMES, total(result.channel, own).tolist(), strict=True)
    return [f"{count:,} {name}" for name, count in sorted(counts) if count]
