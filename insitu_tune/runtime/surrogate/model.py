"""Load an exported model into an ONNX session, and score with it."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.errors import ModelError, describe
from insitu_tune.core.float_traps import traps_masked
from insitu_tune.core.folders import shipped
from insitu_tune.core.model_card import INPUT, OUTPUT, UNCERTAINTY, ModelCard, verify_checksum
from insitu_tune.runtime.surrogate.lookup_table import LookupTable

SHIPPED = ("nn-c", "wide")
DEFAULT = "wide"
_ROWS_AT_ONCE = 2048  # nearest neighbours hold a distance for each row and training sample
_LARGEST_FILE = 2**31  # bytes; ONNX allows no more


class Model:
    """A surrogate for the speedup over the default settings."""

    def __init__(self, content: bytes) -> None:
        verify_checksum(content)
        self._session = _open_session(content)
        try:
            metadata = self._session.get_modelmeta().custom_metadata_map
        except UnicodeError as error:
            raise ModelError("its metadata is damaged (it is not UTF-8)") from error
        self.card = ModelCard.from_metadata(metadata)

    def score(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the predicted speedup for each row of `card.features`."""
        return self._run([OUTPUT], rows)[0]

    def score_with_uncertainty(self, rows: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """For `wide`: the speedups, and the likely error of each one's logarithm."""
        return self._run([OUTPUT, UNCERTAINTY], rows)

    def _run(self, outputs: list[str], rows: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        if len(rows) > _ROWS_AT_ONCE:
            starts = range(0, len(rows), _ROWS_AT_ONCE)
            parts = (self._run(outputs, rows[start : start + _ROWS_AT_ONCE]) for start in starts)
            return [np.concatenate(each) for each in zip(*parts, strict=True)]
        try:
            results = [each.ravel() for each in self._session.run(outputs, {INPUT: rows})]
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"the model failed to score: {describe(error)}") from error
        for values in results:
            # The quickest test of every value, and unlike `dot` it does not warn of overflow.
            if len(values) != len(rows) or not math.isfinite(np.vdot(values, values)):
                raise ModelError("the model returned NaN, infinity or the wrong number of scores")
        return results


def load_model(source: str | os.PathLike[str]) -> Model | LookupTable:
    """Load an exported model or a lookup table: a path, or the name of a shipped model.

    Where onnxruntime is absent, "default" is the default model's table.
    """
    path = Path(source)
    if source == "default":
        try:
            _import_onnxruntime()
            path = shipped("models") / f"{DEFAULT}.onnx"
        except ModelError:
            path = shipped("models") / "table.json"
    elif source in SHIPPED and not path.is_file():
        path = shipped("models") / f"{source}.onnx"
    try:
        if path.exists() and not path.is_file():  # reading a pipe would never end
            raise ModelError("it is not a regular file")
        if path.stat().st_size > _LARGEST_FILE:
            raise ModelError("it is too large to be a model")
        content = path.read_bytes()
        if not content:
            raise ModelError("the file is empty")
        if content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
            return LookupTable.from_json(content)
        if content.startswith(b"/*"):
            raise ModelError("a C header is for compiling; write the table as .json")
        return Model(content)
    except (OSError, ModelError) as error:
        raise ModelError(f"cannot load the model {path}: {describe(error)}") from error


def _open_session(content: bytes) -> Any:
    """Start onnxruntime without threads, output, or a change to the floating-point modes."""
    onnxruntime = _import_onnxruntime()
    # Its default thread pools spin, and pin themselves to cores that the job was not given.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.log_severity_level = 4  # its errors reach us as exceptions
    try:
        # The first session turns off this thread's flush-to-zero, which would change the
        # simulation's arithmetic on rank 0. Old releases ignore `enable_fallback`, and print.
        with traps_masked(), redirect_stdout(None), _model_options_ignored():
            session = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
    except Exception as error:
        raise ModelError(
            f"it is not a whole ONNX model, in one file, for onnxruntime {onnxruntime.__version__} "
            f"({describe(error)})"
        ) from error
    session.disable_fallback()
    return session


@contextmanager
def _model_options_ignored() -> Iterator[None]:
    """Hide the variable that makes a session take its options from the model, and not ours."""
    name = "ORT_LOAD_CONFIG_FROM_MODEL"
    value = os.environ.pop(name, None)
    try:
        yield
    finally:
        if value is not None:
            os.environ[name] = value


def _import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError(
            f"onnxruntime is not available ({error}); a table from `insitu-tune table` needs none"
        ) from error
    return onnxruntime
