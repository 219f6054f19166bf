"""Time reading a cycle log and a corpus, and the report of each, at two sizes side by side."""

import argparse
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import process_time

from benchmarks.tables import print_table
from insitu_tune import Settings, Tuner, Workload
from insitu_tune.reports.report import write_report
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import Run, Setup
from insitu_tune.training.corpus.writer import CorpusWriter
from insitu_tune.training.timing.plan import plan_workloads, trial_settings

FACTOR = 10


def seconds_of(settings: Settings, noise: random.Random) -> float:
    return (1 + abs(math.log((settings.batch_size or 1_000) / 32)) / 5) * noise.uniform(1, 1.1)


def write_log(path: Path, lines: int) -> None:
    """One run of a real tuner, with three hooks."""
    noise = random.Random(0)
    with Tuner(log=path, strict=True) as tuner:
        for cycle in range(lines):
            settings = tuner.choose(Workload(10_000, 1_000, "region", name=f"hook {cycle % 3}"))
            tuner.record(seconds_of(settings, noise))


def write_corpus(path: Path, lines: int) -> None:
    """Visits of nine runs, three of them with the default, as a sweep makes them."""
    noise, workloads, writer = random.Random(0), plan_workloads("tank"), CorpusWriter(path)
    for line in range(lines):
        visit, place = divmod(line, 9)
        workload = workloads[visit % len(workloads)]
        settings = trial_settings(workload, line) if place % 4 else Settings()
        setup = Setup("machine", 2, "cpu", "64x64x64", 0.01)
        writer.append(Run(workload, settings, setup, f"v{visit}", seconds_of(settings, noise)))


def report(path: Path) -> None:
    write_report([path], path.with_suffix(".html"))


def resume_tuner(path: Path) -> None:
    Tuner(log=path, strict=True).close()


READERS: list[tuple[str, str, Callable[[Path], object]]] = [
    ("a log's records", ".jsonl", lambda path: list(read_cycle_log(path))),
    ("a log, by a tuner that resumes", ".jsonl", resume_tuner),
    ("a log as a corpus", ".jsonl", lambda path: read_corpus([path])),
    ("a log's report", ".jsonl", report),
    ("a corpus", ".csv", lambda path: read_corpus([path])),
    ("a corpus, by a sweep that resumes", ".csv", CorpusWriter),
    ("a corpus's report", ".csv", report),
]


def processor_seconds(read: Callable[[Path], object], path: Path) -> float:
    started = process_time()
    read(path)
    return process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=10_000, help="of the smaller files")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sizes, rows = (options.lines, FACTOR * options.lines), []
    with tempfile.TemporaryDirectory() as folder:
        for lines in sizes:
            write_log(Path(folder, f"{lines}.jsonl"), lines)
            write_corpus(Path(folder, f"{lines}.csv"), lines)
        for name, suffix, read in READERS:
            paths = [Path(folder, f"{lines}{suffix}") for lines in sizes]
            rounds = [[processor_seconds(read, p) for p in paths] for _ in range(options.repeats)]
            small, large = map(min, zip(*rounds, strict=True))
            rows.append([name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"])
    print_table(["reading", *(f"{lines:,} lines, s" for lines in sizes), "ratio"], rows)


if __name__ == "__main__":
    main()
