"""How the time to make a plan for `balance` grows with the ranks. It needs no MPI.

The routes are made up: random walks through a cube of blocks, one block a rank, from seeds in an
eighth of it. There are as many as a pilot has.
"""

from time import process_time

import numpy as np

from benchmarks.tables import print_table
from insitu_tune.advection.parallel.balance.pilot import route_count
from insitu_tune.advection.parallel.balance.plan import Costs, make_plan
from insitu_tune.advection.parallel.balance.windows import Cut, Routes

CELLS, POINTS, STEPS_A_RANK = 32, 24, 1e7  # along a block; on a route; in the call


def made_up_job(side: int, random: np.random.Generator) -> tuple[Routes, Cut]:
    """Return routes, and the cut into `side` cubed blocks."""
    ranks, shape = side**3, (side,) * 3
    low = CELLS * np.column_stack(np.unravel_index(np.arange(ranks), shape))
    cut = Cut(np.column_stack([low, low + CELLS, np.arange(ranks)]), np.ones(3, int), 12, False)
    count = route_count(10_000 * ranks, ranks)
    walks = random.normal(0, CELLS / 8, (count, POINTS, 3)).cumsum(axis=1)
    walks += random.uniform(0, side * CELLS / 2, (count, 1, 3))
    cell = np.abs(walks).astype(np.int64).clip(max=side * CELLS - 1).reshape(-1, 3)
    steps = np.full((count, POINTS), STEPS_A_RANK * ranks / count / (POINTS - 1))
    steps[:, -1] = 0
    rank = np.ravel_multi_index(tuple((cell // CELLS).T), shape)
    return Routes(np.repeat(np.arange(count), POINTS), rank, cell, steps.ravel()), cut


def main() -> None:
    rows = []
    for side in (4, 8, 16, 32):
        routes, cut = made_up_job(side, np.random.default_rng(0))
        memory, seconds = cut.bytes_by_rank(cut.blocks, ranks := side**3), []
        for _ in range(3):
            started = process_time()
            if make_plan(routes, cut, memory, Costs()) is None:
                raise SystemExit("there was no plan")
            seconds.append(process_time() - started)
        least = min(seconds)
        rows.append([f"{ranks:,}", f"{1e3 * least:.0f}", f"{1e6 * least / ranks:.0f}"])
    print_table(["ranks", "planning, ms", "µs a rank"], rows)


if __name__ == "__main__":
    main()
