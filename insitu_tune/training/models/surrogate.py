"""What export needs of a trained model, whichever library made it."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.features import LOGARITHMS

# Old enough for the onnxruntime on a cluster: every release since 1.10 reads these.
IR_VERSION = 8
OPSETS = {"": 15, "ai.onnx.ml": 1}


class Surrogate(Protocol):
    """Predicts a speedup from normalised features."""

    def __init__(
        self, inputs: NDArray[np.float32], speedups: NDArray[np.float64], seed: int
    ) -> None:
        """Train."""

    def predict(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        """Return a speedup for each row."""

    def to_onnx(self) -> Any:
        """Return a `ModelProto` with one input. Its first output is the speedup."""


class Scaling(NamedTuple):
    """Gives the logarithms zero mean and unit deviation, and leaves the Booleans alone.

    It is float32 here as in the graph, so that a tree's split sees the same bits in both.
    """

    mean: NDArray[np.float32]
    scale: NDArray[np.float32]

    @classmethod
    def fit(cls, rows: NDArray[np.float32], logarithms: int = len(LOGARITHMS)) -> Self:
        mean, deviation = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        deviation[np.ptp(rows, axis=0) == 0] = 1.0
        mean[:-logarithms], deviation[:-logarithms] = 0.0, 1.0
        return cls(mean.astype(np.float32), (1 / deviation).astype(np.float32))

    def apply(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return (rows - self.mean) * self.scale
