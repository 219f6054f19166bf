"""The tuner on the real engine, beside the default and the best fixed settings. Use mpiexec.

Every contender takes its turn in each cycle, in a new order, so all meet the same machine. Each
race is appended to a file, and the table is of all races there, so runs add up.
"""

import argparse
import json
import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import Any, NamedTuple

from mpi4py import MPI

from benchmarks.balance import off_centre
from benchmarks.learning_simulated import pooled
from benchmarks.surfaces import Tally, total
from benchmarks.tables import print_table
from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload
from insitu_tune.advection import advect
from insitu_tune.files.loading import load_field
from insitu_tune.training.timing.fields import half_cell_step
from insitu_tune.training.timing.plan import exhaustive_grid
from insitu_tune.workflows.tuned_engine import EngineOptions, warm_up_kernel

COMM = MPI.COMM_WORLD
MODELS = {"shipped model": "default", "no model": None}
_Race = dict[str, Any]


class Run(NamedTuple):
    """A cycle's seconds on the slowest rank: with all that a tuner does in it, and without."""

    seconds: float
    advecting: float
    idle: float
    settings: str


class Job:
    """A workload, ready to run. Seeds in a region start on one rank, which leaves much to gain."""

    def __init__(self, source: str, seeding: str, particles: int, steps: int) -> None:
        field = off_centre(load_field(source, comm=COMM))
        self._domain, self._seeds = field.domain, field.seeds(particles, seeding)
        self._step = half_cell_step(field)
        workload = Workload(particles, steps, seeding, field.name)
        self.workload = replace(workload, imbalance=self._seeds.imbalance(field.domain))
        warm_up_kernel(field.domain, EngineOptions(threads=1), self._step, unsteady=False)

    def run(self, chooser: Settings | Tuner) -> Run:
        COMM.Barrier()
        started = perf_counter()
        if isinstance(chooser, Settings):
            settings, (seconds, counters) = chooser, self._advect(chooser)
        else:
            with chooser.cycle(self.workload) as settings:
                seconds, counters = self._advect(settings)
                chooser.add_work(counters.steps)
                chooser.add_idle(counters.idle_seconds)
        own = perf_counter() - started, seconds, counters.idle_seconds
        whole, advecting, idle = zip(*COMM.allgather(own), strict=True)
        return Run(max(whole), max(advecting), mean(idle), str(settings))

    def _advect(self, settings: Settings) -> tuple[float, Any]:
        arguments = self._domain, self._seeds, self.workload.steps, self._step
        started = perf_counter()
        counters = advect(*arguments, settings=settings, threads=1).local_counters
        return perf_counter() - started, counters


def best_fixed(job: Job) -> Settings:
    """Time a grid of settings, keep the faster third, and so on, with more runs each time."""
    grid = exhaustive_grid(job.workload, factor=4)
    most = job.workload.steps / 100
    times: dict[Settings, list[float]] = {s: [] for s in grid if (s.batch_size or most) >= most}
    left, repeats = list(times), 1
    while len(left) > 1:
        for settings in left * repeats:
            times[settings].append(job.run(settings).seconds)
        left = sorted(left, key=lambda each: median(times[each]))[: max(len(left) // 3, 1)]
        repeats *= 3
    return left[0]


def race(job: Job, best: Settings | None, cycles: int, seed: int) -> dict[str, list[Run]]:
    """Return each contender's cycles."""
    with ExitStack() as stack:
        contenders: dict[str, Settings | Tuner] = {"default": Settings()}
        contenders |= {"best": best} if best else {}
        for name, model in MODELS.items():
            tuner = Tuner(model, knobs=ENGINE_KNOBS, kernel="cpu", seed=seed)
            contenders[name] = stack.enter_context(tuner)
        runs: dict[str, list[Run]] = {name: [] for name in contenders}
        draw = random.Random(seed)
        for _ in range(cycles):
            for name in draw.sample(list(contenders), len(contenders)):
                runs[name].append(job.run(contenders[name]))
    return runs


def summed(race: _Race, name: str, field: str = "seconds") -> float:
    return sum(getattr(Run(*run), field) for run in race["runs"].get(name, ()))


def show(races: Sequence[_Race]) -> None:
    rows = []
    for seeding, figure in (("region", "share"), ("whole", "slowdown")):
        own = [each for each in races if each["seeding"] == seeding]
        groups = {each["name"]: [r for r in own if r["name"] == each["name"]] for each in own}
        for name, group in (groups | {f"**{seeding}: {figure}**": own} if own else {}).items():
            found = [
                [Tally(summed(r, model), summed(r, "default"), summed(r, "best")) for r in group]
                for model in MODELS
            ]
            whole, cycles = total(found[0]), sum(len(each["runs"]["default"]) for each in group)
            tuning = whole.tuned - sum(summed(r, "shipped model", "advecting") for r in group)
            row = [name, len(group), f"{1e3 * whole.default / cycles:.0f}"]
            row.append(f"{whole.best / whole.default:.2f}" if whole.best else "")
            cells = [pooled(each, figure) for each in found]
            row += [cell if group is own else cell.split()[0] for cell in cells]
            rows.append([*row, f"{1e3 * tuning / cycles:.2f}"])
    print_table(["", "races", "ms, default", "best over default", *MODELS, "ms, tuner"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file of races")
    parser.add_argument("fields", nargs="*", default=["tank", "tokamak", "turbulence"])
    parser.add_argument("--seeding", choices=("region", "whole"), default="region")
    parser.add_argument("--particles", type=int, default=2_000)
    parser.add_argument("--steps", type=int, default=1_000)
    parser.add_argument("--cycles", type=int, default=150)
    parser.add_argument("--races", type=int, default=1, help="more, for each field")
    options = parser.parse_args()
    path, size = options.results, (options.seeding, options.particles, options.steps)
    lines = path.read_text().splitlines() if path.exists() else []
    races: list[_Race] = COMM.bcast([json.loads(line) for line in lines])
    for field in options.fields if options.races else ():
        job = Job(field, *size)
        name = "{}, {}, {:,} x {:,}".format(job.workload.flow_field, *size)
        best = next((Settings(**r["best"]) for r in races if r["name"] == name and r["best"]), None)
        if not best and options.seeding == "region":
            best = best_fixed(job)
        for _ in range(options.races):
            record = {"name": name, "seeding": options.seeding, "best": best and best.by_name()}
            races.append(record | {"runs": race(job, best, options.cycles, len(races))})
            if COMM.rank == 0:
                with path.open("a") as file:
                    print(json.dumps(races[-1]), file=file)
    if COMM.rank == 0:
        show(races)


if __name__ == "__main__":
    main()
