"""Training samples: the runs that a model can learn from, each with its speedup."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import CorpusError
from insitu_tune.core.features import Features, WideFeatures, crowding, field_key
from insitu_tune.core.model_card import Ranges
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus.runs import Run, changed_settings

_NO_BASELINE = (
    "no default run (batch_size all, delay_send true) has their workload, run_id, machine, "
    "ranks, kernel, grid and step_size"
)


class Samples(NamedTuple):
    """Runs with other settings than the default, each with its `speedup`.

    Attributes:
        notes: A sentence about each kind of run that had to be left out.
    """

    runs: list[Run]
    notes: list[str]

    @property
    def speedups(self) -> NDArray[np.float64]:
        return np.array([run.speedup for run in self.runs], np.float64)

    @property
    def fields(self) -> list[str]:
        return [workload_key(run.workload)[0] for run in self.runs]

    def features(self, sensitive: bool) -> Features:
        return Features(tuple(sorted(set(self.fields))) if sensitive and any(self.fields) else ())

    def wide_features(self) -> WideFeatures:
        return WideFeatures(balance=any(run.settings.balance for run in self.runs))

    def encode(self, features: Features | WideFeatures) -> NDArray[np.float32]:
        runs = self.runs
        seedings = np.array([run.workload.seeding for run in runs])
        delays = [run.settings.delay_send for run in runs]
        counts = [run.workload.particles for run in runs], [run.workload.steps for run in runs]
        batches = np.array([run.settings.batch_size for run in runs], np.float64)
        if isinstance(features, Features):
            return features.encode(np.array(self.fields), seedings, delays, *counts, batches)
        ranks = [run.setup.ranks or 1 for run in runs]
        crowded = [
            crowding(run.workload.seeding, run.measures.get("imbalance") or None, count)
            for run, count in zip(runs, ranks, strict=True)
        ]
        launches = np.array([run.settings.launch_size for run in runs], np.float64)
        balances = [run.settings.balance for run in runs]
        return features.encode(
            seedings, delays, crowded, ranks, *counts, batches, launches, balances
        )

    def ranges(self) -> Ranges:
        particles = [run.workload.particles for run in self.runs]
        steps = [run.workload.steps for run in self.runs]
        batches = [run.settings.batch_size for run in self.runs if run.settings.batch_size]
        launches = [run.settings.launch_size for run in self.runs if run.settings.launch_size]
        return Ranges(
            particles=(min(particles), max(particles)),
            steps=(min(steps), max(steps)),
            batch_size=(min(batches), max(batches)) if batches else None,
            batch_per_step=max((r.settings.batch_size or 0) / r.workload.steps for r in self.runs),
            batch_all=len(batches) < len(self.runs),
            delay_send=tuple(sorted({run.settings.delay_send for run in self.runs})),
            seeding=tuple(sorted({run.workload.seeding for run in self.runs})),
            launch_size=(min(launches), max(launches)) if launches else None,
            balance=tuple(sorted({run.settings.balance for run in self.runs})),
        )

    def machine(self) -> dict[str, list[Any]]:
        columns = {"ranks": "ranks", "kernel": "kernel", "processor": "machine"}
        return {
            key: sorted(filter(None, {getattr(run.setup, column) for run in self.runs}))
            for key, column in columns.items()
        }


def select_samples(runs: Sequence[Run], inputs: Collection[str] = Features.settings) -> Samples:
    """Work out the speedups, for a model that has the settings `inputs`. Default: the paper's.

    A run that changes any other setting is left out: the model could not explain its time.
    """
    default_seconds = defaultdict(list)
    for run in runs:
        if run.settings == Settings() and run.seconds is not None and not run.cut_off:
            default_seconds[_group(run)].append(run.seconds)
    baselines = {group: median(seconds) for group, seconds in default_seconds.items()}

    kept = []
    left_out: Counter[str] = Counter()
    for run in runs:
        if run.settings == Settings():
            continue
        if unknown := [name for name in changed_settings(run.settings) if name not in inputs]:
            models = "the paper's models" if unknown[0] in WideFeatures.settings else "the models"
            left_out[f"they set {unknown[0]}, which {models} do not have"] += 1
        elif run.speedup is not None:
            kept.append(run)
        elif run.seconds is not None and _group(run) in baselines:
            kept.append(run._replace(speedup=baselines[_group(run)] / run.seconds))
        else:
            left_out[_NO_BASELINE] += 1
    reasons = sorted(left_out, reverse=True)
    notes = [f"{left_out[why]} of the runs left out: {why}" for why in reasons]
    if not kept:
        cause = "it has no runs" if not runs else "it has only default runs"
        raise CorpusError(f"the corpus has nothing to train on: {'; '.join(notes) or cause}")
    if cut_off := sum(run.cut_off for run in kept):
        notes.append(f"{cut_off} of the runs were cut off, and count with the time they had taken")
    return Samples(kept, notes)


def rank_seconds(runs: Sequence[Run]) -> float | None:
    """Return the runs' seconds times their ranks, or None if they have only speedups."""
    return sum(run.seconds * (run.setup.ranks or 1) for run in runs if run.seconds) or None


def workload_key(workload: Workload) -> tuple[str, str, int, int]:
    """What makes two workloads of a corpus the same."""
    field = field_key(workload.flow_field or "")
    return field, workload.seeding, workload.particles, workload.steps


def _group(run: Run) -> Hashable:
    return workload_key(run.workload), run.run_id, run.setup
