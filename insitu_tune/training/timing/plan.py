"""The design of a sweep (4.1.1). It is deterministic, so a later sweep can continue it."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.core.features import WideFeatures, on_fullest_rank
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import SEEDINGS, Workload, as_seeding
from insitu_tune.training.corpus.runs import WORKLOAD_COLUMNS
from insitu_tune.training.timing.gaps import fill_gaps
from insitu_tune.training.timing.runner import Runner

MAX_WORK = 10**8  # particle steps, unless the user chose both counts
_PARTICLES = (100, 1_000, 10_000, 100_000, 1_000_000)
_STEPS = (10, 100, 1_000, 10_000)
_GROUP_SIZE = 6
_GOLDEN = (math.sqrt(5) - 1) / 2
_PLASTIC = 1.324717957244746  # the plastic number: the golden ratio's counterpart in 2D


class TrialGroup(NamedTuple):
    """Trials (settings other than the default) of one workload, timed among default runs."""

    workload: Workload
    trials: list[Settings]


def plan_workloads(
    field: str,
    particles: Sequence[int] = (),
    steps: Sequence[int] = (),
    seedings: Sequence[str] = (),
    max_work: int = MAX_WORK,
) -> list[Workload]:
    """Return every combination. An empty list stands for the default values."""
    counts = [as_count(count, "particles", minimum=1) for count in particles] or _PARTICLES
    lengths = [as_count(count, "steps", minimum=1) for count in steps] or _STEPS
    workloads = [
        Workload(count, length, as_seeding(seeding), field)
        for count, length, seeding in itertools.product(counts, lengths, seedings or SEEDINGS)
        # A count that the user gave is always kept, if only with the smallest default.
        if count * length <= max_work
        or (particles and (steps or length == _STEPS[0]))
        or (steps and count == _PARTICLES[0])
    ]
    if not workloads:
        raise InputError(f"no workload has as few as {max_work:,} particle steps")
    return list(dict.fromkeys(workloads))


def runner_workloads(
    runner: Runner,
    particles: Sequence[int],
    steps: Sequence[int],
    seedings: Sequence[str],
    max_work: int = MAX_WORK,
) -> list[Workload]:
    """Plan all of a runner's fields, and refuse to vary what would not reach its code."""
    seedings = seedings or (SEEDINGS if "seeding" in runner.variables else ["whole"])
    workloads = [
        workload
        for field in runner.setups
        for workload in plan_workloads(field, particles, steps, seedings, max_work)
    ]
    for name in WORKLOAD_COLUMNS:
        if name not in runner.variables and len({getattr(w, name) for w in workloads}) > 1:
            word = name.removeprefix("flow_")
            raise InputError(f"the command has no {{{word}}}: add it, or give one --{word}")
    return sorted(workloads, key=shuffle_key)


