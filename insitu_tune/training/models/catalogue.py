"""The models by name: the paper's seven, each with and without the flow field, and `wide`."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from numpy.typing import NDArray

from insitu_tune.core.checks import as_count
from insitu_tune.core.errors import InputError
from insitu_tune.core.features import Features, WideFeatures
from insitu_tune.training.corpus.runs import Run
from insitu_tune.training.corpus.samples import Samples, select_samples
from insitu_tune.training.models.surrogate import Rows, Scaling, Surrogate, Targets

# Each makes a `Surrogate` from inputs, speedups and a seed. The networks alone load TensorFlow.
_TRAINERS = {
    "nn-a": "network.network_a",
    "nn-b": "network.network_b",
    "nn-c": "network.network_c",
    "linear": "classical.linear",
    "rf": "classical.forest",
    "svm": "classical.support_vectors",
    "knn": "classical.NearestNeighbours",
    "wide": "wide.Wide",
}
TECHNIQUES = ("nn-a", "nn-b", "nn-c", "linear", "rf", "svm", "knn")  # the paper's
KINDS = ("agnostic", "sensitive")


class TrainedModel(NamedTuple):
    features: Features | WideFeatures
    scaling: Scaling
    surrogate: Surrogate

    def predict(self, rows: Rows) -> NDArray[Any]:
        return self.surrogate.predict(self.scaling.apply(rows))


class ModelSpec(NamedTuple):
    """A technique, and whether it is `sensitive` or `agnostic` to the flow field."""

    technique: str
    kind: str

    def samples(self, runs: Sequence[Run]) -> Samples:
        features = WideFeatures if self.technique == "wide" else Features
        return select_samples(runs, features.settings)

    def train(self, samples: Samples, targets: Targets, seed: int) -> TrainedModel:
        """Fit the features, the scaling and the model to these samples, and to no others."""
        module, name = _TRAINERS[self.technique].split(".")
        trainer = getattr(import_module(f"{__package__}.{module}"), name)
        if self.technique == "wide":
            wide = samples.wide_features()
            rows = samples.encode_augmented(wide, seed)
            scaling = Scaling.fit(rows, len(wide.logarithms))
            return TrainedModel(wide, scaling, trainer(scaling.apply(rows), targets, seed, samples))
        features = samples.features(self.kind == "sensitive")
        rows = samples.encode(features)
        scaling = Scaling.fit(rows, len(features.logarithms))
        return TrainedModel(features, scaling, trainer(scaling.apply(rows), targets, seed))


_PAPER = {f"{name}-{kind}": ModelSpec(name, kind) for kind in KINDS for name in TECHNIQUES}


def describe_names() -> str:
    """The names that `find_models` takes, for a message."""
    names = ", ".join(name for name in _TRAINERS if name != "wide")
    return f"{names}, each also with -agnostic or -sensitive; wide; and all, for the paper's 14"


def find_models(names: Iterable[str]) -> dict[str, ModelSpec]:
    """Look up names such as "nn-c" and "svm-sensitive". "all" is the paper's 14."""
    found: dict[str, ModelSpec] = {}
    for name in (name.strip().lower() for name in names):
        technique, _, kind = name.rpartition("-")
        if name == "all":
            found |= _PAPER
        elif name in _TRAINERS:  # agnostic, unless the paper found it best when sensitive
            found[name] = ModelSpec(name, "sensitive" if name == "rf" else "agnostic")
        elif technique in _TRAINERS and technique != "wide" and kind in KINDS:
            found[name] = ModelSpec(technique, kind)
        else:
            raise InputError(f"unknown model {name!r}; the models are {describe_names()}")
    return found


def as_seed(seed: object) -> int:
    if (number := as_count(seed, "the seed")) >= 2**32:
        raise InputError(f"the seed must be under 2**32, not {seed}")
    return number
