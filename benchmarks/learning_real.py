"""The tuner on the real engine, beside the best fixed settings and its rivals. Use mpiexec.

Every contender takes its turn in each cycle, in a new order, so all meet the same machine.
"""

import argparse
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import NamedTuple

from mpi4py import MPI

from benchmarks.balance import off_centre
from benchmarks.cellular import print_table
from benchmarks.choosers import RIVALS
from benchmarks.surfaces import Chooser, Tally, total
from insitu_tune import ENGINE_KNOBS, Settings, Tuner, Workload
from insitu_tune.training.timing.budgeted_runner import undisturbed
from insitu_tune.training.timing.engine_runner import EngineRunner
from insitu_tune.training.timing.plan import exhaustive_grid
from insitu_tune.training.timing.runner import Runner

COMM = MPI.COMM_WORLD
SIZES = (("region", 2_000, 1_000), ("region", 10_000, 200), ("whole", 2_000, 1_000))


class OffCentre(EngineRunner):
    def __init__(self, sources: Sequence[str]) -> None:
        super().__init__(sources, None, {}, "cpu", COMM)
        for name, swept in self._fields.items():
            self._fields[name] = swept._replace(field=off_centre(swept.field))


class Fixed:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def choose(self, workload: Workload) -> Settings:
        return self._settings

    def record(self, seconds: float) -> None:
        pass


class OnRankZero:
    """Gives a rival the tuner's place in the job."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser

    def choose(self, workload: Workload) -> Settings:
        settings: Settings = COMM.bcast(self._chooser.choose(workload) if COMM.rank == 0 else None)
        return settings

    def record(self, seconds: float) -> None:
        if COMM.rank == 0:
            self._chooser.record(seconds)


def best_fixed(runner: Runner, workload: Workload) -> tuple[Settings, float]:
    """Halve the grid again and again. Return the winner, and the share that it seemed to save."""
    times: dict[Settings, list[float]] = {each: [] for each in exhaustive_grid(workload, factor=3)}
    left = list(times)
    while len(left) > 1:
        for settings in [*dict.fromkeys([Settings(), *left])] * 2:
            times[settings].append(runner.time(settings, math.inf).seconds)
        left = sorted(left, key=lambda each: undisturbed(times[each]))[: len(left) // 2]
    return left[0], 1 - undisturbed(times[left[0]]) / undisturbed(times[Settings()])


def race(
    runner: Runner, workload: Workload, best: Settings, cycles: int, rivals: bool
) -> list[dict[str, float]]:
    """Return each contender's total time, with that of its decisions; and the same, steadied.

    There a cycle counts as the median of all cycles with its settings, whoever chose them.
    """
    with ExitStack() as stack:
        contenders: dict[str, Chooser] = {"default": Fixed(Settings()), "best": Fixed(best)}
        for name, model in (("ours", "default"), ("ours, no model", None)):
            contenders[name] = stack.enter_context(Tuner(model, knobs=ENGINE_KNOBS, kernel="cpu"))
        for name, make in RIVALS.items() if rivals else ():
            contenders[name] = OnRankZero(make(workload.particles, all_settings=True))
        totals, steadied = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0.0)
        times, runs = defaultdict(list), []
        for cycle in range(cycles):
            for name in random.Random(cycle).sample(list(contenders), len(contenders)):
                COMM.Barrier()
                started = perf_counter()
                timed = runner.time(settings := contenders[name].choose(workload), math.inf)
                contenders[name].record(timed.seconds)
                totals[name] += (seconds := perf_counter() - started)
                times[settings].append(timed.seconds)
                runs.append((name, settings, seconds - timed.seconds))
    for name, settings, overhead in runs:
        steadied[name] += median(times[settings]) + overhead
    shared: list[dict[str, float]] = COMM.bcast([totals, steadied])
    return shared


class Result(NamedTuple):
    name: str
    gainful: bool
    totals: dict[str, float]
    steadied: dict[str, float]


def show(results: Sequence[Result]) -> None:
    names = list(results[0].totals)[1:]
    rows = [
        [name + " *" * gainful, *(f"{totals[n] / totals['default']:.2f}" for n in names)]
        for name, gainful, totals, _ in results
    ]
    summaries: list[tuple[str, Sequence[Result], Callable[[Tally], str]]] = [
        ("all", results, lambda tally: f"{tally.tuned / tally.default:.3f}"),
        ("share on *", [r for r in results if r.gainful], lambda tally: f"{tally.share:.0%}"),
        ("the rest", [r for r in results if not r.gainful], lambda tally: f"{tally.slowdown:+.1%}"),
    ]
    for label, chosen, text in summaries:
        for how, sums in (
            ("", [r.totals for r in chosen]),
            (", steadied", [r.steadied for r in chosen]),
        ):
            pooled = (total([Tally(s[n], s["default"], s["best"]) for s in sums]) for n in names)
            rows += [[f"**{label}**{how}", *map(text, pooled)]] if chosen else []
    print("Time over the default's. * marks where the grid showed a saving of 10% or more.\n")
    print_table(["", *names], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=["tank", "tokamak", "turbulence"])
    parser.add_argument("--cycles", type=int, default=150)
    parser.add_argument("--rivals", action="store_true", help="needs optuna")
    options = parser.parse_args()
    runner = OffCentre(options.fields)
    results = []
    for field in runner.setups:
        for seeding, particles, steps in SIZES:
            workload = Workload(particles, steps, seeding, field)
            runner.prepare(workload, math.inf)
            imbalance = runner.time(Settings(), math.inf).measures["imbalance"]
            best, hope = best_fixed(runner, workload)
            known = replace(workload, imbalance=imbalance)
            totals, steadied = race(runner, known, best, options.cycles, options.rivals)
            name = f"{field}, {seeding}, {particles:,} x {steps:,}"
            results.append(Result(name, hope >= 0.1, totals, steadied))
    if COMM.rank == 0:
        show(results)


if __name__ == "__main__":
    main()
