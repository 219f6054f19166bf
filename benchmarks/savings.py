"""How often the summary's 95% interval holds the true saving, and how wide it is.

The times are made up, and go through the public `Tuner` on one rank. A cycle's disturbance does not
depend on its settings, so what the baseline would have taken in that same cycle is known.
"""

import argparse
import math
import random
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.tables import print_table
from insitu_tune import Settings, Summary, Tuner, Workload
from insitu_tune.runtime.cycle_log.reader import cycles_of, read_cycle_log
from insitu_tune.runtime.savings import summarise

_SECONDS = 100.0  # of a cycle: long, so that the real time to decide does not change the figures
_PARTICLES, _STEPS = 10_000, 1_000


@dataclass(frozen=True)
class Scenario:
    """What disturbs the times. `noise`, `walk` and `job_level` are deviations of the log time.

    Attributes:
        heavy: The noise is Student's t with 3 degrees of freedom.
        spikes: The share of cycles that are 1.5 to 5 times slower.
        period: One cycle in so many is 1.2 to 2 times slower.
        added: A disturbance adds the time that it would add to the baseline, whatever the settings.
        walk: A step of a random walk, each cycle.
        memory: The share of that walk which is kept from one cycle to the next.
        changes: The gain appears or vanishes in mid-run.
        sizes: The particle count alternates by this factor. The larger count gains less.
        job_level: Each job has a speed of its own, and its first cycle takes 3 cycles longer.
    """

    noise: float = 0.05
    heavy: bool = False
    spikes: float = 0.0
    period: int = 0
    added: bool = False
    walk: float = 0.0
    memory: float = 1.0
    changes: bool = False
    sizes: float = 1.0
    jobs: int = 1
    cycles: int = 300  # of a job
    job_level: float = 0.0


_RESTARTS = Scenario(jobs=15, cycles=10)
SCENARIOS = {
    "5% noise": Scenario(),
    "spikes": Scenario(spikes=0.03),
    "spikes of a fixed time": Scenario(spikes=0.03, added=True),
    "heavy tails, 15%": Scenario(0.15, heavy=True),
    "heavy tails, 30%": Scenario(0.3, heavy=True),
    "a random walk, 2% a cycle": Scenario(walk=0.02),
    "correlated noise": Scenario(0.02, walk=0.05, memory=0.85),
    "a gain appears or vanishes": Scenario(changes=True),
    "every 2nd cycle slow": Scenario(period=2),
    "every 3rd cycle slow": Scenario(period=3),
    "every 5th cycle slow": Scenario(period=5),
    "every 10th cycle slow": Scenario(period=10),
    "every 2nd slow, by a fixed time": Scenario(period=2, added=True),
    "every 3rd slow, spikes and a walk": Scenario(period=3, spikes=0.03, walk=0.01),
    "particles alternate by 1.8": Scenario(sizes=1.8),
    "particles alternate by 5": Scenario(sizes=5),
    "30 cycles, every 2nd slow": Scenario(cycles=30, period=2),
    "1,500 cycles, spikes": Scenario(cycles=1_500, spikes=0.03),
    "15 jobs of 10": _RESTARTS,
    "15 jobs of 10, own speeds, spikes": replace(_RESTARTS, job_level=0.15, spikes=0.03),
    "15 jobs of 10, every 3rd slow": replace(_RESTARTS, period=3),
}


class Costs(NamedTuple):
    """Sending early removes the `gain`, most at the batch size `centre`. The baseline takes 1."""

    gain: float
    centre: float
    width: float
    launch: float

    def seconds_and_idle(self, settings: Settings, strength: float) -> tuple[float, float]:
        batch, gain = min(settings.batch_size or _STEPS, _STEPS), strength * self.gain
        nearness = math.exp(-((math.log(batch / self.centre) / self.width) ** 2) / 2)
        idle = 0.02 + gain * (1 if settings.delay_send else 1 - nearness)
        return 0.98 - gain + idle + self.launch * (_STEPS / batch - 1), idle


class Trial(NamedTuple):
    summary: Summary
    truth: float

    @property
    def held(self) -> bool:
        low, high = self.summary.interval or (math.inf, math.inf)
        return low <= self.truth <= high

    @property
    def half_width(self) -> float:
        """As a share of the baseline's time."""
        low, high = self.summary.interval or (0, math.inf)
        return (high - low) / 2 / (self.summary.seconds + self.truth)


