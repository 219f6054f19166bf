"""`wide`: a bagged ensemble of small networks, for the log speedup and its uncertainty."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.training.corpus.samples import Samples
from insitu_tune.training.models.network import KerasModel, build, fit, keras, tf
from insitu_tune.training.models.surrogate import Rows, Targets

_MEMBERS = 5
_HIDDEN = (32, 24)
_UPDATES = 12_000
_MOST_FIELDS, _LEAST_SAMPLES = 8, 30  # for a field to have an output of its own
_LEAST_UNCERTAINTY = 0.03
_FLOOR = 0.3  # lower speedups are clipped: how bad a bad setting is does not matter
_TYPICAL_NOISE = 0.03
_REPLAY_WEIGHT = 3.0  # gives the two losses about the same slope at a usual error
_STEEPEST = 3.0  # error in the logarithm, past which a replay's loss grows no faster


class Wide(KerasModel):
    """Each member has an output for each flow field in the corpus, and no input that names one.

    The prediction is the harmonic mean of all those speedups, which is that of the mean time. The
    uncertainty is their spread. It is large where the fields differ, and far from the corpus, where
    the members differ. Noisy timings do not raise it, since noise is no reason to pass up a gain.
    """

    def __init__(self, inputs: Rows, speedups: Targets, seed: int, samples: Samples) -> None:
        random = np.random.default_rng(seed)
        count, width = inputs.shape
        views = count // len(speedups)
        heads, speedups = np.tile(_heads(samples.fields), (views, 1)), np.tile(speedups, views)
        simulated = np.tile([run.setup.simulated for run in samples.runs], views)
        sizes = [width, *_HIDDEN, heads.shape[1]]
        self._members = [build(sizes, random) for _ in range(_MEMBERS)]
        targets = np.column_stack([np.log(speedups.clip(_FLOOR)), simulated, heads])
        epochs = min(math.ceil(_UPDATES / math.isqrt(count)), 500)
        rates = keras.optimizers.schedules.CosineDecay(0.01, epochs * math.isqrt(count))

        def optimizer() -> Any:
            return keras.optimizers.AdamW(rates, weight_decay=0.02, global_clipnorm=1.0)

        for member in self._members:
            rows = random.integers(count, size=count)  # a bootstrap: members differ on thin data
            fit(member, optimizer, _loss, inputs[rows], targets[rows], epochs, random)
        super().__init__(self._combined, width)

    def _combined(self, rows: Any) -> tuple[Any, Any]:
        outputs = tf.concat([member(rows) for member in self._members], axis=1)
        mean = tf.reduce_mean(outputs, axis=1, keepdims=True)
        variance = tf.reduce_mean(tf.square(outputs - mean), axis=1, keepdims=True)
        harmonic = 1 / tf.reduce_mean(tf.exp(-outputs), axis=1, keepdims=True)
        return harmonic, tf.sqrt(variance + _LEAST_UNCERTAINTY**2)


def _heads(fields: Sequence[str]) -> NDArray[np.float64]:
    """Each sample's weight on each output. A field with none of its own trains them all."""
    common = [name for name, n in Counter(fields).most_common(_MOST_FIELDS) if n >= _LEAST_SAMPLES]
    own = np.array([[field == name for name in common or [""]] for field in fields], np.float64)
    return np.where(own.any(axis=1, keepdims=True), own, 1 / own.shape[1])


def _loss(outputs: Any, targets: Any) -> Any:
    """A real run has the Charbonnier loss, and a simulated run the LINEX loss.

    The first is near the absolute error, so a spike in a timing hardly moves it. Replays have no
    spikes, and differ because their flows do. The second is least at the harmonic mean of their
    speedups, so the best candidate is the one with the least expected time.
    """
    errors, simulated, heads = outputs - targets[:, :1], targets[:, 1:2], targets[:, 2:]
    charbonnier = tf.sqrt(tf.square(errors) + _TYPICAL_NOISE**2)
    capped = tf.minimum(errors, _STEEPEST)
    linex = tf.exp(capped) * (1 + errors - capped) - errors
    losses = (1 - simulated) * charbonnier + simulated * _REPLAY_WEIGHT * linex
    # Where a field has no samples, its output stays near the others'.
    apart = tf.square(outputs - tf.reduce_mean(outputs, axis=1, keepdims=True))
    return tf.reduce_sum(losses * heads + 0.02 * apart, axis=1, keepdims=True)
