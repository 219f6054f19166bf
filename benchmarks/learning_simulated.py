"""The learner on simulated costs, and beside Optuna's TPE sampler and random search."""

import argparse
import itertools
import random
from collections.abc import Callable
from time import perf_counter

import numpy as np

from benchmarks import surfaces
from benchmarks.cellular import print_table
from benchmarks.choosers import RIVALS, BalancingModel, ConfidentModel, Ours
from benchmarks.surfaces import BALANCING, CHANGING, FAMILIES, FLAT, STEADY, Chooser, Tally, total
from insitu_tune import ENGINE_KNOBS, Settings, Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model


class Clocked:
    """Notes what each decision costs, learning from its cycle included."""

    def __init__(self, chooser: Chooser, costs: list[float]) -> None:
        self._chooser, self._costs = chooser, costs

    def choose(self, workload: Workload) -> Settings:
        started = perf_counter()
        settings = self._chooser.choose(workload)
        self._costs.append(perf_counter() - started)
        return settings

    def record(self, seconds: float) -> None:
        started = perf_counter()
        self._chooser.record(seconds)
        self._costs[-1] += perf_counter() - started


def misled(seed: int) -> Chooser:
    draw = random.Random(seed)
    return Ours(seed, ConfidentModel(draw.choice((2, 4, 16, 64)), draw.random() < 0.5))


def tallies(
    family: str,
    count: int,
    seed: int,
    make: Callable[[int], Chooser],
    cycles: int = surfaces.CYCLES,
) -> list[Tally]:
    cases = enumerate(surfaces.cases(family, count, seed))
    return [surfaces.play(case, make(n), f"{family} {seed} {n}", cycles) for n, case in cases]


def by_family(count: int, seed: int) -> None:
    found = {family: tallies(family, count, seed, Ours) for family in FAMILIES}
    shares = {family: found[family] for family in STEADY + CHANGING}
    for name, families in (("**steady**", STEADY), ("**changing**", CHANGING)):
        shares[name] = [tally for family in families for tally in found[family]]
    rows = [
        [name, f"{total(each).share:.1%}", f"{np.quantile([t.share for t in each], 0.1):.0%}"]
        for name, each in shares.items()
    ]
    print_table(["surfaces", "share", "10th percentile of a case's"], rows)
    flat = {family: found[family] for family in FLAT}
    flat["no gain, and a model that is sure of one"] = tallies(FLAT[0], count, seed, misled)
    rows = [
        [name, f"{total(each).slowdown:.2%}", f"{max(t.slowdown for t in each):.2%}"]
        for name, each in flat.items()
    ]
    print()
    print_table(["surfaces", "slowdown", "the worst case's"], rows)


def with_balance(count: int, seed: int) -> None:
    """The engine's four settings, in a short run and a long one."""
    four, three = Knobs(ENGINE_KNOBS), Knobs({n: "auto" for n in ENGINE_KNOBS if n != "balance"})
    makers: dict[str, Callable[[int], Chooser]] = {
        "without balance": lambda n: Ours(n, None, three),
        "no model": lambda n: Ours(n, None, four),
        "a model that promises 1.7": lambda n: Ours(n, BalancingModel(1.7), four),
        "a model that promises nothing": lambda n: Ours(n, BalancingModel(0.98), four),
    }
    rows = []
    for family, cycles in itertools.product(BALANCING, (30, surfaces.CYCLES)):
        sums = [total(tallies(family, count, seed, make, cycles)) for make in makers.values()]
        times = [sums[0].best, *(each.tuned for each in sums)]
        rows.append([f"{family}, {cycles} cycles", *(f"{t / sums[0].default:.3f}" for t in times)])
    print_table(["time over the default's", "best fixed", *makers], rows)


def against_rivals(count: int, seed: int) -> None:
    makers: dict[str, Callable[[int], Chooser]] = {"ours": Ours, **RIVALS}
    # The dearest decisions. Here two settings do nothing, and the model is of other costs.
    model, knobs = load_model("wide"), Knobs(ENGINE_KNOBS)
    makers["ours, with wide and four settings"] = lambda seed: Ours(seed, model, knobs)
    rows = []
    for name, make in makers.items():
        costs: list[float] = []

        def clocked(
            n: int, make: Callable[[int], Chooser] = make, own: list[float] = costs
        ) -> Chooser:
            return Clocked(make(n), own)

        summed = total([t for family in FAMILIES for t in tallies(family, count, seed, clocked)])
        if "20 trials" in name:
            costs = np.reshape(costs, (-1, surfaces.CYCLES))[:, :20].ravel().tolist()
        micro = [f"{1e6 * c:,.0f}" for c in (np.mean(costs), *np.quantile(costs, [0.5, 0.99]))]
        rows.append([name, f"{summed.tuned / summed.default:.3f}", *micro])
    rows.append(["the best fixed settings", f"{summed.best / summed.default:.3f}", "", "", ""])
    print_table(
        ["", "time over the default's", "µs a decision: mean", "median", "99th percentile"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200, help="of each family")
    parser.add_argument("--rival-cases", type=int, default=6, help="of each family")
    parser.add_argument("--balance-cases", type=int, default=50, help="of each family")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.cases:
        by_family(options.cases, options.seed)
    if options.balance_cases:
        print()
        with_balance(options.balance_cases, options.seed)
    if options.rival_cases:
        print()
        against_rivals(options.rival_cases, options.seed)


if __name__ == "__main__":
    main()
