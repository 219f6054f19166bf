"""Start onnxruntime so that it leaves the simulation alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from insitu_tune.core.errors import ModelError, describe
from insitu_tune.core.float_traps import traps_masked


def is_available() -> bool:
    try:
        _import_onnxruntime()
    except ModelError:
        return False
    return True


def open_session(content: bytes) -> Any:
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
        with traps_masked(), redirect_stdout(None), _our_options_count():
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
def _our_options_count() -> Iterator[None]:
    """With this variable set, a session takes the model's options, or else the defaults."""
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
