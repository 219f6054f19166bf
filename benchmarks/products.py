"""Time paths, FTLE and the other analyses beside end points, with their memory, on one rank."""

import tracemalloc
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import cellular
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block, Domain, Seeds, advect, ftle

_LATTICE, _STEPS = (40, 40, 40), 200


def main() -> None:
    line = np.linspace(0, 1, 128)
    field, step_size = cellular.velocity(line), line[1] / 2
    block = Block(field, spacing=line[1], scalars={"T": field[..., 0].copy()})
    domain, later = Domain([block]), Domain([Block(field * 0.9, spacing=line[1])])
    metres = np.array([111_195, 111_195, 1], np.float32)  # the same flow, on a degree of the sphere
    sphere = Domain([Block(field * metres, spacing=line[1])], coordinates="geographic")
    seeds = Seeds.lattice(domain, _LATTICE, *(box := ((0.01,) * 3, (0.99,) * 3)))

    def lines(**how: Any) -> Callable[[], Any]:
        return lambda: advect(domain, seeds, _STEPS, step_size, threads=1, **how)

    runs: dict[str, Callable[[], Any]] = {
        "end points": lines(),
        "streamlines, every 10th step": lines(record_every=10),
        "streamlines, every step": lines(record_every=1),
        "end points, two time levels": lines(until=later),
        "end points, courant=1": lines(courant=1),
        "the same time in 2 steps, courant=1": lambda: advect(
            domain, seeds, 2, _STEPS / 2 * step_size, threads=1, courant=1
        ),
        "end points, with a sample": lines(sample=["T"]),
        "streamlines, every 10th step, with a sample": lines(record_every=10, sample=["T"]),
        "end points, with a plane that none meets": lines(stop=["x=2"]),
        "end points, with a threshold that none meets": lines(stop=["T>2"]),
        "end points, geographic": lambda: advect(sphere, seeds, _STEPS, step_size, threads=1),
        "FTLE": lambda: ftle(
            domain, _LATTICE, _STEPS, step_size, low=box[0], high=box[1], threads=1
        ),
    }
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(7):
        for name, run in runs.items():
            started = perf_counter()
            run()
            times[name].append(perf_counter() - started)
    rows = []
    for name, run in runs.items():
        tracemalloc.start()
        paths = getattr(run(), "paths", None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        count, unit = (len(paths.times), "point") if paths else (len(seeds.ids), "particle")
        ratio = with_interval(np.divide(times[name], times["end points"]))
        rows.append([name, f"{median(times[name]):.2f}", ratio, f"{peak / count:.0f} a {unit}"])
    print_table(["", "Seconds", "Times end points", "Peak bytes"], rows)


if __name__ == "__main__":
    main()
