"""Time the collection of a cycle's times on imitated ranks.

One process plays each rank in turn, from the last to rank 0, with the real code and the real MPI
library. Before a rank's turn, all messages for it are sent to the process itself, in random
order and tagged with their senders. So it finds them in MPI's queue of unexpected messages, as a
rank that finishes last does. There is no network: no latency, no connections, and no contention.
"""

import argparse
import random
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, cast

from mpi4py import MPI

from benchmarks.tables import print_table
from insitu_tune.runtime import broadcast

ROOT = Path(__file__).parents[1]


class Collection(NamedTuple):
    root_seconds: float
    chain_seconds: float  # of the slowest chain of ranks that wait for each other
    most_messages: float  # that one rank receives
    closing_seconds: float
    result: tuple[Any, ...]  # the slowest time, the work, the mean waiting and the busiest rank


class ImitatedRank:
    """Stands in for one rank's communicator. What it sends, it sends to `outside`."""

    inside, outside = MPI.COMM_SELF.Dup(), MPI.COMM_SELF.Dup()

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.playing = False

    def Dup(self) -> "ImitatedRank":
        return self

    def Irecv(self, buffer: Any, source: int, _: int) -> MPI.Request:
        return self.inside.Irecv(buffer, 0, source) if self.playing else MPI.Request()

    def Isend(self, buffer: Any, destination: int, _: int) -> MPI.Request:
        return self.outside.Isend(buffer, 0, destination) if self.playing else MPI.Request()


def figures(rank: int) -> tuple[float, float, float]:
    """A rank's time, work and waiting, as in gather_in_c/imitated.c. Their sums are exact."""
    return 2 + rank * 37 % 1009 / 1024, rank, rank * 11 % 64 / 64


def in_python(ranks: int, seed: int) -> Collection:
    draw, status = random.Random(seed), MPI.Status()
    mail: dict[int, list[tuple[int, bytes, float]]] = defaultdict(list)
    most = 0
    for rank in reversed(range(ranks)):
        tuner_comm = broadcast.TunerComm(cast(Any, comm := ImitatedRank(rank, ranks)))
        comm.playing, arrived = True, mail.pop(rank, [])
        draw.shuffle(arrived)
        sends = [comm.inside.Isend(message, 0, sender) for sender, message, _ in arrived]
        comm.inside.Iprobe(0, 0)  # lets MPI queue them
        sent = comm.outside.Irecv(room := bytearray(256), 0) if rank else MPI.Request()
        own = figures(rank)
        started = perf_counter()
        time = tuner_comm.gather_time(*own, broadcast.Ending.FINISHED)
        seconds = perf_counter() - started
        chain = seconds + max((before for *_, before in arrived), default=0)
        MPI.Request.Waitall(sends)
        most = max(most, len(arrived))
        if rank:
            sent.Wait(status)
            mail[status.tag].append((rank, bytes(room[: status.count]), chain))
    words = [comm.outside.Irecv(bytearray(1024), 0, rank) for rank in range(1, ranks)]
    started = perf_counter()
    tuner_comm.share_closing_error(None, wait=True)
    closing = perf_counter() - started
    MPI.Request.Waitall(words)
    result = time.seconds, time.work, time.idle_seconds, time.busiest_rank
    return Collection(seconds, chain, most, closing, result)


def in_c(program: Path, ranks: int, seed: int) -> Collection:
    output = subprocess.check_output([program, str(ranks), str(seed)], timeout=120)
    root, chain, most, closing, *result = map(float, output.split())
    return Collection(root, chain, most, closing, tuple(result))


def totals(ranks: int) -> tuple[float, ...]:
    """Return what a collection must give, but for the busiest rank, which may be any of a tie."""
    seconds, work, waiting = zip(*map(figures, range(ranks)), strict=True)
    return max(seconds), sum(work), sum(waiting) / ranks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--mpicc", default="mpicc")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "imitated"), ROOT / "benchmarks/gather_in_c/imitated.c"
        flags = "-O2", f"-I{ROOT / 'adaptors/c'}", "-o", program, "-lm"
        subprocess.run([options.mpicc, source, *flags], check=True)
        codes: dict[str, Callable[[int, int], Collection]] = {
            "Python": in_python,
            "C": partial(in_c, program),
        }
        for language, ranks in product(codes, options.ranks):
            runs = [codes[language](ranks, seed) for seed in range(options.repeats)]
            if any(run.result[:3] != totals(ranks) for run in runs):
                raise SystemExit(f"the totals are wrong: {language}, {ranks} ranks")
            root, chain, most, closing = map(median, zip(*(run[:4] for run in runs), strict=True))
            times = [f"{1e3 * seconds:.3g}" for seconds in (root, chain, closing)]
            rows.append([f"{language}, {ranks:,} ranks", f"{most:,.0f}", *times])
    headings = ["Most messages to a rank", "Rank 0, ms", "Slowest chain, ms", "Strict close, ms"]
    print_table(["", *headings], rows)


if __name__ == "__main__":
    main()
