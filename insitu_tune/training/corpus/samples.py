"""Training samples: the runs that a model can learn from, each with its speedup."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import CorpusError
from insitu_tune.core.features import Features, WideFeatures, device_of, field_key
from insitu_tune.core.model_card import Ranges, Simulated
from insitu_tune.core.settings import Settings
from insitu_tune.core.workload import Workload
from insitu_tune.training.corpus import wide_rows
from insitu_tune.training.corpus.runs import Run, changed_settings

_NO_BASELINE = (
    "no default run (batch_size all, delay_send true) has their workload, run_id, machine, "
    "ranks, kernel, grid and step_size, and is real or simulated as they are"
)


class Samples(NamedTuple):
    """Runs with other settings than the default, each with its `speedup`.

    Attributes:
        notes: A sentence about each kind of run that had to be left out.
        defaults: The default runs of each group of comparable runs.
    """

    runs: list[Run]
    notes: list[str]
    defaults: Mapping[Hashable, list[Run]] = {}

    @property
    def speedups(self) -> NDArray[np.float64]:
        return np.array([run.speedup for run in self.runs], np.float64)

    @property
    def fields(self) -> list[str]:
        return [workload_key(run.workload)[0] for run in self.runs]

    def features(self, sensitive: bool) -> Features:
        return Features(tuple(sorted(set(self.fields))) if sensitive and any(self.fields) else ())

    def wide_features(self) -> WideFeatures:
        runs, kernels = self.runs, {run.setup.kernel for run in self.runs}
        return WideFeatures(
            balance=any(run.settings.balance for run in runs),
            imbalance=any("imbalance" in r.measures and (r.setup.ranks or 1) > 2 for r in runs),
            device=len({device_of(kernel) == "gpu" for kernel in kernels}) > 1,
            waiting=any(map(wide_rows.last_cycle, self._default_runs())),
        )

    def encode(self, features: Features | WideFeatures) -> NDArray[np.float32]:
        """Return a row for each run, as the oracle would ask before the workload's first cycle."""
        runs = self.runs
        if isinstance(features, WideFeatures):
            return wide_rows.encode(features, runs, list(map(wide_rows.first_cycle, runs)))
        seedings = np.array([run.workload.seeding for run in runs])
        delays = [run.settings.delay_send for run in runs]
        counts = [run.workload.particles for run in runs], [run.workload.steps for run in runs]
        batches = np.array([run.settings.batch_size for run in runs], np.float64)
        return features.encode(np.array(self.fields), seedings, delays, *counts, batches)

    def encode_augmented(self, features: WideFeatures, seed: int) -> NDArray[np.float32]:
        """Return the runs' rows several times over, each with other things known or unknown."""
        groups = defaultdict(list)
        for run in self.runs:
            groups[_group(run)].append(run)
        cycles = {
            key: wide_rows.earlier_cycles(self.defaults.get(key, []), trials)
            for key, trials in groups.items()
        }
        earlier = [cycles[_group(run)] for run in self.runs]
        return wide_rows.encode_augmented(features, self.runs, earlier, seed)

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
        return _machine(self.runs)

    def simulated(self) -> Simulated | None:
        real = [run for run in self.runs if not run.setup.simulated]
        if len(real) == len(self.runs):
            return None
        work = max((run.workload.particles * run.workload.steps for run in real), default=0)
        defaults = (run for run in self._default_runs() if not run.setup.simulated)
        waiting = any(map(wide_rows.last_cycle, defaults))
        return Simulated(len(self.runs) - len(real), _machine(real), min(work, 2**62), waiting)

    def _default_runs(self) -> list[Run]:
        return [run for key in set(map(_group, self.runs)) for run in self.defaults.get(key, ())]


def _machine(runs: Sequence[Run]) -> dict[str, list[Any]]:
    columns = {"ranks": "ranks", "kernel": "kernel", "processor": "machine"}
    return {
        key: sorted(filter(None, {getattr(run.setup, column) for run in runs}))
        for key, column in columns.items()
    }


def select_samples(runs: Sequence[Run], inputs: Collection[str] = Features.settings) -> Samples:
    """Work out the speedups, for a model that has the settings `inputs`. Default: the paper's.

    A run that changes any other setting is left out: the model could not explain its time.
    """
    defaults = defaultdict(list)
    for run in runs:
        if run.settings == Settings() and run.seconds is not None and not run.cut_off:
            defaults[_group(run)].append(run)
    baselines = {group: median(r.seconds or 0 for r in own) for group, own in defaults.items()}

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
    if replayed := sum(run.setup.simulated for run in kept):
        notes.append(f"{replayed} of the {len(kept)} samples are simulated")
    return Samples(kept, notes, dict(defaults))


def rank_seconds(runs: Sequence[Run]) -> float | None:
    """Return the real runs' seconds times their ranks, or None if they have only speedups."""
    real = (run for run in runs if not run.setup.simulated)
    return sum(run.seconds * (run.setup.ranks or 1) for run in real if run.seconds) or None


def workload_key(workload: Workload) -> tuple[str, str, int, int]:
    """What makes two workloads of a corpus the same."""
    field = field_key(workload.flow_field or "")
    return field, workload.seeding, workload.particles, workload.steps


def _group(run: Run) -> Hashable:
    return workload_key(run.workload), run.run_id, run.setup
