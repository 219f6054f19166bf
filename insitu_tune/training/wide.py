"""`wide`: a few small networks that predict the log speedup, and how far off that may be."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.training.keras_loop import build, evaluate, fit, keras, tf, to_onnx

_MEMBERS = 5
_HIDDEN = (24, 24)
_UPDATES = 12_000
_LEAST_SCALE = 0.01
_FLOOR = 0.2  # how much worse than this a setting is does not matter


class Wide:
    """Each member fits a Laplace distribution, whose median a spike in a timing hardly moves.

    The uncertainty adds the members' disagreement, which grows away from the corpus, to the
    scatter that they predict, which comes of noise and of fields that behave differently.
    """

    def __init__(
        self, inputs: NDArray[np.float32], speedups: NDArray[np.float64], seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._width = inputs.shape[1]
        self._members = [build([self._width, *_HIDDEN, 2], "relu", random) for _ in range(_MEMBERS)]
        targets = np.log(speedups.clip(_FLOOR))
        epochs = min(math.ceil(_UPDATES / math.isqrt(len(inputs))), 500)
        rates = keras.optimizers.schedules.CosineDecay(0.01, epochs * math.isqrt(len(inputs)))

        def optimizer() -> Any:
            return keras.optimizers.AdamW(rates, weight_decay=0.02, global_clipnorm=1.0)

        for member in self._members:
            fit(member, optimizer, _laplace_loss, inputs, targets, epochs, random)

    def predict(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return evaluate(lambda rows: self._combined(rows)[0], inputs)

    def to_onnx(self) -> Any:
        return to_onnx(self._combined, self._width)

    def _combined(self, rows: Any) -> tuple[Any, Any]:
        outputs = tf.concat([member(rows) for member in self._members], axis=1)
        medians, scales = outputs[:, 0::2], _scale(outputs[:, 1::2])
        median = tf.reduce_mean(medians, axis=1, keepdims=True)
        variance = tf.reduce_mean((medians - median) ** 2 + scales**2, axis=1, keepdims=True)
        return tf.exp(median), tf.sqrt(variance)


def _scale(raw: Any) -> Any:
    return _LEAST_SCALE + tf.sigmoid(raw - 2)


def _laplace_loss(outputs: Any, targets: Any) -> Any:
    scale = _scale(outputs[:, 1:])
    return tf.abs(outputs[:, :1] - targets) / scale + tf.math.log(scale)
