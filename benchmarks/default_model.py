"""Score a model's choices, with no learning, against the best settings of a replay.

Every figure is simulated. Give it fields that the model did not see; the workloads are drawn at
random. A share is the time that the model's choices save over what the replay's best settings save.
"""

import argparse
import itertools
import math
import shelve
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from benchmarks.simulated_corpus import log_uniform
from benchmarks.tables import print_table
from insitu_tune import Settings, Workload
from insitu_tune.core.settings import SETTINGS
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.files.loading import LoadedField
from insitu_tune.prediction import MachineCosts, Replay, load_costs
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model
from insitu_tune.runtime.surrogate.oracle import LastCycle, Oracle
from insitu_tune.training.timing.fields import load_alone

KNOBS = {"all four": tuple(SETTINGS), "the paper's two": ("batch_size", "delay_send")}
TOLD = ("ranks and kernel", "and imbalance", "and the default's waiting", "or its own choice's")


class Outcome(NamedTuple):
    """Simulated seconds of one workload."""

    default: float
    best: float
    chosen: float


@dataclass
class Case:
    """A workload on a job. It is replayed only for answers that are not in `kept`."""

    field: LoadedField
    workload: Workload
    step_size: float
    ranks: int
    costs: MachineCosts
    kept: MutableMapping[str, Any]

    def ask(self, method: str, *arguments: object) -> Any:
        """Return that attribute of the `Replay`, called with the arguments if there are any."""
        key = repr((self.field.checksum, self.workload, self.step_size, self.ranks, self.costs))
        if (key := f"{crc32(key.encode())} {method} {arguments}") not in self.kept:
            answer = getattr(self._replay, method)
            self.kept[key] = answer(*arguments) if arguments else answer
        return self.kept[key]

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.field, self.workload, self.step_size, self.ranks, self.costs)


def cases(
    source: str, options: argparse.Namespace, kept: MutableMapping[str, Any]
) -> Iterator[Case]:
    """Draw workloads for each seeding, rank count and device."""
    layout = {"axes": options.axes} if source.endswith((".h5", ".npy")) else {}
    ((field, half_cell, _),) = load_alone([source], None, layout).values()
    random = np.random.default_rng([options.seed, crc32(field.name.encode())])
    kinds = range(options.workloads), SEEDINGS, options.ranks, ("cpu", "gpu")
    for _, seeding, ranks, device in itertools.product(*kinds):
        particles, steps = log_uniform(random, 1e4, 1e8), log_uniform(random, 100, 10_000)
        workload = Workload(round(particles), round(steps), seeding)
        step_size = half_cell * log_uniform(random, 0.5, 4)
        yield Case(field, workload, step_size, ranks, load_costs(device), kept)


def choices(case: Case, oracle: Callable[..., Oracle]) -> Iterator[Settings]:
    """Yield the choice for each of `TOLD`."""
    told = oracle(ranks=case.ranks, kernel=case.costs.kernel)
    yield told.decide(case.workload).settings
    workload = replace(case.workload, imbalance=case.ask("imbalance"))
    yield (first := told.decide(workload).settings)
    for settings in (Settings(), first):
        last = LastCycle(settings, case.ask("run", settings).idle_share)
        yield told.decide(workload, last).settings


def outcomes(case: Case, knobs: tuple[str, ...], oracle: Callable[..., Oracle]) -> list[Outcome]:
    """Return one for each of `TOLD`. No choice beats the best: one that does replaces it."""
    times = [case.ask("run", each).seconds for each in choices(case, oracle)]
    best = min(case.ask("best", knobs)[1].seconds, *times)
    return [Outcome(case.ask("run", Settings()).seconds, best, seconds) for seconds in times]


def figures(results: list[Outcome]) -> list[str]:
    """Return the attainable speedup, the shares by workload and by time, and the worst slowdown."""
    default, best, chosen = np.array(results).T
    by_time = (default - chosen).sum() / (default - best).sum()
    alike = (1 - chosen / default).sum() / (1 - best / default).sum()
    attainable, worst = len(best) / (best / default).sum(), (chosen / default).max()
    return [f"{attainable:.2f}", f"{alike:.0%}", f"{by_time:.0%}", f"{worst:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="+")
    parser.add_argument("--axes", help="of the fields that are bare arrays")
    parser.add_argument("--model", default="default")
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--workloads", type=int, default=2, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a file of replays, to go on or to score again")
    parser.add_argument("--budget", type=float, default=math.inf, help="in seconds")
    options = parser.parse_args()
    deadline, model = perf_counter() + options.budget, load_model(options.model)
    oracles = {
        name: cache(partial(Oracle, model, "II", Knobs(dict.fromkeys(knobs, "auto"))))
        for name, knobs in KNOBS.items()
    }
    results = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        shelve.open(str(options.keep or Path(folder, "replays"))) as kept,
    ):
        for case in (case for source in options.fields for case in cases(source, options, kept)):
            if perf_counter() > deadline:
                raise SystemExit("the budget is spent; with --keep, the same command goes on")
            for name, knobs in KNOBS.items():
                for told, outcome in zip(TOLD, outcomes(case, knobs, oracles[name]), strict=True):
                    results[name, f"{case.costs.device}, {case.ranks}", told].append(outcome)
                    results[name, "all", told].append(outcome)
    header = ["simulated: knobs", "costs, ranks", "the model is told", "workloads"]
    header += ["attainable speedup", "share, workloads alike", "share, by time", "worst slowdown"]
    keys = sorted(results, key=lambda key: key[:2])
    print_table(header, [[*key, len(results[key]), *figures(results[key])] for key in keys])


if __name__ == "__main__":
    main()
