"""Replay the paper's study on 64 GPUs, and print its Table 6 beside ours. All of ours is simulated.

It sweeps the paper's 108 workloads with its two settings, trains NN C and the forest on that
corpus, and replays their choices. The work is kept in FOLDER, so the same command goes on.
"""

import argparse
import itertools
import json
import math
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.tables import print_table
from insitu_tune import Settings, Workload
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.prediction import Replay, load_costs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import Oracle
from insitu_tune.training import Sweep, export_models, read_corpus
from insitu_tune.training.corpus.samples import select_samples
from insitu_tune.training.timing.fields import load_alone

FIELDS, RANKS = ("tank:128", "tokamak:128", "turbulence:128"), 64
PARTICLES, STEPS = [10**power for power in range(3, 9)], [100, 1_000, 10_000]
MODELS = {"nn-c": "NN C, oracle I", "rf": "Forest, oracle I"}
PAPER = {
    "NN C, oracle I": (1.095, 1.051),
    "Forest, oracle I": (1.090, 1.048),
    "Best of the corpus": (1.124, 1.095),
    "All of the corpus": (0.489, 0.754),
}

Speedups = dict[str, list[float]]  # of one workload, by row of the table


def sweep_and_train(folder: Path, budget: float) -> None:
    what = {"fields": FIELDS, "particles": PARTICLES, "steps": STEPS, "ranks": RANKS}
    how = {"launch_trials": 0, "gaps": 0, "cut_off": 1e6, "simulate": True, "costs": "gpu"}
    progress = Sweep(folder / "corpus.csv", **what, **how).run(budget)  # type: ignore[arg-type]
    if progress.done < progress.planned:
        raise SystemExit(progress.describe())
    if not all((folder / f"{name}.onnx").exists() for name in MODELS):
        export_models([folder / "corpus.csv"], folder, list(MODELS))


def speedups(replay: Replay, trials: list[float], oracles: dict[str, Oracle]) -> Speedups:
    default = replay.run(Settings()).seconds
    chosen = {row: oracle.decide(replay.workload).settings for row, oracle in oracles.items()}
    chosen["Best of the two settings"] = replay.best(["batch_size", "delay_send"])[0]
    chosen["Best of all four settings"] = replay.best()[0]
    found = {row: [default / replay.run(settings).seconds] for row, settings in chosen.items()}
    return found | {"Best of the corpus": [max(trials)], "All of the corpus": trials}


def report(found: list[tuple[float, Speedups]]) -> None:
    """Take each workload's default seconds, and its speedups."""
    rows = []
    for row in dict.fromkeys([*PAPER, *found[0][1]]):
        default, each = np.array([(seconds, x) for seconds, own in found for x in own[row]]).T
        ours = default.sum() / (default / each).sum(), each.mean(), each.min(), each.max()
        paper = [f"{x:.3f}" for x in PAPER[row]] if row in PAPER else ["", ""]
        rows.append([row, *(f"{x:.3f}" for x in ours), *paper])
    headings = ["simulated: aggregated", "mean", "least", "most", "the paper: aggregated", "mean"]
    print_table([f"Speedup on {len(found)} workloads", *headings], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=float, default=math.inf, help="in seconds")
    options = parser.parse_args()
    folder, deadline = options.folder, perf_counter() + options.budget
    sweep_and_train(folder, options.budget)
    oracles = {
        row: Oracle(load_model(folder / f"{name}.onnx"), "I", ranks=RANKS)
        for name, row in MODELS.items()
    }
    runs, kept = (
        select_samples(read_corpus([folder / "corpus.csv"]).runs).runs,
        folder / "kept.json",
    )
    found, fields = (
        json.loads(kept.read_text()) if kept.exists() else {},
        load_alone(FIELDS, None, {}),
    )
    for counts in itertools.product(PARTICLES, STEPS, SEEDINGS, fields):
        if (key := str(counts)) not in found:
            if perf_counter() > deadline:
                raise SystemExit("the budget is spent; run the same command to go on")
            workload, (field, step_size, _) = Workload(*counts), fields[counts[-1]]
            replay = Replay(field, workload, step_size, RANKS, load_costs("gpu"))
            trials = [run.speedup or 0.0 for run in runs if run.workload == workload]
            found[key] = replay.run(Settings()).seconds, speedups(replay, trials, oracles)
            kept.write_text(json.dumps(found))
    report(list(found.values()))


if __name__ == "__main__":
    main()
