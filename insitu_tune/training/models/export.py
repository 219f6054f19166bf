"""Train models on a corpus, and write them as ONNX files that are checked against them."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import ModelError
from insitu_tune.core.model_card import ModelCard
from insitu_tune.runtime.surrogate.model import Model
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.samples import Samples, rank_seconds
from insitu_tune.training.models.catalogue import ModelSpec, as_seed, find_models
from insitu_tune.training.models.surrogate import Rows

TOLERANCE = 1e-4
MODEL_NAMES = ("nn-c", "rf")  # the paper's best two


class Export(NamedTuple):
    """A written model. `difference` is the most by which onnxruntime differed from its source."""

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
    specs, seed = find_models(names), as_seed(seed)
    corpus = read_corpus(corpora)
    for sentence in corpus.notes:  # first, since they may say why nothing is left
        note(sentence)
    samples = {name: spec.samples(corpus.runs) for name, spec in specs.items()}
    paths = {name: out / f"{name}.onnx" for name in specs}
    for path in paths.values():
        check_writable(path)
    for sentence in dict.fromkeys(text for each in samples.values() for text in each.notes):
        note(sentence)

    digest = hashlib.sha256(b"".join(path.read_bytes() for path in corpora)).hexdigest()
    origin = digest, rank_seconds(corpus.runs)
    trained = {name: _train(name, specs[name], samples[name], *origin, seed) for name in paths}
    exports = []
    for name, (content, card, difference) in trained.items():
        with replacing(paths[name]) as scratch:
            scratch.write_bytes(content)
        exports.append(Export(paths[name], card, len(samples[name].runs), difference))
    return exports


def _train(
    name: str, spec: ModelSpec, samples: Samples, digest: str, cost: float | None, seed: int
) -> tuple[bytes, ModelCard, float]:
    from insitu_tune.training.models.onnx_file import serialise  # needs an extra

    trained = spec.train(samples, samples.speedups, seed)
    rows = samples.encode(features := trained.features)
    scores = {"training_mae": float(np.abs(trained.predict(rows) - samples.speedups).mean())}
    seen = samples.ranges(), samples.machine()
    card = ModelCard(name, features, *seen, digest, scores, cost, samples.simulated())
    content = serialise(trained.surrogate.to_onnx(), trained.scaling, card)

    rows = np.vstack([rows, _unseen_rows(rows, len(features.logarithms))])
    difference = float(np.abs(Model(content).score(rows) - trained.predict(rows)).max())
    if not difference <= TOLERANCE:
        raise ModelError(
            f"the export of {name} differs from the trained model by {difference:.2g}, "
            f"over the limit of {TOLERANCE:g}; nothing was written"
        )
    return content, card, difference


def _unseen_rows(rows: Rows, logarithms: int) -> Rows:
    """Return rows such as the oracle will score: in range, but not in the corpus."""
    random = np.random.default_rng(0)
    unseen: Rows = random.choice(rows, 4096)
    low, high = rows.min(axis=0)[-logarithms:], rows.max(axis=0)[-logarithms:]
    unseen[:, -logarithms:] = random.uniform(low, high, (len(unseen), logarithms))
    return unseen
