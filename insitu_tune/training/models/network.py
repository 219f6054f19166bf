"""The paper's three neural networks (section 4.1.3), in Keras."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import Features
from insitu_tune.training.models.keras_loop import build, evaluate, fit, keras, to_onnx


class _Network(ABC):
    """ReLU layers; RMSprop on squared error."""

    def __init__(
        self, inputs: NDArray[np.float32], speedups: NDArray[np.float64], seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._width = inputs.shape[1]
        epochs = 250 if self._width == len(Features().names) else 500  # agnostic, or sensitive
        self._model = build([self._width, *self.hidden(self._width + 1), 1], random)
        optimizer = keras.optimizers.RMSprop
        fit(self._model, optimizer, lambda a, b: (a - b) ** 2, inputs, speedups, epochs, random)

    @staticmethod
    @abstractmethod
    def hidden(ends: int) -> list[int]:
        """The sizes of the hidden layers, for this many inputs and outputs together."""

    def predict(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return evaluate(self._model, inputs)

    def to_onnx(self) -> Any:
        return to_onnx(self._model, self._width)


class NetworkA(_Network):
    @staticmethod
    def hidden(ends: int) -> list[int]:
        return [math.ceil(ends / 2)]


class NetworkB(_Network):
    @staticmethod
    def hidden(ends: int) -> list[int]:
        return [math.ceil(2 * ends / 3), math.ceil(ends / 3)]


class NetworkC(_Network):
    @staticmethod
    def hidden(ends: int) -> list[int]:
        return [math.ceil(ends / 2) ** 2]
