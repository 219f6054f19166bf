"""The training rows of `wide`, augmented by masking. A job may not know its imbalance or its
waiting, so each run gives several rows, in which these two inputs are hidden at random.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import LastCycle, WideFeatures, device_of
from insitu_tune.training.corpus.runs import Run

_VIEWS = 6
_HIDE_IMBALANCE, _HIDE_WAITING = 0.35, 0.45
_FASTEST_TRIALS = 1 / 3  # an earlier cycle ran the default, or settings that a tuner might choose


class Known(NamedTuple):
    """What the model is told of a run, besides its counts and settings."""

    imbalance: float | None
    device: str | None
    last: LastCycle | None = None


class EarlierCycles(NamedTuple):
    """The runs of one group that can stand for a workload's last cycle."""

    defaults: list[LastCycle]
    trials: list[LastCycle]


def first_cycle(run: Run) -> Known:
    return Known(run.measures.get("imbalance") or None, device_of(run.setup.kernel))


def last_cycle(run: Run) -> LastCycle | None:
    share = run.measures.get("idle_share")
    return None if share is None or run.cut_off else LastCycle(run.settings, share)


def earlier_cycles(defaults: Sequence[Run], trials: Sequence[Run]) -> EarlierCycles:
    def fastest(balance: bool) -> list[Run]:
        own = [run for run in trials if run.settings.balance == balance]
        own.sort(key=lambda run: -(run.speedup or 0))
        return own[: round(len(own) * _FASTEST_TRIALS)]

    kinds = defaults, fastest(False) + fastest(True)
    return EarlierCycles(*([*filter(None, map(last_cycle, runs))] for runs in kinds))


def encode_augmented(
    features: WideFeatures, runs: Sequence[Run], earlier: Sequence[EarlierCycles], seed: int
) -> NDArray[np.float32]:
    """Return the rows of all the runs, once for each view. `earlier` has an item for each run."""
    draw = random.Random(seed)

    def masked(known: Known, cycles: EarlierCycles) -> Known:
        imbalance, device, last = known
        if features.imbalance and draw.random() < _HIDE_IMBALANCE:
            imbalance = None
        if draw.random() > _HIDE_WAITING and (kind := draw.choice(cycles) or cycles.defaults):
            last = draw.choice(kind)
        return Known(imbalance, device, last)

    whole = list(map(first_cycle, runs))
    views = _VIEWS if features.imbalance or features.waiting else 1
    return np.vstack([encode(features, runs, [*map(masked, whole, earlier)]) for _ in range(views)])


def encode(
    features: WideFeatures, runs: Sequence[Run], known: Sequence[Known]
) -> NDArray[np.float32]:
    """Return a row for each run."""
    ranks = [run.setup.ranks or 1 for run in runs]
    crowded, context = [], []
    for run, count, (imbalance, device, last) in zip(runs, ranks, known, strict=True):
        workload = replace(run.workload, imbalance=imbalance)
        crowded.append(features.crowding(workload.seeding, imbalance, count))
        context.append(features.context(workload, count, device, last))
    return features.encode(
        np.array([run.workload.seeding for run in runs]),
        [run.settings.delay_send for run in runs],
        crowded,
        ranks,
        [run.workload.particles for run in runs],
        [run.workload.steps for run in runs],
        np.array([run.settings.batch_size for run in runs], np.float64),
        np.array([run.settings.launch_size for run in runs], np.float64),
        [run.settings.balance for run in runs],
        context,
    )
