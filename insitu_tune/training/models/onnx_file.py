"""Finish a converted graph as one self-contained model file."""

from typing import Any

import numpy as np

from insitu_tune.core.imports import needs_extra
from insitu_tune.core.model_card import INPUT, OUTPUT, UNCERTAINTY, ModelCard, add_checksum
from insitu_tune.training.models.surrogate import IR_VERSION, OPSETS, Scaling

with needs_extra("train", "exporting a model"):
    import onnx
    from onnx import helper, numpy_helper


def serialise(converted: Any, scaling: Scaling, card: ModelCard) -> bytes:
    """Put the scaling in front of `converted`, pin its versions and add the card."""
    inner, real = converted.graph, onnx.TensorProto.FLOAT
    outputs = dict(zip((OUTPUT, UNCERTAINTY), inner.output, strict=False))
    nodes = [
        helper.make_node("Gemm", [INPUT, "identity", "minus_mean"], ["centred"]),
        helper.make_node("MatMul", ["centred", "scale"], [inner.input[0].name]),
        *inner.node,
        *(helper.make_node("Identity", [old.name], [new]) for new, old in outputs.items()),
    ]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in inner.initializer}
    # onnxruntime's Sub and Mul are slow on rows this short. These products round as they do.
    constants |= {
        "identity": np.eye(len(scaling.mean), dtype=np.float32),
        "minus_mean": -scaling.mean,
        "scale": np.diag(scaling.scale),
    }
    names = _plain_names(nodes)
    graph = helper.make_graph(
        nodes,
        card.name,
        [helper.make_tensor_value_info(INPUT, real, ["candidates", len(scaling.mean)])],
        [helper.make_tensor_value_info(name, real, ["candidates", 1]) for name in outputs],
        [
            numpy_helper.from_array(constants[old], new)
            for old, new in names.items()
            if old in constants
        ],
    )
    domains = sorted({node.domain for node in nodes})
    if "ai.onnx.ml" in domains:
        add_checksum(graph)
    model = helper.make_model(
        graph,
        producer_name="insitu-tune",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
    )
    helper.set_model_props(model, card.to_metadata())
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _plain_names(nodes: list[Any]) -> dict[str, str]:
    """Number nodes and tensors in order of use: converters' names depend on earlier calls."""
    names = {name: name for name in (INPUT, OUTPUT, UNCERTAINTY)}
    for number, node in enumerate(nodes):
        node.name = f"{node.op_type}_{number}"
        for tensors in (node.input, node.output):
            tensors[:] = [names.setdefault(name, f"tensor_{len(names)}") for name in tensors]
    return names
