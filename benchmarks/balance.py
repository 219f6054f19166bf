"""What `balance` gains, with its pilot, planning and copying counted. Run it under mpiexec.

With a core for each rank, it times the default, `balance=True` and a ceiling in turns. For the
ceiling, each rank holds the whole field and an equal share of the seeds, and nothing is sent. With
`--count` it compares the ranks' steps instead, which needs no cores. Name field files to use those.
"""

import argparse
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.tables import print_table, with_interval
from insitu_tune import Settings
from insitu_tune.advection import Result, advect
from insitu_tune.core.machine import processor
from insitu_tune.files.loading import LoadedField, load_field
from insitu_tune.training.timing.fields import half_cell_step

FIELDS = "tank:96", "tokamak:96", "turbulence:96"
SIZES = (20_000, 100), (10_000, 1_000)
PLAIN, BALANCED = Settings(), Settings(balance=True)


def timed(field: LoadedField, *arguments: Any, settings: Settings) -> tuple[float, Result]:
    comm = MPI.COMM_WORLD
    comm.Barrier()
    started = perf_counter()
    result = advect(field.domain, *arguments, settings=settings, threads=1)
    return max(comm.allgather(perf_counter() - started)), result


def off_centre(field: LoadedField) -> LoadedField:
    """Move a file's region for seeding onto one rank, where the built-in fields have theirs."""
    low, high = field.domain.bounds
    first, last = (tuple(low + share * (high - low)) for share in (0.2, 0.4))
    return field._replace(region=field.region or (first, last))


def check_same(first: Result, second: Result) -> None:
    """Each rank must hold the same particles, to the bit."""
    a, b = (each.local.take(np.argsort(each.local.ids)) for each in (first, second))
    if not all(map(np.array_equal, vars(a).values(), vars(b).values())):
        raise SystemExit("balancing changed the answer")


def speedups(field: LoadedField, whole: LoadedField, arguments: Any, repeats: int) -> list[Any]:
    """Return the default's milliseconds, each round's three speedups, and the MB copied."""
    comm, plain, first, later, ceiling = field.domain.comm, [], [], [], []
    share = np.vstack(comm.allgather(arguments[0].positions))[comm.rank :: comm.size].copy()
    for _ in range(repeats):
        seconds, expected = timed(field, *arguments, settings=PLAIN)
        plain.append(seconds)
        field.domain.layout.balance_history.clear()
        first.append(seconds / timed(field, *arguments, settings=BALANCED)[0])
        balanced, found = timed(field, *arguments, settings=BALANCED)
        later.append(seconds / balanced)
        ceiling.append(seconds / timed(whole, share, *arguments[1:], settings=PLAIN)[0])
    check_same(expected, found)
    return [
        1e3 * median(plain),
        first,
        later,
        ceiling,
        found.counters.copied_bytes / 1e6,
    ]


def counts(field: LoadedField, arguments: Any) -> list[float]:
    """Return the busiest rank's steps over the mean, without and with balance; and MB."""
    comm = field.domain.comm
    results = [timed(field, *arguments, settings=each)[1] for each in (PLAIN, BALANCED)]
    check_same(*results)
    steps = np.array(comm.allgather([result.local_counters.steps for result in results]))
    copied = np.array(comm.allgather(results[1].local_counters.copied_bytes)) / 1e6
    return [*steps.max(axis=0) / steps.mean(axis=0), copied.sum(), copied.max()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=FIELDS)
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--off-centre", action="store_true", help="for a file's region")
    parser.add_argument("--repeats", type=int, default=21)
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    rows: dict[str, list[list[Any]]] = {"region": [], "whole": []}
    for source in options.fields:
        field = load_field(source)
        if options.off_centre:
            field = off_centre(field)
        whole = None if options.count else load_field(source, comm=MPI.COMM_SELF)
        step_size = half_cell_step(field)
        for seeding, found in rows.items():
            for particles, steps in SIZES if whole else SIZES[1:]:
                arguments = field.seeds(particles, seeding), steps, step_size
                if whole:
                    figures = speedups(field, whole, arguments, options.repeats)
                else:
                    figures = counts(field, arguments)
                found.append([f"{field.name}, {seeding}, {particles:,} x {steps:,}", *figures])
    if comm.rank:
        return
    print(f"{comm.size} ranks on {processor()}\n")
    headings = ["default, ms", "first call", "later calls", "ceiling", "MB copied"]
    if options.count:
        headings = ["busiest over mean", "with balance", "MB copied", "most on a rank"]
    table = []
    for seeding, part in rows.items():
        for name, *rest in part:
            table.append([name, *(with_interval(x) if np.ndim(x) else f"{x:.2f}" for x in rest)])
        if not options.count:
            means = (with_interval([row[n] for row in part]) for n in (2, 3, 4))
            table.append([f"geometric mean, {seeding}", "", *means, ""])
    print_table(["", *headings], table)


if __name__ == "__main__":
    main()
