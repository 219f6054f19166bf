"""Time steady advection in this checkout and in another git revision, taking turns on one core."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from zlib import crc32

import numpy as np

from benchmarks import cellular
from benchmarks.cellular import CASES, Case

_SMALL = {"a launch": (Case(32, 1, 10_000), 1, 1), "a call": (Case(32, 1, 1), None, 500)}
_WORK = {str(case): (case, None, 1) for case in CASES} | _SMALL  # with batch size and calls


def serve() -> None:
    """Answer each name on standard input with seconds and a checksum of the end points."""
    from insitu_tune import Settings
    from insitu_tune.advection import Block, Domain, advect

    lines = {case.points: np.linspace(0, 1, case.points) for case, _, _ in _WORK.values()}
    domains = {n: Domain([Block(cellular.velocity(x), spacing=x[1])]) for n, x in lines.items()}
    for name in sys.stdin:
        case, batch_size, calls = _WORK[name.strip()]
        work = domains[case.points], cellular.seeds(case.particles), case.steps, 0.5 / case.points
        started = perf_counter()
        for _ in range(calls):
            ends = advect(*work, settings=Settings(batch_size, not batch_size)).local
        seconds = perf_counter() - started
        print(seconds, crc32(ends.positions[np.argsort(ends.ids)].data), flush=True)


def start(package_root: Path) -> subprocess.Popen[str]:
    search = os.pathsep.join([str(package_root), str(Path(__file__).parents[1])])
    return subprocess.Popen(
        [sys.executable, "-P", "-c", "from benchmarks.revisions import serve; serve()"],
        env={**os.environ, "PYTHONPATH": search},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(server: subprocess.Popen[str], name: str) -> tuple[float, str]:
    assert server.stdout
    print(name, file=server.stdin, flush=True)
    seconds, checksum = server.stdout.readline().split()
    return float(seconds), checksum


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--pairs", type=int, default=21)
    options, root, rows = parser.parse_args(), Path(__file__).parents[1], []
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", options.revision, "insitu_tune"]
        archive = subprocess.check_output(command, cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with start(root) as ours, start(Path(folder)) as theirs:
            for name in _WORK:
                same = ask(ours, name)[1] == ask(theirs, name)[1]
                ratios = []
                for pair in range(options.pairs):
                    turns = (ours, theirs) if pair % 2 else (theirs, ours)
                    seconds = {server: ask(server, name)[0] for server in turns}
                    ratios.append(seconds[ours] / seconds[theirs])
                low, _, high = quantiles(ratios)
                rows.append([name, f"{median(ratios):.2f} ({low:.2f} to {high:.2f})", same])
    cellular.print_table(["", f"Time over {options.revision}'s (quartiles)", "Same bits"], rows)


if __name__ == "__main__":
    main()
