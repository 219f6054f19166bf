"""What `advect` and `ftle` share: carry seeds through fields from files, tuned, and write."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from insitu_tune.advection import Ftle, FtleLattice, Result, Seeds, Tracers, advect
from insitu_tune.advection.kernels import find_kernel
from insitu_tune.advection.records import STATUS_NAMES
from insitu_tune.core.collective import together, total
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import note
from insitu_tune.core.settings import ENGINE_KNOBS
from insitu_tune.core.workload import Workload
from insitu_tune.files.loading import LoadedField
from insitu_tune.files.output.results import (
    check_result_path,
    check_spared,
    is_series,
    write_result,
)
from insitu_tune.files.output.series import Series
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.tuner import Tuner
from insitu_tune.workflows.time_schedule import TimeSchedule

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Tuning(NamedTuple):
    kernel: str
    cycles: int
    log: Path | None
    model: str | None
    knobs: dict[str, list[Any]] | None
    learn: bool


@dataclass
class Carry:
    """One command's job. All of it is collective."""

    comm: Intracomm
    route: TimeSchedule
    tuning: Tuning
    out: Path | None
    plot: Path | None
    record_every: int | None = None
    seed_file: Path | None = None
    is_ftle: bool = False

    def load(self) -> LoadedField:
        """Refuse what can be refused before the work, and load the first level."""
        route = self.route
        with together(self.comm):
            find_kernel(self.tuning.kernel, route.unsteady)
            if self.comm.rank == 0:
                self._check_files()
        loaded = route.start(self.comm)
        for remark in route.remarks if self.comm.rank == 0 else ():
            note(remark)
        # A first step finds out whether the kernel can run, and keeps compiling out of the times.
        domain, seeds = loaded.domain, loaded.seeds(64 * self.comm.size)
        until = domain if route.unsteady else None
        how: dict[str, Any] = {"until": until, "record_every": self.record_every}
        # Real steps are shortened to fit between levels, so this one must not be warned of as long.
        step_size = route.step_size * (1e-9 if route.unsteady else 1)
        advect(domain, seeds, 1, step_size, kernel=self.tuning.kernel, **how)
        return loaded

    def run(
        self, loaded: LoadedField, seeds: Any, seeding: str, lattice: FtleLattice | None = None
    ) -> None:
        """Advect `cycles` times, and write the last one's result."""
        own = isinstance(seeds, Seeds)
        count = total(self.comm, len(seeds.positions if own else () if seeds is None else seeds))
        imbalance = seeds.imbalance(loaded.domain) if own else None
        kind = "pathlines" if self.route.unsteady else self.record_every and "streamlines"
        name = "ftle" if lattice else kind or None
        workload = Workload(count, 0, seeding, loaded.name, name=name, imbalance=imbalance)
        series = Series(self.out) if self.out and is_series(self.out) else None

        kernel, cycles, log, model, knobs, learn = self.tuning
        how: dict[str, Any] = {"knobs": knobs or ENGINE_KNOBS, "kernel": kernel, "learn": learn}
        self._calls = 0
        with Tuner(model or "default", comm=self.comm, log=log, **how) as tuner:
            for cycle in range(cycles):
                is_last = cycle == cycles - 1
                stages = self._stages(tuner, workload, loaded, seeds, is_last and bool(series))
                for number, (result, time) in enumerate(stages):
                    if is_last:
                        made = lattice.ftle(result) if lattice else result
                        if series:
                            series.add(made, number, time)
        if self._calls > 1 and not knobs and self.comm.rank == 0:
            note(str(tuner.summary()))
        self._write(made, written=series is not None)

    def _stages(
        self, tuner: Tuner, workload: Workload, first: LoadedField, seeds: Any, every_level: bool
    ) -> Iterator[tuple[Result, float | None]]:
        """Yield the result at the end, or the result so far at every level, with its time."""
        route = self.route
        if not route.unsteady:
            steps = route.steps or 0
            lines: dict[str, Any] = {
                "direction": route.direction,
                "record_every": self.record_every,
            }
            call = partial(advect, first.domain, seeds, steps, route.step_size, **lines)
            yield self._tuned(tuner, replace(workload, steps=steps), call), route.start_time
            return
        start_time = route.start_time or 0.0
        tracers = Tracers(first.domain, seeds, start_time, record_every=self.record_every)
        for leg in route.legs:
            level = route.load(leg.level, self.comm).domain
            call = partial(tracers.advance, level, leg.steps, leg.step_size, interval=leg.interval)
            now = replace(workload, particles=tracers.moving, imbalance=tracers.imbalance)
            result = self._tuned(tuner, replace(now, steps=leg.steps), call)
            if (is_last := leg is route.legs[-1]) or every_level:
                yield (
                    tracers.result_with_paths(is_last) if self.record_every else result,
                    tracers.time,
                )

    def _tuned(self, tuner: Tuner, workload: Workload, call: Callable[..., Result]) -> Result:
        with tuner.cycle(workload) as settings:
            started = perf_counter()
            result = call(settings=settings, kernel=self.tuning.kernel)
            seconds = perf_counter() - started
            tuner.add_work(result.local_counters.steps)
        if self.comm.rank == 0:
            taken = f"{result.counters.steps:,} steps in {seconds:.4f} s"
            print(f"cycle {self._calls}: {taken} ({settings})", flush=True)
        self._calls += 1
        return result

    def _check_files(self) -> None:
        if self.tuning.knobs and self.tuning.model:
            raise InputError("give either --model or fixed settings, not both")
        if not (self.out or self.plot):
            raise InputError("give --out, or --plot, or both")
        if self.tuning.log and self.tuning.log.resolve() in [
            p.resolve() for p in (self.out, self.plot) if p
        ]:
            raise InputError("--log and --out must be different files, and so must --plot")
        if self.out:
            check_result_path(self.out, self.is_ftle)
            check_spared(
                self.out, [*map(Path, self.route.sources), *filter(None, [self.seed_file])]
            )
        if self.plot:
            from insitu_tune.files.output.pictures import check_picture_path

            check_picture_path(self.plot)
        if self.tuning.model:
            load_model(self.tuning.model)  # the tuner would only warn, and carry on without it

    def _write(self, result: Result | Ftle, written: bool) -> None:
        if self.out and not written:
            write_result(self.out, result)
        summary = _summary(result)
        if self.comm.rank == 0:
            print(f"{self.out or self.plot}: {summary}", flush=True)
        if self.plot:
            from insitu_tune.files.output.pictures import draw_result

            draw_result(self.plot, result)


def _summary(made: Result | Ftle) -> str:
    result = made.advection if isinstance(made, Ftle) else made
    comm = result.channel
    counts = total(comm, np.bincount(result.local.status_codes, minlength=len(STATUS_NAMES)))
    named = sorted(zip(STATUS_NAMES, counts.tolist(), strict=True))
    parts = [f"{counts.sum():,} particles", *(f"{n:,} {name}" for name, n in named if n)]
    if result.backward is not None:
        parts.append(f"and backward {_summary(result.backward).partition(', ')[2]}")
    if result.paths is not None:
        parts.append(f"{total(comm, len(result.paths.positions)):,} points of paths")
    if isinstance(made, Ftle) and made.local:
        return f"{made.local.description}; {', '.join(parts)}"
    return ", ".join(parts)
