"""Time saving tracers, and loading them on another cut of the mesh. Run it under mpiexec."""

import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks import cellular
from benchmarks.meshes import displaced, lattice
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block, CurvilinearBlock, Domain, Seeds, Tracers

COMM = MPI.COMM_WORLD
POINTS = {"grid": 161, "curvilinear": 101}  # along each axis
TRACERS, STEPS, ROUNDS = 100_000, 9, 5


def slabs(kind: str, axis: int) -> Domain:
    """Cut the unit cube along `axis`, into a slab for each rank. The field is float64."""
    lines: list[Any] = [np.linspace(0, 1, POINTS[kind])] * 3
    ends = np.linspace(0, POINTS[kind] - 1, COMM.size + 1).astype(int)
    lines[axis] = lines[axis][ends[COMM.rank] : ends[COMM.rank + 1] + 1]
    points = lattice(*lines) if kind == "grid" else displaced(lattice(*lines))
    field = cellular.velocity_at(points).astype(np.float64)
    block = Block(field, coords=lines) if kind == "grid" else CurvilinearBlock(field, points)
    return Domain([block])


def now() -> float:
    COMM.Barrier()
    return perf_counter()


def measure(kind: str, folder: Path) -> list[str]:
    """Loading includes the first step on the new cut, which compares the meshes."""
    before, after = slabs(kind, 0), slabs(kind, 1)
    tracers = Tracers(before, Seeds.whole(before, TRACERS), record_every=1)
    tracers.advance(before, steps=STEPS, step_size=1e-3)
    rounds = []
    for _ in range(1 + ROUNDS):  # the first may compile
        started = now()
        tracers.save(folder)
        saved = now()
        Tracers.load(folder).advance(after, steps=1, step_size=1e-3)
        rounds.append((saved - started, now() - saved))
    size = sum(path.stat().st_size for path in folder.iterdir())
    times = [with_interval(each) for each in np.transpose(rounds[1:])]
    return [f"{kind}, {POINTS[kind]}³", f"{size / 1e6:.0f}", *times]


def main() -> None:
    with tempfile.TemporaryDirectory() as own:
        folder = Path(COMM.bcast(own))
        rows = [measure(kind, folder / kind) for kind in POINTS]
        COMM.Barrier()
    if COMM.rank == 0:
        print_table(["Mesh", "MB", "Seconds to save", "Seconds to load and take a step"], rows)


if __name__ == "__main__":
    main()
