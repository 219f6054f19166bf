"""Ask whether simulated runs cost `wide` anything on real ones.

It is trained without a third of the real corpus's workloads, with and without the simulated corpus,
and scored on those workloads' real trials.
"""

import argparse
from collections import defaultdict
from zlib import crc32

import numpy as np

from benchmarks.tables import print_table
from insitu_tune.core.folders import shipped
from insitu_tune.training import read_corpus
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.samples import workload_key
from insitu_tune.training.models.catalogue import find_models

CORPORA = {"real": ["corpus.csv"], "both": ["corpus.csv", "simulated.csv"]}
_LEAST_TRIALS = 10  # for a workload to offer a choice


def is_held_out(run: Run) -> bool:
    return not run.setup.simulated and crc32(repr(workload_key(run.workload)).encode()) % 3 == 0


def figures(corpus: str, seed: int) -> list[object]:
    """Return the errors, and the speedup of each workload's trial with the best prediction."""
    spec = find_models(["wide"])["wide"]
    runs = read_corpus([shipped("models") / name for name in CORPORA[corpus]]).runs
    seen = spec.samples([run for run in runs if not is_held_out(run)])
    held = spec.samples([run for run in runs if is_held_out(run)])
    trained = spec.train(seen, seen.speedups, seed)
    predicted, truth = trained.predict(held.encode(trained.features)), held.speedups
    trials = defaultdict(list)
    for run, guess, speedup in zip(held.runs, predicted, truth, strict=True):
        trials[workload_key(run.workload)].append((guess, speedup))
    picks = [max((1.0, 1.0), *own)[1] for own in trials.values() if len(own) >= _LEAST_TRIALS]
    error, speedup = np.abs(predicted - truth).mean(), 1 / np.mean(1 / np.array(picks))
    return [corpus, len(truth), f"{error:.3f}", len(picks), f"{speedup:.3f}", f"{min(picks):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", choices=CORPORA, nargs="+", default=list(CORPORA))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header = ["trained on", "trials", "mean absolute error", "workloads", "speedup", "the least"]
    print_table(header, [figures(corpus, options.seed) for corpus in options.corpus])


if __name__ == "__main__":
    main()
