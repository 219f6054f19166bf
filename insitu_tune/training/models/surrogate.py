"""`Surrogate`: the interface of a trained model, whichever library made it; and its scaling."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

# Old enough for the onnxruntime on a cluster: every release since 1.10 reads these.
IR_VERSION = 8
OPSETS = {"": 15, "ai.onnx.ml": 1}

Rows = NDArray[np.float32]  # of features
Targets = NDArray[np.float64]


class Surrogate(Protocol):
    """Predicts a speedup from normalised features."""

    def predict(self, inputs: Rows) -> NDArray[Any]:
        """Return a speedup for each row."""

    def to_onnx(self) -> Any:
        """Return a `ModelProto` with one input. Its first output is the speedup."""


class Scaling(NamedTuple):
    """Gives the logarithms zero mean and unit deviation, and leaves the Booleans alone.

    The arithmetic is float32, as in the ONNX graph, so that a tree splits both alike.
    """

    mean: NDArray[np.float32]
    scale: NDArray[np.float32]

    @classmethod
    def fit(cls, rows: Rows, logarithms: int) -> Self:
        """The last `logarithms` columns of `rows` are the logarithms."""
        mean, deviation = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        deviation[np.ptp(rows, axis=0) == 0] = 1.0
        mean[:-logarithms], deviation[:-logarithms] = 0.0, 1.0
        return cls(mean.astype(np.float32), (1 / deviation).astype(np.float32))

    def apply(self, rows: Rows) -> Rows:
        return (rows - self.mean) * self.scale
