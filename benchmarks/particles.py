"""Measure time and peak memory for one and ten million particles. Linux; any rank count."""

import ctypes
import re
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from mpi4py import MPI

from benchmarks.tables import print_table
from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, Seeds, advect

COMM = MPI.COMM_WORLD
LAYERS, POINTS, STEPS = 10, 64, 20


def resident(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(domain: Domain, count: int, settings: Settings) -> tuple[float, float]:
    """Return seconds, and the sum of the ranks' peaks in resident memory, a particle."""
    seeds = Seeds.whole(domain, count)
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be used again uncounted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    COMM.Barrier()
    started = perf_counter()
    advect(domain, seeds, STEPS, 1 / (STEPS * COMM.size), settings=settings, threads=1)
    seconds = max(COMM.allgather(perf_counter() - started))
    return seconds, COMM.allreduce(resident("VmHWM") - before) / count


def main() -> None:
    """In a periodic channel, every particle moves one rank along: the worst case for memory."""
    flow = np.zeros((LAYERS, POINTS, POINTS, 3), np.float32)
    flow[..., 0] = 1
    spacing = 1 / (LAYERS * COMM.size), 1 / (POINTS - 1), 1 / (POINTS - 1)
    domain = Domain([Block(flow, (COMM.rank / COMM.size, 0, 0), spacing)], period=(1, None, None))
    rows = []
    for settings in (Settings(), Settings(5, False), Settings(None, False, 100_000)):
        rounds = [[measure(domain, n, settings) for n in (10**6, 10**7)] for _ in range(3)]
        few, many = (median(each[size][0] for each in rounds) for size in (0, 1))
        peak = max(each[1][1] for each in rounds)
        rows.append([settings, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}", f"{peak:.0f}"])
    if COMM.rank == 0:
        headings = ["s, 1 million", "s, 10 million", "ratio", "bytes a particle, 10 million"]
        print_table([f"{COMM.size} rank(s)", *headings], rows)


if __name__ == "__main__":
    main()
