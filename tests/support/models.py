"""Model files whose scores are known, made without training."""

import numpy as np

from insitu_tune.core.features import Features
from insitu_tune.core.model_card import INPUT, OUTPUT, ModelCard, Ranges

SEEN = Ranges(
    (100, 10**6), (10, 10**4), (2, 10**4), 1000.0, False, (False, True), ("region", "whole")
)


def peaked_model(path, *, batch=64, gain=1.5, fields=(), ranges=SEEN, metadata=None):
    """Scores `gain` at `batch` without delay send, and less away from there."""
    from onnx import TensorProto, helper, numpy_helper  # here, so that no job's ranks load it

    features = Features(fields)
    peak, weights = np.zeros((2, len(features.names), 1), np.float32)
    peak[-1], weights[-1], weights[-4] = np.log(batch), 0.1, 0.2
    constants = {"peak": peak.T, "weights": weights, "gain": np.float32([gain])}
    graph = helper.make_graph(
        [
            helper.make_node("Sub", [INPUT, "peak"], ["offset"]),
            helper.make_node("Abs", ["offset"], ["distance"]),
            helper.make_node("MatMul", ["distance", "weights"], ["loss"]),
            helper.make_node("Sub", ["gain", "loss"], [OUTPUT]),
        ],
        "peaked",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [None, len(peak)])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [None, 1])],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    card = ModelCard("peaked", features, ranges, {"kernel": ["cpu"]}, "", {}).to_metadata()
    helper.set_model_props(model, card if metadata is None else metadata(card))
    path.write_bytes(model.SerializeToString())
    return path


def broken_models(folder):
    """Return a path for each way in which a model can be unusable."""
    whole = peaked_model(folder / "whole.onnx").read_bytes()
    for name, content in {"empty": b"", "truncated": whole[:200], "text": b"a,b\n1,2\n"}.items():
        (folder / f"{name}.onnx").write_bytes(content)
    peaked_model(folder / "foreign.onnx", metadata=lambda card: {})
    peaked_model(folder / "newer.onnx", metadata=lambda card: card | {"insitu_tune.format": "99"})
    peaked_model(folder / "nan.onnx", gain=np.nan)
    names = ("missing", "empty", "truncated", "text", "foreign", "newer", "nan")
    return [folder / f"{name}.onnx" for name in names]
