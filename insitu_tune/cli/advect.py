"""`insitu-tune advect`"""

from __future__ import annotations

import re
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import note
from insitu_tune.core.collective import together
from insitu_tune.core.errors import InputError
from insitu_tune.core.values import ENGINE_KNOBS, Workload, as_seeding
from insitu_tune.files.particle_file import check_particle_path, write_particles
from insitu_tune.files.seed_file import read_seeds
from insitu_tune.runtime.model import load_model
from insitu_tune.runtime.tuner import Tuner

if TYPE_CHECKING:
    from insitu_tune.advection import Particles

_Size = Annotated[int | None, options.count_option("A number, or all.", 1, all_is_none=True)]


def advect(
    field: Annotated[
        str, typer.Argument(help="A VTK file, or tank, tokamak or turbulence, as in tank:128.")
    ],
    steps: Annotated[int, options.count_option("The most steps a particle takes.")],
    step_size: Annotated[float, typer.Option(help="The time a step; negative runs backward.")],
    out: Annotated[Path, typer.Option(help="The end points: .csv, .npz or .vtp.")],
    particles: Annotated[int | None, options.count_option("Scatter this many seeds.")] = None,
    seeding: Annotated[str, typer.Option(help="whole or region.")] = "whole",
    seeds: Annotated[Path | None, typer.Option(help="A table of x, y, z.")] = None,
    array: options.Array = None,
    blocks: Annotated[str | None, typer.Option(help="As in 2x2x2. Default: one a rank.")] = None,
    kernel: options.Kernel = "cpu",
    cycles: Annotated[int, options.count_option("Repeat the advection this often.", 1)] = 1,
    log: Annotated[Path | None, typer.Option(help="Append a JSON line each cycle.")] = None,
    model: Annotated[str | None, typer.Option(help="Default: the shipped model.")] = None,
    batch_size: _Size = None,
    delay_send: Annotated[bool | None, typer.Option(help="Default: on.")] = None,
    launch_size: _Size = None,
    ranks: options.Ranks = None,
    learn: Annotated[bool, typer.Option(help="Correct the model with measured cycles.")] = True,
) -> None:
    """Advect particles through a field. The tuner chooses the settings, unless you give any."""
    if (particles is None) == (seeds is None):
        raise InputError("give either --particles or --seeds")
    knobs = _fixed_knobs(batch_size=batch_size, delay_send=delay_send, launch_size=launch_size)
    if knobs and model:
        raise InputError("give either --model or fixed settings, not both")
    if log and log.resolve() == out.resolve():
        raise InputError("--log and --out must be different files")
    cut, seeding = _parse_cut(blocks), as_seeding(seeding)

    comm = job.join(ranks)
    from insitu_tune import advection
    from insitu_tune.files.loading import load_field

    given = None
    with together(comm):
        advection.engine.checked_step_size(step_size)
        advection.kernels.find_kernel(kernel)
        if comm.rank == 0:
            check_particle_path(out)
            given = read_seeds(seeds) if seeds else None
            if model:
                load_model(model)  # the tuner would only warn, and carry on without it
    loaded = load_field(field, array=array, blocks=cut, comm=comm)
    # A first step finds out whether the kernel can run, and keeps compiling out of the times.
    advection.advect(loaded.domain, loaded.seeds(64 * comm.size), 1, step_size, kernel=kernel)
    start = given if particles is None else loaded.seeds(particles, seeding)
    count = comm.bcast(particles if given is None else len(given))
    imbalance = start.imbalance(loaded.domain) if isinstance(start, advection.Seeds) else None
    workload = Workload(count, steps, seeding, loaded.name, imbalance=imbalance)

    how: dict[str, Any] = {"knobs": knobs or ENGINE_KNOBS, "learn": learn, "kernel": kernel}
    with Tuner(model or "default", comm=comm, log=log, **how) as tuner:
        for cycle in range(cycles):
            with job.ended_by_interrupt(), tuner.cycle(workload) as settings:
                started = perf_counter()
                result = advection.advect(
                    loaded.domain, start, steps, step_size, settings=settings, kernel=kernel
                )
                seconds = perf_counter() - started
                tuner.add_work(result.local_counters.steps)
            if comm.rank == 0:
                taken = result.counters.steps
                print(f"cycle {cycle}: {taken:,} steps in {seconds:.4f} s ({settings})", flush=True)
    if cycles > 1 and not knobs and comm.rank == 0:
        note(str(tuner.summary()))
    ended = result.gather()
    with together(comm):
        if ended is not None:
            write_particles(out, ended)
            print(f"{out}: {_tally(ended)}")


def _fixed_knobs(**given: int | None) -> dict[str, list[Any]] | None:
    knobs = {name: [None if v == -1 else v] for name, v in given.items() if v is not None}
    return knobs or None


def _parse_cut(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d+([xX,]\d+){1,2}", text):
        raise InputError(f"--blocks must have a count for each axis, as in 2x2x2, not {text!r}")
    return [int(count) for count in re.findall(r"\d+", text)]


def _tally(particles: Particles) -> str:
    names, counts = np.unique(particles.status, return_counts=True)
    parts = [f"{count:,} {name}" for name, count in zip(names, counts, strict=True)]
    return ", ".join([f"{len(particles):,} particles", *parts])
