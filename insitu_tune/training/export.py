"""Train models on a corpus, and write them as ONNX files that are known to match."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import InputError, ModelError
from insitu_tune.core.features import LOGARITHMS
from insitu_tune.core.model_card import ModelCard
from insitu_tune.core.values import as_count
from insitu_tune.runtime.model import Model
from insitu_tune.training.corpus import read_corpus
from insitu_tune.training.samples import Samples, paper_samples
from insitu_tune.training.surrogate import Surrogate

TOLERANCE = 1e-4


class _Recipe(NamedTuple):
    module: str
    class_name: str
    flow_field_sensitive: bool


_RECIPES = {"nn-c": _Recipe("network", "NetworkC", False), "rf": _Recipe("forest", "Forest", True)}
MODEL_NAMES = tuple(_RECIPES)


class Export(NamedTuple):
    """A written model.

    Attributes:
        difference: The most by which onnxruntime differed from the trained model.
    """

    path: Path
    card: ModelCard
    samples: int
    difference: float


def export_models(
    corpora: Sequence[Path],
    out: Path,
    names: Sequence[str] = MODEL_NAMES,
    *,
    seed: int = 0,
    note: Callable[[str], None] = print,
) -> list[Export]:
    """Write `out/NAME.onnx` for each name. If any model fails its check, write none.

    The same corpus and seed give the same files. `note` is told of rows left out.
    """
    if unknown := [name for name in names if name not in _RECIPES]:
        raise InputError(f"unknown model {unknown[0]!r}; the models are: {', '.join(_RECIPES)}")
    if as_count(seed, "the seed") >= 2**32:
        raise InputError(f"the seed must be under 2**32, not {seed}")
    paths = {name: out / f"{name}.onnx" for name in names}
    corpus = read_corpus(corpora)
    samples = paper_samples(corpus.runs)
    for path in paths.values():
        check_writable(path)
    for sentence in corpus.notes + samples.notes:
        note(sentence)

    digest = hashlib.sha256(b"".join(path.read_bytes() for path in corpora)).hexdigest()
    trained = {name: _train(name, samples, digest, seed) for name in paths}
    exports = []
    for name, (content, card, difference) in trained.items():
        with replacing(paths[name]) as scratch:
            scratch.write_bytes(content)
        exports.append(Export(paths[name], card, len(samples.runs), difference))
    return exports


def _train(name: str, samples: Samples, digest: str, seed: int) -> tuple[bytes, ModelCard, float]:
    from insitu_tune.training.onnx_file import Scaling, serialise

    recipe = _RECIPES[name]
    trainer = getattr(import_module(f"{__package__}.{recipe.module}"), recipe.class_name)
    features = samples.features(recipe.flow_field_sensitive)
    rows = samples.encode(features)
    scaling = Scaling.fit(rows)
    surrogate: Surrogate = trainer(scaling.apply(rows), samples.speedups, seed)
    error = float(np.abs(surrogate.predict(scaling.apply(rows)) - samples.speedups).mean())
    scores = {"training_mae": error}
    card = ModelCard(name, features, samples.ranges(), samples.machine(), digest, scores)
    content = serialise(surrogate.to_onnx(), scaling, card)

    probes = np.vstack([rows, _between_the_samples(rows)])
    expected = surrogate.predict(scaling.apply(probes))
    difference = float(np.abs(Model(content).score(probes) - expected).max())
    if not difference <= TOLERANCE:
        raise ModelError(
            f"the export of {name} differs from the trained model by {difference:.2g}, "
            f"over the limit of {TOLERANCE:g}; nothing was written"
        )
    return content, card, difference


def _between_the_samples(rows: NDArray[np.float32], count: int = 4096) -> NDArray[np.float32]:
    """Points like those that the oracle will ask about: in range, but not in the corpus."""
    random = np.random.default_rng(0)
    probes: NDArray[np.float32] = random.choice(rows, count)
    logarithms = rows[:, -len(LOGARITHMS) :]
    probes[:, -len(LOGARITHMS) :] = random.uniform(
        logarithms.min(axis=0), logarithms.max(axis=0), (count, len(LOGARITHMS))
    )
    return probes
