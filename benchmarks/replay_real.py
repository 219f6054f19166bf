"""Hold the replay against real runs. Run it under mpiexec.

With a core for each rank, it calibrates, and then times workloads and settings that the calibration
did not see. With `--sleep`, the kernel sleeps for each step, so that many ranks can share few
cores; the replay gets the shipped costs and that sleep. Name field files to use those.

A shared machine's speed drifts. So one run on the calibration's own flow is timed along with each
workload, and the errors are given again with that run's drift taken out.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from benchmarks.balance import off_centre, timed
from benchmarks.tables import print_table
from insitu_tune import Settings, Workload
from insitu_tune.advection.kernels.cpu.kernel import CpuKernel
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.prediction import MachineCosts, Replay, calibrate, load_costs
from insitu_tune.prediction.calibration_runs import rolls
from insitu_tune.training.timing.fields import half_cell_step

FIELDS = "tank:96", "tokamak:96", "turbulence:96"
SIZES, SLEEPING_SIZES = ((30_000, 80), (5_000, 700)), ((1_500, 300),)
REFERENCE = Workload(10_000, 100, "whole"), 0.003  # and its step size
ERRORS = "times", "times less drift", "speedups"
EARLY: Any = {"delay_send": False}
SETTINGS = (
    Settings(),
    Settings(batch_size=25),
    Settings(batch_size=7, **EARLY),
    Settings(batch_size=50, **EARLY),
    Settings(launch_size=50, **EARLY),
    Settings(launch_size=700, **EARLY),
    Settings(batch_size=50, launch_size=300, **EARLY),
    Settings(balance=True),
    Settings(launch_size=300, balance=True, **EARLY),
)


class Compared(NamedTuple):
    """One workload. The settings are `SETTINGS`, and then the replay's best.

    Attributes:
        real: The seconds of each repeat, for each of the settings.
        drift: The reference run's seconds over its replay's.
    """

    name: str
    best: str
    replayed: Sequence[float]
    real: Sequence[Sequence[float]]
    drift: float

    def errors(self) -> list[Any]:
        """Return the relative errors that `ERRORS` names."""
        ratios = np.divide(self.replayed, np.median(self.real, axis=0))
        return [np.abs(each - 1) for each in (ratios, ratios * self.drift, ratios[0] / ratios[1:])]

    def savings(self) -> tuple[float, float]:
        """Return the real saving of the replay's best, and of the real best, as shares of time.

        Each half of the repeats picks the real best for the other, so luck is not taken for a gain.
        """
        halves = [np.median(self.real[start::2], axis=0) for start in (0, 1)]
        saved = [1 - half / half[0] for half in halves]
        attainable = saved[0][saved[1].argmax()] + saved[1][saved[0].argmax()]
        return float(saved[0][-1] + saved[1][-1]) / 2, float(attainable) / 2


def slow_the_kernel(step_seconds: float) -> MachineCosts:
    """Make the kernel sleep after each chunk. Return the shipped costs, with that sleep added."""
    advance = CpuKernel._advance

    def advance_and_sleep(kernel: CpuKernel, page: Any, batch: int) -> int:
        steps = advance(kernel, page, batch)
        time.sleep(steps * step_seconds)
        return steps

    CpuKernel._advance = advance_and_sleep  # type: ignore[method-assign,assignment]
    started = time.perf_counter()
    for _ in range(200):
        time.sleep(1e-3)
    late, costs = (time.perf_counter() - started) / 200 - 1e-3, load_costs("cpu")
    step, launch = costs.seconds.step + step_seconds, costs.seconds.launch + late
    return replace(costs, seconds=costs.seconds._replace(step=step, launch=launch))


def drift_meter(costs: MachineCosts) -> Callable[[], float]:
    """Return a function that times the reference run, and divides by its replay. Collective."""
    comm, (workload, step_size) = MPI.COMM_WORLD, REFERENCE
    replay = Replay(rolls(MPI.COMM_SELF), workload, step_size, comm.size, costs)
    field, expected = rolls(comm), replay.run(Settings()).seconds
    arguments = field.seeds(workload.particles), workload.steps, step_size
    return lambda: timed(field, *arguments, settings=Settings())[0] / expected


def compare(
    field: LoadedField,
    source: str,
    workload: Workload,
    costs: MachineCosts,
    drift: Callable[[], float],
    repeats: int,
) -> Compared:
    comm, step_size, found = field.domain.comm, half_cell_step(field), None
    if comm.rank == 0:
        alone = load_field(source, comm=MPI.COMM_SELF)._replace(region=field.region)
        replay = Replay(alone, workload, step_size, comm.size, costs)
        candidates = [*SETTINGS, replay.best()[0]]
        found = candidates, [replay.run(each).seconds for each in candidates]
    candidates, replayed = comm.bcast(found)
    arguments = field.seeds(workload.particles, workload.seeding), workload.steps, step_size

    def seconds(settings: Settings, is_first: bool) -> float:
        """A replay is of a later call, which may keep the plan of the one before."""
        for _ in range(1 + (settings.balance and is_first)):
            taken = timed(field, *arguments, settings=settings)[0]
        return taken

    field.domain.layout.balance_history.clear()
    timed(field, *arguments, settings=Settings())
    rounds = [([seconds(each, n == 0) for each in candidates], drift()) for n in range(repeats)]
    real, drifts = zip(*rounds, strict=True)
    name = f"{Path(source).name}, {workload.seeding}, {workload.particles:,} x {workload.steps:,}"
    return Compared(name, str(candidates[-1]), replayed, real, float(np.median(drifts)))


def report(found: Sequence[Compared]) -> None:
    rows = [
        [
            each.name,
            f"{1e3 * np.median(each.real, axis=0)[0]:.1f}",
            f"{1e3 * each.replayed[0]:.1f}",
            f"{each.drift:.2f}",
            *(f"{np.median(errors):.0%}" for errors in each.errors()),
            each.best,
            *(f"{share:.0%}" for share in each.savings()),
        ]
        for each in found
    ]
    headings = ["default, ms", "replayed", "drift", *ERRORS, "the replay's best", "saves"]
    print_table(["", *headings, "attainable"], rows)
    for n, what in enumerate(ERRORS):
        middle, high = np.percentile([each.errors()[n] for each in found], [50, 90])
        print(f"Error of the {what}: median {middle:.1%}, 90th percentile {high:.1%}")
    saved, attainable = np.sum([each.savings() for each in found], axis=0)
    print(f"The replay's best settings reach {saved / attainable:.1%} of the attainable saving")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=FIELDS)
    parser.add_argument("--costs", help="use these, and do not calibrate")
    parser.add_argument("--sleep", type=float, metavar="SECONDS", help="for each step")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="keep the runs here, and skip those that are")
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    if options.sleep:
        costs = slow_the_kernel(options.sleep)
    else:
        costs = load_costs(options.costs) if options.costs else calibrate()
    drift = (lambda: 1.0) if options.sleep else drift_meter(costs)
    kept = options.keep and options.keep.exists() and json.loads(options.keep.read_text())
    found: dict[str, Any] = comm.bcast(kept or {})
    for source in options.fields:
        field = off_centre(load_field(source))
        for seeding in ("whole", "region"):
            for size in SLEEPING_SIZES if options.sleep else SIZES:
                if (key := f"{source} {seeding} {size}") not in found:
                    workload = Workload(*size, seeding)
                    found[key] = compare(field, source, workload, costs, drift, options.repeats)
                if options.keep and comm.rank == 0:
                    options.keep.write_text(json.dumps(found))
    if comm.rank == 0:
        print(f"{comm.size} ranks; the {costs.description}\n")
        report([Compared(*each) for each in found.values()])


if __name__ == "__main__":
    main()
