"""Score a model's choices, with no learning, against the best settings of a replay.

Every figure is simulated. Give it fields that the model did not see; the workloads are drawn at
random. A share is the time that the model's choices save over what the replay's best settings save.
"""

import argparse
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
from insitu_tune.prediction import Replay, load_costs

from benchmarks.cellular import print_table
from benchmarks.simulated_corpus import log_uniform
from insitu_tune import Settings, Workload
from insitu_tune.core.settings import SETTINGS
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import LastCycle, Oracle
from insitu_tune.training.timing.fields import load_alone

KNOBS = {"all four": tuple(SETTINGS), "the paper's two": ("batch_size", "delay_send")}
TOLD = ("ranks only", "the job", "and the default's waiting", "and its own choice's waiting")


class Outcome(NamedTuple):
    """Simulated seconds of one workload."""

    default: float
    best: float
    chosen: float


def replays(source: str, ranks: list[int], count: int, seed: int) -> Iterator[Replay]:
    """Draw `count` workloads for each seeding, rank count and device."""
    ((field, half_cell, _),) = load_alone([source], None, {}).values()
    random = np.random.default_rng([seed, crc32(field.name.encode())])
    for seeding, size, device, _ in itertools.product(
        SEEDINGS, ranks, ("cpu", "gpu"), range(count)
    ):
        particles, steps = log_uniform(random, 1e4, 1e8), log_uniform(random, 100, 10_000)
        workload = Workload(round(particles), round(steps), seeding)
        step_size = half_cell * log_uniform(random, 0.5, 4)
        yield Replay(field, workload, step_size, size, load_costs(device))


def choices(replay: Replay, oracle: Callable[..., Oracle]) -> Iterator[Settings]:
    """Yield the choice for each of `TOLD`. The job is the kernel and the imbalance."""
    yield oracle(ranks=replay.ranks).decide(replay.workload).settings
    told = oracle(ranks=replay.ranks, kernel=replay.costs.kernel)
    workload = replace(replay.workload, imbalance=replay.imbalance)
    yield (first := told.decide(workload).settings)
    for settings in (Settings(), first):
        yield told.decide(workload, LastCycle(settings, replay.run(settings).idle_share)).settings


def figures(outcomes: list[Outcome]) -> list[str]:
    """Return the attainable speedup, the shares by time and by workload, and the worst slowdown."""
    default, best, chosen = np.array(outcomes).T
    by_time = (default - chosen).sum() / (default - best).sum()
    alike = (1 - chosen / default).sum() / (1 - best / default).sum()
    attainable, worst = len(best) / (best / default).sum(), (chosen / default).max()
    return [f"{attainable:.2f}", f"{alike:.0%}", f"{by_time:.0%}", f"{worst:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--workloads", type=int, default=3, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model, results = load_model(options.model), defaultdict(list)
    oracles = {
        name: cache(partial(Oracle, model, "II", Knobs(dict.fromkeys(knobs, "auto"))))
        for name, knobs in KNOBS.items()
    }
    for source in options.fields:
        for replay in replays(source, options.ranks, options.workloads, options.seed):
            default = replay.run(Settings(), math.inf).seconds
            for name, knobs in KNOBS.items():
                times = [replay.run(each).seconds for each in choices(replay, oracles[name])]
                best = min(replay.best(knobs)[1].seconds, *times)
                for told, seconds in zip(TOLD, times, strict=True):
                    key = name, replay.costs.device, replay.ranks, told
                    results[key].append(Outcome(default, best, seconds))
    header = ["simulated: knobs", "costs", "ranks", "the model is told", "workloads"]
    header += ["attainable speedup", "share, workloads alike", "share, by time", "worst slowdown"]
    keys = sorted(results, key=lambda key: key[:3])
    print_table(header, [[*key, len(results[key]), *figures(results[key])] for key in keys])


if __name__ == "__main__":
    main()
