"""Make the shipped simulated corpus: replays of random flows, workloads, ranks and costs.

A sweep covers a grid of workloads on a few fields. A model for everyone needs many fields instead,
so this draws them at random. Run it again to go on after a kill or a spent budget.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.random_flows import NAMES, random_field
from insitu_tune import Settings, Workload
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.prediction import MachineCosts, load_costs
from insitu_tune.prediction.trace import routes_wanted, trace_routes
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.writer import CorpusWriter
from insitu_tune.training.timing.fields import SweptField, half_cell_step
from insitu_tune.training.timing.replay_runner import ReplayRunner

MOST_PARTICLES, MOST_STEPS = 10**9, 10_000
# A flow's jobs have the ranks of one row, so that many routes are traced only where they are used.
# The first number is how often the row is drawn: many ranks are dear to replay.
_RANKS = (
    (0.22, (2, 3, 4, 8, 16, 32)),
    (0.50, (16, 32, 64, 64, 64, 128)),
    (0.25, (256, 512, 512)),
    (0.03, (1024, 2048, 4096, 4096)),
)
_JOBS_A_FLOW = 2
_MANY_RANKS, _LONG_ROUTE = 1024, 400  # steps
_CUT_OFF = 3.5  # `wide` does not tell worse slowdowns apart
_COST_GROUPS = (
    ("step", "cell", "line", "round"),
    ("launch", "compaction", "load"),
    ("message", "latency"),
    ("transfer", "byte", "hand_out"),
    ("call", "collectives", "balance", "plan"),
)
_Random = np.random.Generator


def log_uniform(random: _Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def count_between(random: _Random, low: int, high: int) -> int:
    """Draw a count of two figures. The range is widened and clipped, so that its ends occur."""
    return min(max(round(float(f"{log_uniform(random, low / 1.2, high * 1.5):.2g}")), low), high)


def varied_costs(random: _Random) -> MachineCosts:
    """Return a shipped set; or one with each group of costs up to 3 times off."""
    costs = load_costs("gpu" if random.random() < 0.45 else "cpu")
    if random.random() < 0.5:
        return replace(costs, machine=f"{costs.device} costs")
    seconds: dict[str, float] = {}
    for names in _COST_GROUPS:
        factor = log_uniform(random, 1 / 3, 3)
        seconds |= {name: factor * getattr(costs.seconds, name) for name in names}
    return replace(costs, machine="varied costs", seconds=costs.seconds._replace(**seconds))


def trials(random: _Random, steps: int, fullest: float) -> Iterator[Settings]:
    """Yield settings with and without `balance`, each size in strata of its logarithm."""

    def sizes(whole: float, depth: float, count: int) -> list[int]:
        fractions = (random.permutation(count) + random.random(count)) / count
        return [max(round(whole / min(depth, whole) ** each), 1) for each in fractions]

    yield Settings(balance=True)
    yield Settings(max(sizes(steps, 256, 1)[0], 2), True, balance=random.random() < 0.4)
    if random.random() < 0.3:
        yield Settings(delay_send=False, balance=random.random() < 0.3)
    for balance in (False, True):
        for size in sizes(steps, 512, 1 if balance else 3):
            yield Settings(max(size, 2), False, balance=balance)
        for size in sizes(fullest, 512, 1 + balance):
            yield Settings(None, random.random() < 0.08, size, balance=balance)
        for batch, launch in zip(sizes(steps, 128, 2), sizes(fullest, 256, 2), strict=True):
            yield Settings(max(batch, 2), False, launch, balance=balance)


def runs_of_flow(number: int) -> Iterator[Run]:
    """Trace one flow, and replay its routes for a few jobs. The number seeds every choice."""
    random = np.random.default_rng(number)
    name, seeding = NAMES[number % len(NAMES)], SEEDINGS[number // len(NAMES) % 2]
    _, row = _RANKS[random.choice(len(_RANKS), p=[share for share, _ in _RANKS])]
    counts = random.choice(row, _JOBS_A_FLOW).tolist()
    field = random_field(name, random, 16 if max(counts) <= 512 else 48)
    step_size = float(f"{half_cell_step(field) * log_uniform(random, 1 / 5, 6):.2g}")
    steps = count_between(random, *[(10, 1_000), (80, 2_000), (80, MOST_STEPS)][random.integers(3)])
    fields = {name: SweptField(field, step_size, "x".join(map(str, field.shape)))}
    workload = Workload(MOST_PARTICLES, steps, seeding, name)
    # Where they are dear, a job has down to a quarter of a replay's usual routes.
    share = 1 / 4 if min(counts) >= _MANY_RANKS else min(max(_LONG_ROUTE / steps, 1 / 4), 1)
    sampled_as = {ranks: math.ceil(ranks * share) for ranks in counts}
    trace = trace_routes(field, workload, step_size, max(sampled_as.values()))
    for ranks in counts:
        least = 100 if random.random() < 0.25 else 100 * ranks
        workload = replace(workload, particles=count_between(random, least, MOST_PARTICLES))
        runner = ReplayRunner(fields, ranks, varied_costs(random))
        routes = min(workload.particles, routes_wanted(sampled_as[ranks]))
        runner.prepare(workload, math.inf, trace.first(routes))
        default = runner.time(Settings(), math.inf)
        fullest = default.measures["imbalance"] * workload.particles / ranks
        tried = trials(random, steps, max(fullest, 1))
        for settings in dict.fromkeys([Settings(), *tried]):
            is_default = settings == Settings()
            timed = default if is_default else runner.time(settings, _CUT_OFF * default.seconds)
            # Four figures are more than a replay is good for, and keep the file small.
            kept = {k: v for k, v in timed.measures.items() if k in ("imbalance", "idle_share")}
            measures = {k: float(f"{v:.4g}") for k, v in kept.items()}
            setup, seconds = runner.setups[name], float(f"{timed.seconds:.4g}")
            yield Run(
                workload, settings, setup, str(number), seconds, None, timed.cut_off, measures
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--flows", type=int, default=764)
    parser.add_argument("--budget", type=float, default=math.inf, help="in seconds")
    options = parser.parse_args()
    writer, deadline = CorpusWriter(options.out), perf_counter() + options.budget
    held = {(run.workload, run.settings, run.setup, run.run_id) for run in writer.earlier}
    # The last flow in the file may be incomplete.
    number = max((int(run.run_id) for run in writer.earlier), default=0)
    while number < options.flows and perf_counter() < deadline:
        for run in runs_of_flow(number):
            if (run.workload, run.settings, run.setup, run.run_id) not in held:
                writer.append(run)
        number += 1
    print(f"{options.out}: {number} of {options.flows} simulated flows")


if __name__ == "__main__":
    main()
