"""What export needs of a trained model, whichever library made it."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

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
        """Return a `ModelProto` with one input and one output."""
