"""The learner on simulated costs, and beside Optuna's TPE sampler and random search."""

import argparse
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks import surfaces
from benchmarks.choosers import RIVALS, ConfidentModel, Ours
from benchmarks.surfaces import CHANGING, DECLARED, FLAT, STEADY, Case, Chooser, Tally, total
from benchmarks.tables import print_table
from insitu_tune import Settings, Workload
from insitu_tune.runtime.knobs import Knobs
from insitu_tune.runtime.surrogate.model import load_model

Maker = Callable[[int, Case], Chooser]
_RESAMPLES = 1_000


def unaided(seed: int, case: Case) -> Chooser:
    return Ours(seed, None, Knobs(case.knobs))


def shipped(seed: int, case: Case) -> Chooser:
    return Ours(seed, load_model("default"), Knobs(case.knobs))


def misled(seed: int, case: Case) -> Chooser:
    draw = random.Random(seed)
    model = ConfidentModel(draw.choice((2, 4, 16, 64)), draw.random() < 0.5, kernel="another")
    return Ours(seed, model, Knobs(case.knobs))


class Row(NamedTuple):
    """A line of a table: some families of cases, and how they are run."""

    name: str
    families: Iterable[str]
    make: Maker = unaided
    noise: str = "usual"
    cycles: int = surfaces.CYCLES


_SEVERAL = ("broad dip", "pipeline", "bowl", "four knobs, sizes gain")
TABLES = {
    "steady": [*(Row(name, [name]) for name in STEADY), Row("**all**", STEADY)],
    "changing": [Row(name, [name]) for name in CHANGING],
    "noise": [Row(noise, _SEVERAL, noise=noise) for noise in list(surfaces.NOISES)[1:]],
    "knobs": [Row(name, [name]) for name in DECLARED],
    "models": [Row("shipped", _SEVERAL, shipped), Row("sure of a made-up gain", _SEVERAL, misled)],
    "flat": [
        *(Row(name, [name]) for name in FLAT),
        Row("both, the shipped model", FLAT, shipped),
        Row("both, a model that is sure of a gain", FLAT, misled),
        Row("dear launches, 20 cycles, the shipped model", ["dear launches"], shipped, cycles=20),
        Row("the same, a model that is sure of a gain", ["dear launches"], misled, cycles=20),
    ],
}


def tallies(row: Row, count: int, seed: int, waiting: bool = False) -> list[Tally]:
    """Run `count` cases of each of the row's families."""
    return [
        surfaces.play(case, row.make(n, case), f"{name} {seed} {n}", row.cycles, row.noise, waiting)
        for name in row.families
        for n, case in enumerate(surfaces.cases(name, count, seed))
    ]


def pooled(found: Sequence[Tally], figure: str, digits: int = 1) -> str:
    """Write `share` or `slowdown` over all cases, with its 95% bootstrap interval."""
    table = np.array(found)
    draws = np.random.default_rng(0).integers(len(table), size=(_RESAMPLES, len(table)))
    values: Any = getattr(Tally(*table[draws].sum(axis=1).T), figure)
    low, high = 100 * np.quantile(values, [0.025, 0.975])
    return f"{getattr(total(found), figure):.{digits}%} ({low:.{digits}f} to {high:.{digits}f})"


def show(table: str, count: int, seed: int) -> None:
    lines, so_far = [], {False: list[Tally](), True: list[Tally]()}
    for row in TABLES[table]:
        line = [row.name]
        for waiting, earlier in so_far.items():
            each = max(count // len(list(row.families)), 1)
            found = earlier if row.name == "**all**" else tallies(row, each, seed, waiting)
            so_far[waiting] = earlier + found
            if table == "flat":
                line += [pooled(found, "slowdown", 2), f"{max(t.slowdown for t in found):.1%}"]
            else:
                line += [
                    pooled(found, "share"),
                    f"{np.quantile([t.share for t in found], 0.1):.0%}",
                ]
        lines.append(line)
    tail = "worst case" if table == "flat" else "10th percentile"
    print_table([f"Simulated: {table}", "time only", tail, "with waiting", tail], lines)


class Clocked:
    """Notes what each decision costs, learning from its cycle included."""

    def __init__(self, chooser: Chooser, costs: list[float]) -> None:
        self._chooser, self._costs = chooser, costs

    def choose(self, workload: Workload) -> Settings:
        started = perf_counter()
        settings = self._chooser.choose(workload)
        self._costs.append(perf_counter() - started)
        return settings

    def record(self, seconds: float, *, idle: float | None = None) -> None:
        started = perf_counter()
        self._chooser.record(seconds, idle=idle)
        self._costs[-1] += perf_counter() - started


def against_rivals(count: int, seed: int) -> None:
    makers: dict[str, Callable[[int], Chooser]] = {
        "ours": Ours,
        "ours, with waiting": Ours,
        **RIVALS,
    }
    families = [name for name in STEADY | CHANGING | FLAT if "four" not in name]
    drawn = itertools.chain(*(surfaces.cases(name, count, seed) for name in families))
    cases, rows = [case._replace(engine=False) for case in drawn], []
    for name, make in makers.items():
        costs: list[float] = []
        summed = total(
            surfaces.play(case, Clocked(make(n), costs), n, waiting="waiting" in name)
            for n, case in enumerate(cases)
        )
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
    parser.add_argument("tables", nargs="*", default=list(TABLES), help="or rivals: needs optuna")
    parser.add_argument("--cases", type=int, default=100, help="in each row")
    parser.add_argument("--rival-cases", type=int, default=2, help="of each family")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for table in options.tables:
        if table == "rivals":
            against_rivals(options.rival_cases, options.seed)
        else:
            show(table, options.cases, options.seed)
        print()


if __name__ == "__main__":
    main()
