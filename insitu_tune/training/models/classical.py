"""The paper's classical models (section 4.1.3), in scikit-learn."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.imports import needs_extra
from insitu_tune.training.models.surrogate import OPSETS, Rows, Targets

with needs_extra("train", "training a classical model"):
    from onnx import TensorProto, helper, numpy_helper
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import LinearRegression
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.svm import SVR


class Classical:
    """A `Surrogate` made of a scikit-learn regressor."""

    def __init__(self, regressor: Any, inputs: NDArray[Any], speedups: Targets) -> None:
        self._model = regressor.fit(inputs.astype(np.float64), speedups)

    def predict(self, inputs: Rows) -> NDArray[Any]:
        return np.ravel(self._model.predict(inputs.astype(np.float64)))

    def to_onnx(self) -> Any:
        signature = [("normalised", FloatTensorType([None, self._model.n_features_in_]))]
        return convert_sklearn(self._model, "classical", signature, target_opset=OPSETS)


def linear(inputs: Rows, speedups: Targets, _seed: int) -> Classical:
    """Ordinary least squares."""
    return Classical(LinearRegression(), inputs, speedups)


def forest(inputs: Rows, speedups: Targets, seed: int) -> Classical:
    """100 bootstrapped trees, split on squared error until their leaves are pure."""
    return Classical(RandomForestRegressor(100, random_state=seed), inputs, speedups)


def support_vectors(inputs: Rows, speedups: Targets, _seed: int) -> Classical:
    """A radial basis kernel, with a gamma of 1 / (inputs x their variance)."""
    return Classical(SVR(kernel="rbf", gamma="scale"), inputs, speedups)


class NearestNeighbours(Classical):
    """The mean of the nearest √samples."""

    def __init__(self, inputs: Rows, speedups: Targets, seed: int) -> None:
        # A grid is full of ties, which scikit-learn and onnxruntime would break differently.
        self._points = inputs + np.random.default_rng(seed).normal(0, 1e-5, inputs.shape)
        self._speedups = speedups
        super().__init__(KNeighborsRegressor(math.isqrt(len(inputs))), self._points, speedups)

    def to_onnx(self) -> Any:
        """Build the graph in float64: skl2onnx's float32 cannot tell near ties apart."""
        constants = {
            "twice_points": 2 * self._points.T,
            "squares": (self._points**2).sum(axis=1),
            "k": np.array([self._model.n_neighbors], np.int64),
            "speedups": self._speedups.astype(np.float32),
        }
        nodes = [
            helper.make_node("Cast", ["normalised"], ["rows"], to=TensorProto.DOUBLE),
            helper.make_node("MatMul", ["rows", "twice_points"], ["products"]),
            helper.make_node("Sub", ["products", "squares"], ["nearness"]),
            helper.make_node("TopK", ["nearness", "k"], ["top", "nearest"]),
            helper.make_node("Gather", ["speedups", "nearest"], ["theirs"]),
            helper.make_node("ReduceMean", ["theirs"], ["mean"], axes=[1]),
        ]
        ends = ([helper.make_empty_tensor_value_info(name)] for name in ("normalised", "mean"))
        tensors = [numpy_helper.from_array(values, name) for name, values in constants.items()]
        return helper.make_model(helper.make_graph(nodes, "knn", next(ends), next(ends), tensors))
