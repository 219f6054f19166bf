"""The hook's share of a simulation's wall time, with and without a budget. Run it under mpiexec."""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.cellular import velocity
from benchmarks.tables import print_table
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log

COMM = MPI.COMM_WORLD
POINTS, TIME_A_CYCLE, CYCLES_WITHOUT = 65, 0.002, 20
HOOKS: dict[str, dict[str, Any]] = {
    "end points, 2,000 x 100": {"particles": 2_000, "steps": 100, "step_size": 0.005},
    "end points, 20,000 x 100": {"particles": 20_000, "steps": 100, "step_size": 0.005},
    "FTLE, 24³ x 50": {"compute": "ftle", "lattice": [24] * 3, "steps": 50, "step_size": 0.005},
    "pathlines, 20,000 x 8": {"compute": "pathlines", "particles": 20_000, "steps": 8},
}
_PARTS = "setup_seconds", "seconds", "output_seconds"


def own_slab() -> Block:
    line = np.linspace(0, 1, POINTS)
    low, high = ((POINTS - 1) * rank // COMM.size for rank in (COMM.rank, COMM.rank + 1))
    return Block(velocity(line)[low : high + 1], origin=(line[low], 0, 0), spacing=[line[1]] * 3)


def simulate(seconds: float) -> None:
    """Stand in for a solver: keep the core busy, and end with the other ranks."""
    until = perf_counter() + seconds
    while perf_counter() < until:
        pass
    COMM.Barrier()


def run(cycles: int, cycle_seconds: float, **options: Any) -> tuple[float, float, int]:
    """Return the hook's share of the wall time, how much of its time the log has, and its runs."""
    slab, in_hook = own_slab(), 0.0
    with tempfile.TemporaryDirectory() as own_folder:
        folder = Path(COMM.bcast(own_folder))
        log, output = folder / "cycles.jsonl", folder / "result.npz"
        with AdvectionHook(log=log, output=output, strict=True, **options) as hook:
            began = perf_counter()
            for cycle in range(cycles):
                simulate(cycle_seconds)
                started = perf_counter()
                hook(slab, cycle, cycle * TIME_A_CYCLE)
                in_hook += perf_counter() - started
            wall = perf_counter() - began
        records = [] if COMM.rank else list(read_cycle_log(log))
    logged = sum(record[part] or 0.0 for record in records for part in _PARTS)
    share = max(COMM.allgather(in_hook / wall))
    return share, logged / in_hook, sum(not record["skipped"] for record in records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=0.05)
    parser.add_argument("--cycles", type=int, default=200)
    parser.add_argument("--cycle-seconds", type=float, default=0.05, help="of the simulation")
    given = parser.parse_args()
    rows, worst = [], 0.0
    for name, options in HOOKS.items():
        share, logged, runs = run(given.cycles, given.cycle_seconds, budget=given.budget, **options)
        without, *_ = run(CYCLES_WITHOUT, given.cycle_seconds, **options)
        rows.append([name, f"{without:.3f}", f"{share:.4f}", runs, f"{logged:.1%}"])
        worst = max(worst, abs(share / given.budget - 1))
    if COMM.rank == 0:
        headings = [f"{COMM.size} ranks", "share without a budget", f"with {given.budget:g}"]
        print_table([*headings, f"advections in {given.cycles} cycles", "time in the log"], rows)
    if worst > 0.2:
        raise SystemExit(f"a share missed the budget by {worst:.0%} of it")


if __name__ == "__main__":
    main()
