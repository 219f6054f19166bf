"""Time finding a point's block, and setting up, as the blocks grow in number."""

import itertools
from time import perf_counter

import numpy as np

from benchmarks import cellular
from benchmarks.tables import print_table, with_interval
from insitu_tune.advection import Block, Domain

POINTS = 129


def cut(across: int, shared: int) -> list[Block]:
    line = np.linspace(0, 1, POINTS)
    field = cellular.velocity(line)
    edges = [n * (POINTS - 1) // across for n in range(across)] + [POINTS]
    parts = [slice(low, high + shared) for low, high in itertools.pairwise(edges)]
    return [
        Block(field[window], [line[part.start] for part in window], line[1])
        for window in itertools.product(parts, repeat=3)
    ]


def main() -> None:
    points = cellular.seeds(1_000_000)
    Domain(cut(1, 1))  # compiles
    domains, set_up = {}, {}
    for across, shared in ((1, 1), (4, 1), (32, 1), (32, 0)):
        name = f"{across**3:,}" + ("" if shared else ", with halo cells")
        blocks, started = cut(across, shared), perf_counter()
        domains[name] = Domain(blocks)
        set_up[name] = perf_counter() - started
    times: dict[str, list[float]] = {name: [] for name in domains}
    for _ in range(7):
        for name, domain in domains.items():
            started = perf_counter()
            domain.mesh.place(points)
            times[name].append((perf_counter() - started) / len(points))
    rows = [
        [n, with_interval(np.multiply(t, 1e9), ".0f"), f"{set_up[n]:.2f}"] for n, t in times.items()
    ]
    print_table(["blocks", "ns to find a point", "seconds to set up on one rank"], rows)


if __name__ == "__main__":
    main()
