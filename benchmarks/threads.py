"""Time whole `advect` calls on one rank, with one thread and with more."""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks import cellular
from benchmarks.cellular import CASES, Case
from benchmarks.tables import print_table, with_interval
from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, Result, advect
from insitu_tune.core.collective import or_world
from insitu_tune.core.cores import fair_share
from insitu_tune.core.machine import processor

Call = Callable[..., Result]
_CASES = (Case(128, 100_000, 100), *CASES)


def call_of(case: Case, drift: float = 0.0) -> Call:
    """Return the call for a case. A `drift` along x carries the particles out of the cube."""
    line = np.linspace(0, 1, case.points)
    field = cellular.velocity(line)
    field[..., 0] += drift
    domain = Domain([Block(field, spacing=line[1])])
    return partial(advect, domain, cellular.seeds(case.particles), case.steps, line[1] / 2)


def other_calls() -> dict[str, Call]:
    """Other products, and calls that give threads little to do."""
    large, medium = call_of(Case(128, 20_000, 500)), call_of(Case(128, 20_000, 50))
    return {
        "20,000 x 500, paths of every 10th step": partial(large, record_every=10),
        "100,000 that leave the cube": call_of(Case(128, 100_000, 10**6), drift=1.5),
        "200 x 20,000": call_of(Case(128, 200, 20_000)),
        "20,000 x 50, batch size 1": partial(medium, settings=Settings(1)),
        "20,000 x 50, launch size 500": partial(medium, settings=Settings(launch_size=500)),
        "20,000 x 50, both 10 and 100": partial(medium, settings=Settings(10, launch_size=100)),
        "1,000 x 100": call_of(Case(32, 1_000, 100)),
        "200 that leave at once": call_of(Case(32, 200, 10**6), drift=10.0),
        "1 x 1": call_of(Case(32, 1, 1)),
    }


def seconds(call: Call, threads: int) -> float:
    """Return the mean time of as many calls as take 20 ms."""
    started, calls = perf_counter(), 0
    while (elapsed := perf_counter() - started) < 0.02:
        call(threads=threads)
        calls += 1
    return elapsed / calls


def row(name: str, call: Call, counts: list[int], repeats: int) -> list[str]:
    expected = call(threads=1).local.positions
    for count in counts:
        if not np.array_equal(call(threads=count).local.positions, expected):
            raise SystemExit(f"{name}: {count} threads end elsewhere than one")
    rounds = np.array([[seconds(call, count) for count in (1, *counts)] for _ in range(repeats)])
    cells = map(with_interval, (rounds[:, :1] / rounds[:, 1:]).T)
    return [name, f"{1e3 * median(rounds[:, 0]):.3g}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", help="default: 2, and all the cores")
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--case", action="append", help="POINTS,PARTICLES,STEPS")
    options = parser.parse_args()
    counts = options.threads or sorted({2, max(fair_share(or_world(None)), 2)})
    cases = [Case(*map(int, text.split(","))) for text in options.case or ()] or _CASES
    calls = {str(case): call_of(case) for case in cases} | ({} if options.case else other_calls())

    print(f"Speedup over one thread, on {processor()}\n")
    rows = [row(name, call, counts, options.repeats) for name, call in calls.items()]
    print_table(["", "ms on one", *(f"{count} threads" for count in counts)], rows)


if __name__ == "__main__":
    main()
