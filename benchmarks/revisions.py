"""Time this checkout and another git revision, taking turns on one core, and compare their bits."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any
from zlib import crc32

import numpy as np

from benchmarks import cellular
from benchmarks.cellular import CASES, Case
from benchmarks.tables import print_table, with_interval


def _work(folder: Path) -> dict[str, tuple[Callable[[], Any], int]]:
    """Each row's call, and how often it is repeated. Only released names are used."""
    from insitu_tune import Settings, Tuner, Workload
    from insitu_tune.advection import Block, Domain, advect, ftle

    lines = {n: np.linspace(0, 1, n) for n in {32, 64, *(case.points for case in CASES)}}
    domains = {n: Domain([Block(cellular.velocity(x), spacing=x[1])]) for n, x in lines.items()}
    later = Domain([Block(-cellular.velocity(lines[64]), spacing=lines[64][1])])

    def call(case: Case, **options: Any) -> Callable[[], Any]:
        seeds, step_size = cellular.seeds(case.particles), 0.5 / case.points
        return partial(advect, domains[case.points], seeds, case.steps, step_size, **options)

    def cycle(learn: bool) -> Callable[[], Any]:
        """No workload comes twice, so the model scores each."""
        tuner, particles = Tuner(log=folder / str(learn), learn=learn), itertools.count(1_000)

        def run() -> None:
            with tuner.cycle(Workload(next(particles), 1_000, "region", "tank")):
                pass

        return run

    return {str(case): (call(case), 1) for case in CASES} | {
        "paths": (call(Case(64, 10_000, 200), record_every=1), 1),
        "two time levels": (call(Case(64, 10_000, 200), until=later), 1),
        "FTLE": (partial(ftle, domains[64], (32, 32, 32), 100, 0.5 / 64), 1),
        "a launch": (call(Case(32, 1, 10_000), settings=Settings(1, False)), 1),
        "a call": (call(Case(32, 1, 1)), 500),
        "a tuner cycle": (cycle(learn=True), 500),
        "a tuner cycle, learn=False": (cycle(learn=False), 500),
    }


def _checksum(result: Any) -> int:
    if result is None:
        return 0
    if hasattr(result, "advection"):
        return crc32(result.local.exponent.tobytes())
    if result.paths is not None:
        return crc32(result.paths.positions.tobytes() + result.paths.times.tobytes())
    return crc32(result.gather().positions.tobytes())


def serve() -> None:
    """List the rows. Then answer each row's name on standard input with seconds and a checksum."""
    with tempfile.TemporaryDirectory() as folder:
        work = _work(Path(folder))
        print(*work, sep="\t", flush=True)
        for name in sys.stdin:
            call, repeats = work[name.strip()]
            started = perf_counter()
            for _ in range(repeats):
                result = call()
            print(perf_counter() - started, _checksum(result), flush=True)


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
        command = ["git", "archive", options.revision, "insitu_tune", "models"]
        archive = subprocess.check_output(command, cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with start(root) as ours, start(Path(folder)) as theirs:
            assert ours.stdout
            assert theirs.stdout
            theirs.stdout.readline()
            for name in ours.stdout.readline().strip().split("\t"):
                checksums = {ask(server, name)[1] for server in (ours, theirs)}
                same = "" if checksums == {"0"} else len(checksums) == 1
                ratios = []
                for pair in range(options.pairs):
                    turns = (ours, theirs) if pair % 2 else (theirs, ours)
                    seconds = {server: ask(server, name)[0] for server in turns}
                    ratios.append(seconds[ours] / seconds[theirs])
                rows.append([name, with_interval(ratios), same])
    print_table(["", f"Time over {options.revision}'s", "Same bits"], rows)


if __name__ == "__main__":
    main()
