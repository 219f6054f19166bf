"""Small Keras networks: how they are trained and converted, and the paper's three (4.1.3)."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import Features
from insitu_tune.core.imports import needs_extra
from insitu_tune.training.models.surrogate import OPSETS, Rows, Targets

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # they announce themselves, and reorder sums
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

with needs_extra("train", "training a neural network"):
    import keras
    import tensorflow as tf
    import tf2onnx

__all__ = ["KerasModel", "build", "fit", "keras", "tf"]


def build(sizes: Sequence[int], random: np.random.Generator) -> Any:
    """Return a dense ReLU network. `sizes` runs from the inputs to the linear outputs."""

    def dense(nodes: int, activation: str | None) -> Any:
        start = keras.initializers.GlorotUniform(seed=int(random.integers(2**31)))
        return keras.layers.Dense(nodes, activation, kernel_initializer=start)

    with tf.device("CPU"):
        hidden = [dense(nodes, "relu") for nodes in sizes[1:-1]]
        return keras.Sequential([keras.Input((sizes[0],)), *hidden, dense(sizes[-1], None)])


def fit(
    model: Any,
    make_optimizer: Callable[[], Any],
    loss: Callable[[Any, Any], Any],
    inputs: Rows,
    targets: Targets,
    epochs: int,
    random: np.random.Generator,
) -> None:
    """Train on shuffled batches of √samples. `loss` gives a column, a value for each row.

    A whole epoch is compiled: on so small a model, Keras' own `fit` is nearly all overhead.
    """
    count, batch = len(inputs), math.isqrt(len(inputs))
    batches = math.ceil(count / batch)
    # The compiler wants batches of one size, so the last is padded with rows of no weight.
    real = (np.arange(batches * batch) < count).reshape(batches, batch, 1)
    with tf.device("CPU"):
        optimizer = make_optimizer()
        optimizer.build(model.trainable_variables)
        weights = tf.constant(real / real.sum(axis=1, keepdims=True), tf.float32)

        def train_epoch(x: Any, y: Any) -> None:
            def train_batch(number: Any) -> tuple[Any]:
                with tf.GradientTape() as tape:
                    total = tf.reduce_sum(loss(model(x[number]), y[number]) * weights[number])
                optimizer.apply(tape.gradient(total, model.trainable_variables))
                return (number + 1,)

            tf.while_loop(lambda number: number < batches, train_batch, (0,))

        compiled = tf.function(train_epoch, autograph=False, jit_compile=True)
        columns = targets.astype(np.float32).reshape(count, -1)
        for _ in range(epochs):
            order = np.resize(random.permutation(count), (batches, batch))
            compiled(inputs[order], columns[order])


class KerasModel:
    """A `Surrogate` made of a TensorFlow function, which returns columns: the speedup first."""

    def __init__(self, function: Callable[[Any], Sequence[Any]], width: int) -> None:
        self._function, self._width = function, width

    def predict(self, inputs: Rows) -> NDArray[Any]:
        with tf.device("CPU"):
            return np.ravel(self._function(inputs)[0].numpy())

    def to_onnx(self) -> Any:
        # tf2onnx's from_keras cannot read a Keras 3 model.
        signature = [tf.TensorSpec((None, self._width), tf.float32, name="normalised")]
        traced = tf.function(self._function, autograph=False)
        return tf2onnx.convert.from_function(traced, signature, opset=OPSETS[""])[0]


def _train(
    hidden: Callable[[int], list[int]], inputs: Rows, speedups: Targets, seed: int
) -> KerasModel:
    """RMSprop on squared error. `hidden` sizes the layers from the count of inputs and outputs."""
    random, width = np.random.default_rng(seed), inputs.shape[1]
    epochs = 250 if width == len(Features().names) else 500  # agnostic, or sensitive
    model = build([width, *hidden(width + 1), 1], random)
    optimizer = keras.optimizers.RMSprop
    fit(model, optimizer, lambda a, b: (a - b) ** 2, inputs, speedups, epochs, random)
    return KerasModel(lambda rows: [model(rows)], width)


network_a = partial(_train, lambda ends: [math.ceil(ends / 2)])
network_b = partial(_train, lambda ends: [math.ceil(2 * ends / 3), math.ceil(ends / 3)])
network_c = partial(_train, lambda ends: [math.ceil(ends / 2) ** 2])
