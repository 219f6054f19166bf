"""Load an exported model and score with onnxruntime."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import ModelError, describe
from insitu_tune.core.model_card import INPUT, OUTPUT, ModelCard
from insitu_tune.core.shipped import shipped


class Model:
    """A surrogate for the speedup over the default settings."""

    def __init__(self, content: bytes) -> None:
        self._session = _open_session(content)
        self.card = ModelCard.from_metadata(self._session.get_modelmeta().custom_metadata_map)

    def score(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the predicted speedup for each row of `card.features`."""
        try:
            scores: NDArray[np.float32] = self._session.run([OUTPUT], {INPUT: rows})[0].ravel()
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"the model failed to score: {describe(error)}") from error
        if len(scores) != len(rows) or not math.isfinite(scores.dot(scores)):
            raise ModelError("the model returned NaN, infinity or the wrong number of scores")
        return scores


def load_model(source: str | os.PathLike[str]) -> Model:
    """Load "default", the shipped model, or the file at a path."""
    path = shipped("models") / "nn-c.onnx" if source == "default" else Path(source)
    try:
        if path.exists() and not path.is_file():  # reading a pipe would never end
            raise ModelError("it is not a regular file")
        content = path.read_bytes()
        if not content:
            raise ModelError("the file is empty")
        return Model(content)
    except (OSError, ModelError) as error:
        raise ModelError(f"cannot load the model {path}: {describe(error)}") from error


def _open_session(content: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError(f"onnxruntime is not available ({error})") from error

    # Its default thread pools spin, and pin themselves to cores that the job was not given.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.log_severity_level = 4  # its errors reach us as exceptions
    try:
        return onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise ModelError(f"it is not a whole ONNX model ({describe(error)})") from error