def disturbances(scenario: Scenario, draw: random.Random) -> Iterator[float]:
    slow, phase, level = draw.uniform(1.2, 2), draw.randrange(scenario.period or 1), 0.0
    for cycle in count():
        level = scenario.memory * level + draw.gauss(0, scenario.walk)
        spread = math.sqrt(3 / draw.gammavariate(1.5, 2)) if scenario.heavy else 1
        factor = math.exp(level + draw.gauss(0, scenario.noise) * spread)
        if draw.random() < scenario.spikes:
            factor *= draw.uniform(1.5, 5)
        yield factor * (slow if scenario.period and cycle % scenario.period == phase else 1)


def play(scenario: Scenario, seed: int, log: Path | None = None) -> list[Trial]:
    """Return a trial for each job. Several jobs need a `log`.

    A quarter of the cases have nothing to gain, half report waiting, and a third use the model.
    """
    draw = random.Random(f"savings {seed}")
    gain = draw.uniform(0.1, 0.55) * (draw.random() < 0.75)
    costs = Costs(gain, 10 ** draw.uniform(1, 2.5), draw.uniform(1, 2), 10 ** draw.uniform(-4, -2))
    reports_waiting, model = draw.random() < 0.5, draw.choice((None, None, "default"))
    change, appears = scenario.cycles * draw.uniform(0.3, 0.6), draw.random() < 0.5
    factors, trials = enumerate(disturbances(scenario, draw)), []
    for _ in range(scenario.jobs):
        level, baseline_seconds = _SECONDS * draw.lognormvariate(0, scenario.job_level), 0.0
        with Tuner(model, log=log, seed=seed) as tuner:
            for number, (cycle, factor) in zip(range(scenario.cycles), factors, strict=False):
                size = scenario.sizes ** (cycle % 2)
                settings = tuner.choose(Workload(round(_PARTICLES * size), _STEPS, "region"))
                strength = size**-0.3 * (not scenario.changes or (cycle > change) == appears)
                cost, idle = costs.seconds_and_idle(settings, strength)
                scale = level * size**0.8 * (1 if scenario.added else factor)
                extra = scale * (factor - 1) if scenario.added else 0.0
                extra += 3 * level if scenario.job_level and not number else 0.0
                tuner.record(scale * cost + extra, idle=scale * idle if reports_waiting else None)
                baseline_seconds += scale + extra
        if summary := tuner.summary():
            trials.append(Trial(summary, baseline_seconds - summary.seconds))
    return trials


def measure(scenario: Scenario, seeds: range) -> dict[str, list[Trial]]:
    """Return the trials that tuned anything: of the jobs, and of their whole logs."""
    jobs, logs = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "cycles.jsonl") if scenario.jobs > 1 else None
            jobs += (trials := play(scenario, seed, log))
            if log:
                whole = summarise(cycles_of(read_cycle_log(log)))
                logs.append(Trial(whole, sum(trial.truth for trial in trials)))
    found = {": each job": jobs, ": the log": logs} if logs else {"": jobs}
    return {key: [t for t in each if t.summary.tuned_cycles] for key, each in found.items()}


def row(trials: list[Trial]) -> list[str]:
    figures = [trial for trial in trials if trial.summary.interval]
    large = [t for t in trials if t.truth > 0.1 * (t.summary.seconds + t.truth)]

    def share(test: Callable[[Trial], object], among: list[Trial]) -> str:
        return f"{sum(bool(test(t)) for t in among) / len(among):.0%}" if among else ""

    return [
        share(lambda trial: trial.summary.interval, trials),
        share(lambda trial: trial.held, figures),
        f"{median(trial.half_width for trial in figures):.1%}" if figures else "",
        share(lambda trial: (trial.summary.interval or (0,))[0] > 0, large),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=150, help="of each scenario")
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--only", default="", help="a regular expression for the scenarios' names")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    rows = [
        [name + part, *row(trials)]
        for name, scenario in SCENARIOS.items()
        if re.search(options.only, name)
        for part, trials in measure(scenario, seeds).items()
    ]
    headings = ["Gives a figure", "Holds the truth", "Median half-width", "Shows a gain over 10%"]
    print_table(["Simulated", *headings], rows)


if __name__ == "__main__":
    main()
