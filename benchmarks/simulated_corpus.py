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
from insitu_tune.prediction import MachineCosts, load_costs
from insitu_tune.prediction.trace import trace_routes

from benchmarks.random_flows import NAMES, random_field
from insitu_tune import Settings, Workload
from insitu_tune.core.workload import SEEDINGS
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.writer import CorpusWriter
from insitu_tune.training.timing.fields import SweptField, half_cell_step
from insitu_tune.training.timing.replay_runner import ReplayRunner

RANKS = 2 ** np.arange(1, 13)
MOST_PARTICLES, MOST_STEPS = 10**9, 10_000
# How often each rank count is drawn. The largest are dear to replay.
_RANK_WEIGHTS = np.array([4, 3, 4, 4, 4, 8, 4, 4, 5, 1.5, 0.7, 1.2])
_JOBS_A_FLOW = 3
_CUT_OFF = 3.5  # `wide` does not tell worse slowdowns apart
_Random = np.random.Generator


def log_uniform(random: _Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def count_between(random: _Random, low: int, high: int) -> int:
    """Draw a count of two figures. The range is widened and clipped, so that its ends occur."""
    return min(max(round(float(f"{log_uniform(random, low / 1.2, high * 1.5):.2g}")), low), high)


def varied_costs(random: _Random) -> MachineCosts:
    """Return a shipped set; or one with its stepping, launches and network up to 3 times off."""
    costs = load_costs("gpu" if random.random() < 0.45 else "cpu")
    if random.random() < 0.6:
        return replace(costs, machine=f"{costs.device} costs")
    parts = ("step", "cell", "round"), ("launch",), ("message", "latency", "transfer", "byte")
    factors = {name: f for part in parts for f in [log_uniform(random, 1 / 3, 3)] for name in part}
    seconds = {name: factor * getattr(costs.seconds, name) for name, factor in factors.items()}
    return replace(costs, machine="varied costs", seconds=costs.seconds._replace(**seconds))


def trials(random: _Random, steps: int, fullest: float) -> Iterator[Settings]:
    """Yield settings with and without `balance`, each size in strata of its logarithm."""

    def sizes(whole: float, depth: float, count: int) -> list[int]:
        fractions = (random.permutation(count) + random.random(count)) / count
        return [max(round(whole / min(depth, whole) ** each), 1) for each in fractions]

    yield Settings(balance=True)
    yield Settings(delay_send=False, balance=bool(random.integers(2)))
    for balance in (False, True):
        batches = [max(size, 2) for size in sizes(steps, 512, 4 - balance)]
        yield from (Settings(size, False, balance=balance) for size in batches)
        yield Settings(max(sizes(steps, 256, 1)[0], 2), True, balance=balance)
        for size in sizes(fullest, 512, 2):
            yield Settings(None, random.random() < 0.08, size, balance=balance)
        for pair in zip(
            sizes(steps, 128, 2 + balance), sizes(fullest, 256, 2 + balance), strict=True
        ):
            yield Settings(max(pair[0], 2), False, pair[1], balance=balance)


def runs_of_flow(number: int) -> Iterator[Run]:
    """Trace one flow, and replay its routes for a few jobs. The number seeds every choice."""
    random = np.random.default_rng(number)
    name, seeding = NAMES[number % len(NAMES)], SEEDINGS[number // len(NAMES) % 2]
    counts = random.choice(RANKS, _JOBS_A_FLOW, p=_RANK_WEIGHTS / _RANK_WEIGHTS.sum()).tolist()
    field = random_field(name, random, 20 if max(counts) <= 512 else 48)
    step_size = float(f"{half_cell_step(field) * log_uniform(random, 1 / 5, 6):.2g}")
    steps = count_between(random, 10 if random.random() < 0.3 else 80, MOST_STEPS)
    fields = {name: SweptField(field, step_size, "x".join(map(str, field.shape)))}
    workload = Workload(MOST_PARTICLES, steps, seeding, name)
    trace = trace_routes(field, workload, step_size, max(counts))
    for ranks in counts:
        least = 100 if random.random() < 0.25 else 100 * ranks
        workload = replace(workload, particles=count_between(random, least, MOST_PARTICLES))
        runner = ReplayRunner(fields, ranks, varied_costs(random))
        runner.prepare(workload, math.inf, trace.first(workload.particles))
        default = runner.time(Settings(), math.inf)
        fullest = default.measures["imbalance"] * workload.particles / ranks
        for settings in dict.fromkeys([Settings(), *trials(random, steps, max(fullest, 1))]):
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
    parser.add_argument("--flows", type=int, default=560)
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
