"""Cross-validate models on a corpus (sections 4.1.4 and 5.1.1)."""

import json
import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.atomic import write_text
from insitu_tune.core.errors import CorpusError, InputError
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.samples import Samples, workload_key
from insitu_tune.training.models.catalogue import ModelSpec, as_seed, find_models

FORMAT = 1
FOLDS = {
    "random": "runs dealt at random",
    "workload": "each workload wholly in one fold",
    "field": "one flow field left out at a time",
}
# The other measures span many powers of ten, so their logarithms are predicted.
TARGETS = {
    "speedup": "speedup",
    "seconds": "ln(seconds)",
    "comm_seconds": "ln(comm_seconds + 1e-6)",
    "messages": "ln(messages + 1)",
    "messages_per_launch": "ln(messages_per_launch + 1)",
}
_OFFSETS = {"seconds": 0.0, "comm_seconds": 1e-6, "messages": 1.0, "messages_per_launch": 1.0}
_FOLD_COUNT = 10


class Score(NamedTuple):
    """A model's errors, over the predictions for all held-out folds together.

    Attributes:
        flow_field: "sensitive" or "agnostic".
        best: No model of the same `flow_field` has a lower sum of `mae` and `unexplained_variance`,
            each relative to the least.
        simulated: Whether these are its errors on the simulated samples, or on the real ones.
    """

    model: str
    flow_field: str
    mae: float
    unexplained_variance: float
    r2: float
    samples: int
    best: bool = False
    simulated: bool = False


class Assessment:
    """A cross-validation that is ready to run.

    Args:
        names: As for `export_models`. Default: the paper's 14.
        folds: One of `FOLDS`.
        target: One of `TARGETS`.

    Attributes:
        notes: A sentence about each kind of row that is left out.
        fits: How many models `run` will train.
    """

    def __init__(
        self,
        corpora: Sequence[Path],
        names: Sequence[str] = ("all",),
        *,
        folds: str = "random",
        target: str = "speedup",
        seed: int = 0,
    ) -> None:
        for name, value, known in (("folds", folds, FOLDS), ("target", target, TARGETS)):
            if value not in known:
                raise InputError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        self._folds, self._target, self._seed = folds, target, as_seed(seed)
        specs = dict.fromkeys(find_models(names).values())
        if target != "speedup" and any(spec.technique == "wide" for spec in specs):
            raise InputError("wide predicts only the speedup")
        corpus = read_corpus(corpora)
        self._samples = {s: _with_target(s.samples(corpus.runs), target) for s in specs}
        self._fold_of = {s: self._split(samples.runs) for s, samples in self._samples.items()}
        notes = (note for samples in self._samples.values() for note in samples.notes)
        self.notes = list(dict.fromkeys([*corpus.notes, *notes]))
        self.fits = sum(int(fold_of.max()) + 1 for fold_of in self._fold_of.values())
        self._fitted = 0

    def run(self, report: Callable[[int], None] = lambda _: None) -> list[Score]:
        """Return the scores. `report` is told how many models have been trained."""
        scores = [score for spec in self._samples for score in self._score(spec, report)]
        best = set()
        for kind in {(score.flow_field, score.simulated) for score in scores}:
            rivals = [score for score in scores if (score.flow_field, score.simulated) == kind]
            rivals = [s for s in rivals if s.model != "wide"] or rivals  # wide has more samples
            errors = np.array([score[2:4] for score in rivals]) + 1e-12
            best.add(rivals[int((errors / errors.min(axis=0)).sum(axis=1).argmin())])
        return [score._replace(best=score in best) for score in scores]

    def describe(self, scores: Sequence[Score]) -> dict[str, Any]:
        """Return what `write` saves, and reports read."""
        count = max(int(fold_of.max()) + 1 for fold_of in self._fold_of.values())
        return {
            "kind": "assessment",
            "format": FORMAT,
            "folds": f"{count} folds, {FOLDS[self._folds]}",
            "target": TARGETS[self._target],
            "notes": self.notes,
            "scores": [score._asdict() for score in scores],
        }

    def path(self, folder: Path) -> Path:
        """Return the file that `write` saves: one for each choice of folds and target."""
        words = [word for word in (self._folds, self._target) if word not in ("random", "speedup")]
        return folder / f"{'-'.join(['assessment', *words])}.json"

    def write(self, scores: Sequence[Score], folder: Path) -> None:
        write_text(self.path(folder), json.dumps(self.describe(scores), indent=1) + "\n")

    def _score(self, spec: ModelSpec, report: Callable[[int], None]) -> list[Score]:
        samples, fold_of = self._samples[spec], self._fold_of[spec]
        truth = np.array([_target(run, self._target) for run in samples.runs], np.float64)
        predicted = np.empty_like(truth)
        for fold in range(fold_of.max() + 1):
            held = fold_of == fold
            seen = samples._replace(runs=[samples.runs[n] for n in np.flatnonzero(~held)])
            trained = spec.train(seen, truth[~held], self._seed)
            predicted[held] = trained.predict(samples.encode(trained.features)[held])
            self._fitted += 1
            report(self._fitted)
        simulated, scores = np.array([run.setup.simulated for run in samples.runs]), []
        for kind in np.unique(simulated).tolist():
            own = simulated == kind
            errors, variance = (truth - predicted)[own], truth[own].var() or truth.var()
            unexplained, r2 = errors.var() / variance, 1 - (errors**2).mean() / variance
            figures = float(abs(errors).mean()), float(unexplained), float(r2)
            scores.append(Score(*spec, *figures, len(errors), simulated=kind))
        return scores

    def _split(self, runs: Sequence[Run]) -> NDArray[np.int64]:
        """Return each run's fold."""
        keys: Sequence[Hashable] = range(len(runs))
        if self._folds != "random":
            width = 1 if self._folds == "field" else None
            keys = [workload_key(run.workload)[:width] for run in runs]
        groups = list(dict.fromkeys(keys))
        if len(runs) < _FOLD_COUNT:
            raise CorpusError(f"cross-validation needs {_FOLD_COUNT} samples, not {len(runs)}")
        if len(groups) < 2:
            raise CorpusError(f"the corpus has only one {self._folds}, so none can be left out")
        count = len(groups) if self._folds == "field" else _FOLD_COUNT
        order = np.random.default_rng(self._seed).permutation(len(groups)) % count
        fold_of = dict(zip(groups, order, strict=True))
        return np.array([fold_of[key] for key in keys])


def _target(run: Run, name: str) -> float | None:
    if name == "speedup":
        return run.speedup
    value = run.seconds if name == "seconds" else run.measures.get(name)
    return None if value is None else math.log(value + _OFFSETS[name])


def _with_target(samples: Samples, name: str) -> Samples:
    runs = [run for run in samples.runs if _target(run, name) is not None]
    if len({_target(run, name) for run in runs}) < 2:
        how = "is the same in every run" if runs else "is not in the corpus"
        raise CorpusError(f"there is nothing to predict: {name} {how}")
    lacking = len(samples.runs) - len(runs)
    notes = [f"{lacking} of the runs left out: they have no {name}"] if lacking else []
    return samples._replace(runs=runs, notes=samples.notes + notes)
