"""Check a job against the one-rank answer, and count what a rank does in the main loop.

Run it under mpiexec with 8, 27 or 64 ranks, on any number of cores. Each rank has one
block of a periodic cube, and the same flow and number of particles, so no count should
change with the size of the job.
"""

import itertools
import sys
import tracemalloc
from collections import Counter
from types import FrameType
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.tables import print_table
from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, Seeds, advect
from insitu_tune.advection.parallel.pod import PodLoop

POINTS, PARTICLES_A_RANK, STEPS, STEP_SIZE = 12, 4_096, 40, 0.02


class Watch:
    """Counts while the main loop runs."""

    def __init__(self) -> None:
        self.peers: set[int] = set()
        self.collective_bytes = self.peak_bytes = 0
        self.lines: Counter[str] = Counter()
        self.lines_a_poll = sys.maxsize

    def trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if "insitu_tune" not in frame.f_code.co_filename:
            return None
        name = frame.f_code.co_name
        if event == "line":
            self.lines[name] += 1
        elif event == "return" and name == "receive":  # once a turn of the waiting loop
            polling = ("_communicate", "receive", "progress", "reached", "_round_ended")
            self.lines_a_poll = min(self.lines_a_poll, sum(self.lines.pop(n, 0) for n in polling))
        return self.trace


class Watched(MPI.Intracomm):
    watch = Watch()

    def Isend(self, buf: Any, dest: int, tag: int = 0) -> MPI.Request:
        self.watch.peers.add(dest)
        return super().Isend(buf, dest, tag)

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> MPI.Request:
        self.watch.collective_bytes = max(self.watch.collective_bytes, sendbuf.nbytes)
        return super().Iallreduce(sendbuf, recvbuf, op)


def block_at(corner: tuple[int, ...]) -> Block:
    x, y, z = np.meshgrid(*[2 * np.pi * np.arange(POINTS) / POINTS] * 3, indexing="ij")
    flow = np.stack([0.6 + 0.3 * np.sin(y), 0.5 + 0.3 * np.sin(z), 0.4 + 0.3 * np.sin(x)], axis=-1)
    return Block(flow, corner, 1 / POINTS)


def watch_the_main_loop() -> None:
    run = PodLoop.run

    def watched(*arguments: Any) -> None:
        watch = Watched.watch = Watch()
        tracemalloc.start()
        sys.settrace(watch.trace)
        run(*arguments)
        sys.settrace(None)
        watch.peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    PodLoop.run = watched  # type: ignore[method-assign, assignment]


def main() -> None:
    comm = Watched(MPI.COMM_WORLD)
    across = round(comm.size ** (1 / 3))
    if across**3 != comm.size:
        raise SystemExit("the rank count must be a cube")
    corners = list(itertools.product(range(across), repeat=3))
    domain = Domain([block_at(corners[comm.rank])], comm=comm, period=(across,) * 3)
    count = PARTICLES_A_RANK * comm.size
    if comm.rank == 0:
        whole = Block(np.tile(block_at((0, 0, 0)).velocity, (across,) * 3 + (1,)), 0, 1 / POINTS)
        alone = Domain([whole], comm=MPI.COMM_SELF, period=(across,) * 3)
        expected = advect(alone, Seeds.whole(alone, count), STEPS, STEP_SIZE).gather()

    watch_the_main_loop()
    rows = []
    for settings in (Settings(), Settings(8, delay_send=False)):
        result = advect(domain, Seeds.whole(domain, count), STEPS, STEP_SIZE, settings=settings)
        watch, own = Watched.watch, result.local_counters
        polls = watch.lines_a_poll, watch.collective_bytes, watch.peak_bytes // 1024
        counts = np.array(comm.allgather((len(watch.peers), own.messages, own.launches, *polls)))
        if (found := result.gather()) is not None and expected is not None:
            if not all(np.array_equal(vars(found)[k], v) for k, v in vars(expected).items()):
                raise SystemExit("the particles differ from the one-rank answer")
            rows.append(
                [f"{comm.size}, {settings}", *np.median(counts, axis=0).round().astype(int)]
            )
    if comm.rank == 0:
        print("The particles are the one-rank answer, to the bit. The median rank's counts:\n")
        headings = ["peers", "messages", "launches", "lines a poll", "collective bytes", "peak KiB"]
        print_table(["ranks", *headings], rows)


if __name__ == "__main__":
    main()
