"""The paper's NN C (section 4.1.3), in Keras."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.extras import needs_extra
from insitu_tune.training.surrogate import OPSETS

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # they announce themselves, and reorder sums
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

with needs_extra("train", "training NN C"):
    import keras
    import tensorflow as tf
    import tf2onnx

_EPOCHS = 250  # the paper's, for flow-field agnostic features


class NetworkC:
    """One hidden ReLU layer of ceil((inputs + 1) / 2) squared nodes; RMSprop on squared error."""

    def __init__(
        self, inputs: NDArray[np.float32], speedups: NDArray[np.float64], seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._width = inputs.shape[1]

        def dense(nodes: int, activation: str | None) -> Any:
            start = keras.initializers.GlorotUniform(seed=int(random.integers(2**31)))
            return keras.layers.Dense(nodes, activation, kernel_initializer=start)

        with tf.device("CPU"):
            hidden = math.ceil((self._width + 1) / 2) ** 2
            self._model = keras.Sequential(
                [keras.Input((self._width,)), dense(hidden, "relu"), dense(1, None)]
            )
            train_epoch = self._epoch_function(inputs, speedups)
            for _ in range(_EPOCHS):
                train_epoch(tf.constant(random.permutation(len(inputs))))

    def predict(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        with tf.device("CPU"):
            return np.ravel(self._model(inputs).numpy())

    def to_onnx(self) -> Any:
        # tf2onnx's from_keras cannot read a Keras 3 model.
        signature = [tf.TensorSpec((None, self._width), tf.float32, name="normalised")]
        function = tf.function(lambda rows: self._model(rows), autograph=False)
        return tf2onnx.convert.from_function(function, signature, opset=OPSETS[""])[0]

    def _epoch_function(self, inputs: NDArray[np.float32], speedups: NDArray[np.float64]) -> Any:
        """Compile a whole epoch: on so small a model, `fit` is nearly all overhead."""
        model, optimizer = self._model, keras.optimizers.RMSprop()
        optimizer.build(model.trainable_variables)
        x, y = tf.constant(inputs), tf.constant(speedups[:, None], tf.float32)
        count, batch = len(inputs), math.isqrt(len(inputs))

        def train_batch(first: Any, order: Any) -> tuple[Any, Any]:
            rows = order[first : first + batch]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(tf.gather(x, rows)) - tf.gather(y, rows)))
            optimizer.apply(tape.gradient(loss, model.trainable_variables))
            return first + batch, order

        def train_epoch(order: Any) -> None:
            tf.while_loop(
                lambda first, _: first < count, train_batch, (0, order), parallel_iterations=1
            )

        return tf.function(train_epoch, autograph=False)
