"""Time a whole tuner cycle beside the least that any tuner must do. Run it under mpiexec."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TextIO

import numpy as np
from mpi4py import MPI

from benchmarks.tables import print_table, with_interval
from insitu_tune import Tuner, Workload
from insitu_tune.runtime.cycle_log import read_cycle_log

COMM = MPI.COMM_WORLD
ROUNDS, CYCLES = 20, 100
_particles = itertools.count(1_000)


def bare_cycle(log: TextIO) -> None:
    """A broadcast, a reduction and a flushed log line."""
    settings, seconds, slowest = np.zeros(4, np.int64), np.zeros(1), np.zeros(1)
    COMM.Bcast(settings)
    COMM.Reduce(seconds, slowest, MPI.MAX)
    if COMM.rank == 0:
        log.write(json.dumps({"batch_size": int(settings[0]), "seconds": slowest[0]}) + "\n")
        log.flush()


def tuned_cycle(tuner: Tuner) -> None:
    """No workload comes twice."""
    with tuner.cycle(Workload(next(_particles), 1_000, "region", "tank")):
        pass


def seconds_each(cycle: Callable[[], None]) -> float:
    COMM.Barrier()
    started = perf_counter()
    for _ in range(CYCLES):
        cycle()
    return float(max(COMM.allgather(perf_counter() - started))) / CYCLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["default"])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cycles = {"bare": partial(bare_cycle, stack.enter_context((folder / "bare").open("a")))}
        for model, learn in itertools.product(parser.parse_args().models, (True, False)):
            tuner = stack.enter_context(
                Tuner(model, log=folder / "tuned", learn=learn, strict=True)
            )
            cycles[f"{model}, learn={learn}"] = partial(tuned_cycle, tuner)
        rounds = [{name: seconds_each(c) for name, c in cycles.items()} for _ in range(ROUNDS)]
        if COMM.rank == 0:
            if not all(record["predicted_speedup"] for record in read_cycle_log(folder / "tuned")):
                raise SystemExit("a model did not score this workload")
            times = {name: np.array([each[name] for each in rounds]) for name in cycles}
            rows = [
                [n, f"{1e6 * median(t):.1f}", with_interval(t / times["bare"], ".1f")]
                for n, t in times.items()
            ]
            print_table([f"{COMM.size} ranks", "µs a cycle", "times bare"], rows)


if __name__ == "__main__":
    main()
