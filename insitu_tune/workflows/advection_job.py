"""A whole tuned run in one call: load a field, seed, advect and write."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from numbers import Integral
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from numpy.typing import ArrayLike

from insitu_tune.advection import Ftle, Plane, PoincareSection, Result, Seeds
from insitu_tune.advection.analysis.ftle import check_ftle
from insitu_tune.advection.integrate.parameters import checked_courant
from insitu_tune.advection.integrate.stop_notation import checked_section
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.mesh.scalars import checked_names
from insitu_tune.advection.sections import CROSSINGS, STEPS
from insitu_tune.core.checks import as_count, check_names, check_types
from insitu_tune.core.collective import Intracomm, on_root, together
from insitu_tune.core.errors import InputError
from insitu_tune.core.launcher_env import job_comm
from insitu_tune.core.notices import note
from insitu_tune.core.settings import ENGINE_KNOBS, SETTINGS
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows import tuned_engine
from insitu_tune.workflows.outputs import Outputs
from insitu_tune.workflows.seeding import LatticeSeeding, Seeding
from insitu_tune.workflows.time_schedule import TimeSchedule
from insitu_tune.workflows.tuned_engine import EngineOptions, TunedCycle, TunedEngine, TunedTracers

_Path = str | os.PathLike[str]
_READING = (
    "array",
    "solution",
    "axes",
    "origin",
    "spacing",
    "period",
    "blocks",
    "spare_memory",
    "coordinates",
)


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
    if options.get("direction") == "both" and options.get("record_every") is None:
        options["record_every"] = 1
    given = Seeding(comm := job_comm(comm), particles, seeding, seeds, columns)
    result: Result = _run("advection", field, comm, given, {}, **options)
    return result


def run_poincare(
    field: _Path,
    *,
    section: Plane | str | None = None,
    crossings: int = CROSSINGS,
    steps: int = STEPS,
    particles: int | None = None,
    seeding: str = "whole",
    seeds: ArrayLike | Seeds | _Path | None = None,
    columns: str | Sequence[str | int] | None = None,
    comm: Intracomm | None = None,
    **options: Any,
) -> PoincareSection:
    """Do what `insitu-tune poincare` does, and return the last cycle's section. Collective.

    `section`, `crossings` and `steps` are as for `poincare`, and the others as for `run_advection`.
    A G-EQDSK file has seeds of its own.
    """
    with together(comm := job_comm(comm)):
        checked_section(section)
        own = {"section": section, "crossings": as_count(crossings, "crossings", 1)}
        if options.get("until") or not isinstance(options.get("time"), Integral | None):
            raise InputError("a Poincaré section is of one frozen field; choose one time step")
    given = Seeding(comm, particles, seeding, seeds, columns, is_needed=False)
    found: PoincareSection = _run("poincare", field, comm, given, own, steps=steps, **options)
    return found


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
    given = LatticeSeeding(lattice, low, high)
    exponent: Ftle = _run("ftle", field, job_comm(comm), given, {}, **options)
    return exponent


def _run(
    kind: Literal["advection", "ftle", "poincare"],
    field: _Path,
    comm: Intracomm,
    seeding: Seeding | LatticeSeeding,
    section: dict[str, Any],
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
    on_cycle: Callable[[TunedCycle], object] | None = None,
    **others: Any,
) -> Any:
    """Refuse what can be refused before any file is touched, then advect and write."""
    started, is_ftle = perf_counter(), kind == "ftle"
    reading = {name: others.pop(name, None) for name in _READING}
    fixed = {name: others.pop(name, None) for name in SETTINGS}
    with together(comm):
        known = [*(_run.__kwdefaults__ or ()), *Outputs._fields, *reading, *fixed]
        check_names(others, [*known, *vars(EngineOptions())], f"run_{kind}")
        outputs, options = Outputs.taken_from(others), EngineOptions(**others)
        if is_ftle and options.record_every is not None:
            raise InputError("record_every is for run_advection; FTLE records no paths")
        if is_ftle and options.sample:
            raise InputError("sample is for particles and paths, not for FTLE")
        check_types(str | os.PathLike | None, "a path", log=log, model=model)
        check_types(bool, "true or false", learn=learn)
        check_types(Callable | None, "a function", on_cycle=on_cycle)
        sources = [field, *(until if isinstance(until, list | tuple) else filter(None, [until]))]
        for source in sources:
            check_types(str | os.PathLike, "a path", **{"a field": source})
        knobs, cycles = tuned_engine.engine_knobs(fixed, model), as_count(cycles, "cycles", 1)
        scalars, courant = options.scalars(reading["coordinates"]), checked_courant(options.courant)
        find_kernel(options.kernel, courant=courant, stop=options.stop or section)
        if is_ftle:
            check_ftle(steps, options.direction)
        check = partial(
            outputs.check,
            log,
            [*map(Path, sources), *seeding.files],
            is_ftle=is_ftle,
            is_section=bool(section),
            has_paths=bool(options.record_every),
            samples=checked_names(options.sample),
        )
        if comm.rank == 0:
            check()
            if model not in (None, "default"):
                load_model(model)  # the tuner would only warn, and carry on without it
    outputs, cycles = comm.bcast((outputs, cycles))
    reading |= {"comm": comm, "time": time, "courant": courant, "scalars": scalars}
    schedule = TimeSchedule(sources, steps, step_size, options.direction, interval, **reading)
    for remark in schedule.remarks if comm.rank == 0 else ():
        note(remark)
    domain, segments = schedule.first.domain, schedule.segments
    if outputs.colour_by:
        on_root(comm, lambda: check(coordinates=domain.coordinates))
    if not section:
        tuned_engine.warm_up_kernel(domain, options, None, unsteady=bool(segments), balance=False)
    seeds, series = seeding.seeds_in(schedule.first), outputs.series()

    def advections(seeds: Any) -> Generator[tuple[Callable[[], Any], float | None], None, None]:
        """Advect once, a cycle at a time. Yield a function for the result so far, and its time."""
        labels: dict[str, Any] = {"seeding": seeding.label, "name": "ftle" if is_ftle else None}
        if not segments:
            advect: Any = partial(engine.poincare, **section) if section else engine.advect
            frozen = advect(domain, seeds, steps=steps or 0, step_size=schedule.step_size, **labels)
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
                            outputs.finish(result, schedule.first)
    if engine.cycles > 1 and knobs is ENGINE_KNOBS and comm.rank == 0:
        note(str(tuner.summary()))
    return result
