"""Run the demo several times, each with nothing learned, and print each run's final speedup."""

import argparse
import re
import subprocess
import sys
import tempfile
from time import perf_counter

from benchmarks.tables import print_table, with_interval

_FINAL = re.compile(r"Measured speedup over the default: (.+)x \((.+) s tuned, (.+) s default\)")


def run_once(flags: list[str]) -> list[str]:
    """Return the speedup, and the seconds tuned, by default and in all."""
    with tempfile.TemporaryDirectory() as folder:  # the tuner would resume from an older log
        command = [sys.executable, "-m", "insitu_tune", "demo", "--out", folder, *flags]
        started = perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    if done.returncode or not (final := _FINAL.search(done.stdout)):
        sys.exit(f"the demo failed:\n{done.stdout}{done.stderr}")
    return [*final.groups(), f"{perf_counter() - started:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the demo.")
    parser.add_argument("--runs", type=int, default=5)
    options, flags = parser.parse_known_args()
    rows = [[str(run), *run_once(flags)] for run in range(1, options.runs + 1)]
    print_table(["run", "speedup", "tuned, s", "default, s", "whole command, s"], rows)
    print(f"\nSpeedup: {with_interval([float(row[1]) for row in rows])}")


if __name__ == "__main__":
    main()
