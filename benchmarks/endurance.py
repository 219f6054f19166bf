"""Run many cycles, and show that nothing piles up. Run it under mpiexec.

MPI cannot count its live objects. But it reuses the handles of freed ones, so the number that a
new communicator or request gets rises only if others have leaked. Open MPI numbers a request only
when asked to, so there a leak of requests shows only in the memory.
"""

import argparse
import gc
import os
import resource
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.cellular import seeds, velocity
from benchmarks.tables import print_table
from insitu_tune import ENGINE_KNOBS, Tuner, Workload
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook
from insitu_tune.runtime.cycle_log import read_cycle_log

COMM = MPI.COMM_WORLD
ROWS = 10
COLUMNS = ["resident MB", "Python objects", "descriptors", "threads", "communicator", "request"]
_HANDLE_INDEX = 2**20 - 1  # MPICH keeps a handle's kind in the bits above

Cycle = Callable[[int], Any]


@contextmanager
def tuner(log: Path) -> Iterator[Cycle]:
    """Three hooks whose sizes wander. Now and then a rank raises."""

    def cycle(number: int) -> None:
        particles = round(10 ** (4 + np.sin(number / 500)))
        workload = Workload(particles, 1_000, "region", name=f"hook {number % 3}")
        with suppress(KeyError), own.cycle(workload):
            if number % 101 == COMM.rank:
                raise KeyError

    with Tuner(log=log, knobs=ENGINE_KNOBS, strict=True) as own:
        yield cycle


@contextmanager
def hook(log: Path, **options: Any) -> Iterator[Cycle]:
    """A slab a rank, in new arrays each cycle. The particles cross between them."""
    line = np.linspace(0, 1, 4 * COMM.size + 1)
    own, field = slice(4 * COMM.rank, 4 * COMM.rank + 5), velocity(line)
    options = {"particles": 128, "steps": 20, "step_size": 0.03} | options
    with AdvectionHook(log=log, strict=True, **options) as advect:
        yield lambda _: advect(Block(field[own].copy(), coords=(line[own], line, line)))


def balanced(log: Path) -> AbstractContextManager[Cycle]:
    """The seeds lie on rank 0, and take enough steps to repay copies and threads."""
    bunch = 0.05 + seeds(2_000) * [0.4 / COMM.size, 0.3, 0.3]
    work = {"particles": None, "seeds": bunch, "steps": 300, "step_size": 0.003}
    return hook(log, balance=True, threads=2, **work)


SUBJECTS: dict[str, Callable[[Path], AbstractContextManager[Cycle]]] = {
    "tuner": tuner,
    "hook": hook,
    "pathlines": partial(hook, compute="pathlines", record_every=7, window=10),
    "balanced": balanced,
}


def held() -> list[float]:
    """The `COLUMNS`, each for the rank that has most."""
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    communicator = COMM.Dup()
    request = communicator.Irecv(bytearray(1), COMM.rank)
    handles = [each.py2f() & _HANDLE_INDEX for each in (communicator, request)]
    communicator.Send(b"\0", COMM.rank)
    request.Wait()
    communicator.Free()
    own = [round(resident / 1e6, 1), len(gc.get_objects())]
    own += [len(os.listdir(f"/proc/self/{folder}")) for folder in ("fd", "task")]
    return [max(column) for column in zip(*COMM.allgather(own + handles), strict=True)]


def endure(name: str, cycles: int, log: Path) -> None:
    rows, copying, started = [], 0, perf_counter()
    with SUBJECTS[name](log) as cycle:
        for number in range(1, cycles + 1):
            result = cycle(number)
            copying += bool(result and result.counters.copied_bytes)
            if number == cycles or number % max(cycles // ROWS, 1) == 0:
                rows.append([f"{number:,}", f"{perf_counter() - started:.1f}", *held()])
    if COMM.rank == 0:
        tuned = cycles - (name == "pathlines")  # whose first cycle only releases the tracers
        if (logged := sum(1 for _ in read_cycle_log(log))) != tuned:
            raise SystemExit(f"the log has {logged:,} of {tuned:,} cycles")
        print_table([f"cycles of the {name}, {COMM.size} ranks", "seconds", *COLUMNS], rows)
        print(f"{copying:,} cycles copied parts of blocks.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=100_000)
    parser.add_argument("--only", choices=SUBJECTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.only] if arguments.only else SUBJECTS:
            endure(name, arguments.cycles, Path(folder, f"{name}.jsonl"))


if __name__ == "__main__":
    main()
