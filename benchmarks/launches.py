"""Time what a launch and a call cost, apart from the steps that they take."""

from time import perf_counter

import numpy as np

from benchmarks import cellular
from benchmarks.tables import print_table, with_interval
from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, advect
from insitu_tune.advection.analysis.walls import forget_walls


def scan_times() -> list[float]:
    """Time calls of one step that scan a large grid."""
    line, times = np.linspace(0, 1, 128), []
    domain = Domain([Block(cellular.velocity(line), spacing=line[1])])
    for _ in range(21):
        forget_walls(domain.channel)
        started = perf_counter()
        advect(domain, cellular.seeds(1), 1, 0.001)
        times.append((perf_counter() - started) * 1_000 / len(line) ** 3)
    return times


def main() -> None:
    """One particle, one step a launch, and communication after each."""
    line = np.linspace(0, 1, 32)
    block, seed = Block(cellular.velocity(line), spacing=line[1]), cellular.seeds(1)
    domain, settings = Domain([block]), Settings(batch_size=1, delay_send=False)
    cases: dict[str, tuple[Domain | list[Block], int]] = {
        "a launch": (domain, 10_000),
        "a call on a Domain": (domain, 1),
        "a call on blocks": ([block], 1),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(21):
        for name, (blocks, steps) in cases.items():
            started = perf_counter()
            for _ in range(calls := 1 if steps > 1 else 50):
                launches = advect(blocks, seed, steps, 0.01, settings=settings).counters.launches
            times[name].append((perf_counter() - started) / (calls * launches))
    times["the scan for walls, for 1,000 points"] = scan_times()
    print_table(
        ["", "µs"], [[n, with_interval(np.multiply(t, 1e6), ".1f")] for n, t in times.items()]
    )


if __name__ == "__main__":
    main()