def plan_groups(
    workloads: Sequence[Workload],
    variables: Collection[str],
    trials: int,
    launch_trials: int | None = None,
    gaps: int | None = None,
    balance_trials: int | None = None,
) -> list[TrialGroup]:
    """Plan rounds with a group for each workload, and a share of the gaps after each round."""
    launch_trials = trials // 2 if launch_trials is None else launch_trials
    balance_trials = math.ceil(launch_trials / 2) if balance_trials is None else balance_trials
    further = {
        "launch_size": (launch_trials, launch_trial_settings),
        "balance": (balance_trials, balance_trial_settings),
    }
    rounds = math.ceil((trials or max(launch_trials, balance_trials, 1)) / _GROUP_SIZE)
    grid = {
        w: restricted_to([trial_settings(w, n) for n in range(trials)], variables)
        for w in workloads
    }
    design = [(w, trial) for w in workloads for trial in grid[w] if trial.batch_size]
    fillers = fill_gaps(design, len(design) // 8 if gaps is None else gaps)
    share = math.ceil(len(fillers) / rounds)
    groups = []
    for nth in range(rounds):
        for workload in workloads:
            own = grid[workload][nth * _GROUP_SIZE : (nth + 1) * _GROUP_SIZE]
            for name, (count, settings_of) in further.items():
                numbers = range(nth, count if name in variables else 0, rounds)
                own += restricted_to([settings_of(workload, n) for n in numbers], variables)
            groups.append(TrialGroup(workload, own))
        groups += [TrialGroup(w, [trial]) for w, trial in fillers[nth * share : (nth + 1) * share]]
    return [group for group in groups if group.trials]


def for_replay(groups: Sequence[TrialGroup], ranks: int) -> list[TrialGroup]:
    """Join each workload's groups, since a replay has no drift and tracing its routes is slow.

    Launch sizes are scaled from the job's particles to the fullest rank's, or on many ranks
    few of them would limit a launch. A trial that comes twice is made once.
    """
    joined: dict[Workload, dict[Settings, None]] = {}
    for workload, trials in groups:
        crowded = WideFeatures(imbalance=True).crowding(workload.seeding, None, ranks)
        for trial in trials:
            if size := trial.launch_size:
                size = math.ceil(on_fullest_rank(size, ranks, crowded))
            joined.setdefault(workload, {})[replace(trial, launch_size=size)] = None
    return [TrialGroup(workload, list(trials)) for workload, trials in joined.items()]


def shard_of(groups: Sequence[TrialGroup], index: int, count: int) -> list[TrialGroup]:
    """Assign groups round-robin, costliest first, so that the shards take about equally long."""
    if not 0 <= index <= count or count < 1:
        raise InputError(f"there is no shard {index} of {count}; count from 1 to N, or 0 to N-1")
    costs = [w.particles * w.steps * len(trials) for w, trials in groups]
    by_cost = sorted(range(len(groups)), key=lambda number: -costs[number])
    return [groups[number] for number in sorted(by_cost[(index - 1) % count :: count])]


def exhaustive_grid(workload: Workload, factor: int = 4) -> list[Settings]:
    """Return sizes `factor` apart, the default first. A launch size has delay send off.

    With `balance` there are only the largest sizes, since small ones then gain little.
    """
    powers = [factor**n for n in range(1, 64)]
    batches = [None, *(size for size in powers if workload.steps / 1024 < size < workload.steps)]
    launches = [size for p in powers if p <= 100 and (size := workload.particles // p) >= 8]
    grid = [Settings(batch, True) for batch in batches] + [
        Settings(batch, False, launch) for batch in batches for launch in (None, *launches)
    ]
    large = (None, batches[-1]), (None, *launches[:1])
    coarse = (s for s in grid if s.batch_size in large[0] and s.launch_size in large[1])
    return grid + [replace(settings, balance=True) for settings in coarse]


def restricted_to(trials: Sequence[Settings], variables: Collection[str]) -> list[Settings]:
    """Reset the settings that are not in `variables`, and drop trials that become the default."""
    kept = (Settings(**{k: v for k, v in vars(t).items() if k in variables}) for t in trials)
    return [trial for trial in kept if trial != Settings()]


def trial_settings(workload: Workload, number: int) -> Settings:
    """Return a workload's `number`th settings.

    Batch sizes run from 2 to twice the step count, on a log scale. A low-discrepancy
    (golden ratio) sequence spreads them evenly, however early the sweep stops.
    """
    pair, delay_send = divmod(number, 2)
    fraction = (shuffle_key(workload) + pair * _GOLDEN + delay_send / 2) % 1
    return Settings(round(2 * workload.steps**fraction), bool(delay_send))


def launch_trial_settings(workload: Workload, number: int) -> Settings:
    """Return a workload's `number`th settings with a launch size, down to 1/512 of its particles.

    Half have a batch size too. Few have delay send on, since small launches then gain nothing.
    """
    start = shuffle_key(workload)
    across, up = ((start + number / _PLASTIC**power) % 1 for power in (1, 2))
    launch_size = workload.particles / min(512, workload.particles) ** across
    batch_size = max(2, round(workload.steps / min(32, workload.steps) ** (2 * up)))
    return Settings(batch_size if up < 0.5 else None, number % 6 == 5, round(launch_size))


def balance_trial_settings(workload: Workload, number: int) -> Settings:
    """Return a workload's `number`th settings with `balance`.

    One in three has nothing else, since that is what a tuner runs most. The others are trials of
    the other two kinds in turn, so that a model sees what `balance` does to each.
    """
    nth, kind = divmod(number, 3)
    others = Settings(), launch_trial_settings(workload, nth), trial_settings(workload, nth)
    return replace(others[kind], balance=True)


def shuffle_key(workload: Workload) -> float:
    """Return a number in [0, 1) that is arbitrary, but the same in every process."""
    label = f"{workload.flow_field} {workload.seeding} {workload.particles} {workload.steps}"
    return crc32(label.encode(errors="replace")) * _GOLDEN % 1
