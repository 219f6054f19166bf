"""A whole tuned run in one call: load a field, seed, advect and write."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from numpy.typing import ArrayLike

from insitu_tune import files
from insitu_tune.advection import Ftle, FtleLattice, Result, Seeds
from insitu_tune.advection.analysis.ftle import check_ftle
from insitu_tune.advection.integrate.parameters import checked_courant
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.core.checks import as_count, check_names, check_types
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.launcher_env import job_comm
from insitu_tune.core.notices import note
from insitu_tune.core.settings import ENGINE_KNOBS, SETTINGS
from insitu_tune.core.workload import as_seeding
from insitu_tune.files.loading import LoadedField
from insitu_tune.files.output.results import check_outputs, check_spared, is_series
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows import tuned_engine
from insitu_tune.workflows.time_schedule import TimeSchedule
from insitu_tune.workflows.tuned_engine import EngineOptions, TunedCycle, TunedEngine, TunedTracers

_Path = str | os.PathLike[str]
_READING = ("array", "solution", "axes", "origin", "spacing", "period", "blocks", "spare_memory")


def run_advection(
    field: _Path,
    *,
    particles: int | None = None,
    seeding: str = "whole",
    seeds: ArrayLike | Seeds | _Path | None = None,
    columns: str | Sequence[str | int] | None = None,
    comm: Intracomm | None = None,
    **options: Any,
) -> Result:
    """Do what `insitu-tune advect` does, and return the last cycle's result. Collective.

    Args:
        field: As for `load_field`.
        particles, seeding: Scatter this many seeds, over the "whole" field or its "region".
        seeds, columns: In their place, seeds as for `advect`, or a file as for `read_seeds`.
        comm: The ranks that take part. Default: the world.
        options: The command's other flags, as keywords; docs/python.md lists them.
            `steps` is required for a frozen field. Without `step_size`, one is chosen and said.
    """
    comm = job_comm(comm)
    seed_files = [Path(seeds)] if isinstance(seeds, str | os.PathLike) else []
    with together(comm):
        seeding = as_seeding(seeding)
        if comm.rank == 0 and (particles is None) == (seeds is None):
            raise InputError("give either --particles (a count) or --seeds (points or a file)")
        if comm.rank == 0 and columns is not None and not seed_files:
            raise InputError("--columns is for a file of --seeds")
        if seed_files:
            seeds = None if comm.rank else files.read_seeds(seed_files[0], columns=columns)
    if options.get("direction") == "both" and options.get("record_every") is None:
        options["record_every"] = 1
    count = comm.bcast(particles)

    def make_seeds(loaded: LoadedField) -> Any:
        return seeds if count is None else loaded.seeds(count, seeding)

    result: Result = _run(field, comm, make_seeds, seeding, False, seed_files, **options)
    return result


def run_ftle(
    field: _Path,
    *,
    lattice: Sequence[int] | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    comm: Intracomm | None = None,
    **options: Any,
) -> Ftle:
    """Do what `insitu-tune ftle` does, and return the last cycle's exponent. Collective.

    `lattice`, `low` and `high` are the shape and corners of an `FtleLattice`. The other arguments
    are those of `run_advection`.
    """
    seeding = "whole" if low is None and high is None else "region"

    def make_seeds(loaded: LoadedField) -> FtleLattice:
        return FtleLattice(loaded.domain, lattice, low, high)

    exponent: Ftle = _run(field, job_comm(comm), make_seeds, seeding, True, [], **options)
    return exponent


def _run(
    field: _Path,
    comm: Intracomm,
    make_seeds: Callable[[LoadedField], Any],
    seeding: str,
    is_ftle: bool,
    seed_files: list[Path],
    /,
    *,
    step_size: Any = None,
    steps: int | None = None,
    until: _Path | Sequence[_Path] | None = None,
    time: int | tuple[int, int] | Literal["all"] | None = None,
    interval: float | None = None,
    cycles: int = 1,
    model: _Path | None = "default",
    log: _Path | None = None,
    learn: bool = True,
    out: _Path | None = None,
    plot: _Path | None = None,
    on_cycle: Callable[[TunedCycle], object] | None = None,
    **others: Any,
) -> Any:
    """Refuse what can be refused before any file is touched, then advect and write."""
    started = perf_counter()
    reading = {name: others.pop(name, None) for name in _READING}
    fixed = {name: others.pop(name, None) for name in SETTINGS}
    with together(comm):
        known = [*(_run.__kwdefaults__ or ()), *reading, *fixed, *vars(EngineOptions())]
        check_names(others, known, "run_ftle" if is_ftle else "run_advection")
        options = EngineOptions(**others)
        if is_ftle and options.record_every is not None:
            raise InputError("record_every is for run_advection; FTLE records no paths")
        check_types(str | os.PathLike | None, "a path", out=out, plot=plot, log=log, model=model)
        check_types(bool, "true or false", learn=learn)
        check_types(Callable | None, "a function", on_cycle=on_cycle)
        sources = [field, *(until if isinstance(until, list | tuple) else filter(None, [until]))]
        for source in sources:
            check_types(str | os.PathLike, "a path", **{"a field": source})
        knobs, cycles = tuned_engine.engine_knobs(fixed, model), as_count(cycles, "cycles", 1)
        find_kernel(options.kernel, courant=checked_courant(options.courant))
        if is_ftle:
            check_ftle(steps, options.direction)
        out, plot = (Path(path) if path else None for path in (out, plot))
        if comm.rank == 0:
            if log and Path(log).resolve() in [path.resolve() for path in (out, plot) if path]:
                raise InputError("the log must be a different file from the output and the plot")
            check_outputs(out, plot, is_ftle)
            if out:
                check_spared(out, [*map(Path, sources), *seed_files])
            if model not in (None, "default"):
                load_model(model)  # the tuner would only warn, and carry on without it
    out, plot, cycles = comm.bcast((out, plot, cycles))
    reading |= {"comm": comm, "time": time, "courant": options.courant}
    schedule = TimeSchedule(sources, steps, step_size, options.direction, interval, **reading)
    for remark in schedule.remarks if comm.rank == 0 else ():
        note(remark)
    domain, segments = schedule.first.domain, schedule.segments
    tuned_engine.warm_up_kernel(domain, options, None, unsteady=bool(segments), balance=False)
    seeds = make_seeds(schedule.first)
    series = files.Series(out) if out and is_series(out) else None

    def advections(seeds: Any) -> Generator[tuple[Callable[[], Any], float | None], None, None]:
        """Advect once, a cycle at a time. Yield a function for the result so far, and its time."""
        labels: dict[str, Any] = {"seeding": seeding, "name": "ftle" if is_ftle else None}
        if not segments:
            frozen = engine.advect(domain, seeds, steps or 0, schedule.step_size, **labels)
            yield lambda: frozen, schedule.start_time
            return
        tuned = TunedTracers(engine, domain, seeds, schedule.start_time or 0.0, **labels)
        for segment in segments:
            level = schedule.load(segment.level).domain
            tuned.advance(level, segment.steps, segment.step_size, interval=segment.interval)
            yield partial(tuned.result, forget=segment is segments[-1]), tuned.tracers.time

    with (
        closing(series) if series else nullcontext(),
        Tuner(model, comm=comm, log=log, learn=learn, knobs=knobs, kernel=options.kernel) as tuner,
    ):
        engine = TunedEngine(tuner, flow_field=schedule.first.name, on_cycle=on_cycle, **others)
        last = max(len(segments) - 1, 0)
        for repeats_left in reversed(range(cycles)):  # only the last needs an exponent, or writes
            pending = advections(seeds.seeds if is_ftle and repeats_left else seeds)
            for number in range(last + 1):
                with tuner.whole_call(None if engine.cycles else started) as notes:
                    result_so_far, result_time = next(pending)
                    notes.simulation_time = None if schedule.start_time is None else result_time
                    if not repeats_left and (series or number == last):
                        result = result_so_far()
                        if series:
                            series.add(result, number, result_time)
                    del result_so_far
                    if number == last:
                        pending.close()  # frees the tracers and their copy of the field
                        if not repeats_left:
                            _write(result, None if series else out, plot)
    if engine.cycles > 1 and knobs is ENGINE_KNOBS and comm.rank == 0:
        note(str(tuner.summary()))
    return result


def _write(result: Result | Ftle, out: Path | None, plot: Path | None) -> None:
    if out:
        files.write_result(out, result)
    if plot:
        files.draw_result(plot, result)
