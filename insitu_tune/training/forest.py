"""The paper's random forest (section 4.1.3), in scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.extras import needs_extra
from insitu_tune.training.surrogate import OPSETS

with needs_extra("train", "training the random forest"):
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestRegressor


class Forest:
    """100 bootstrapped trees, split on squared error until their leaves are pure."""

    def __init__(
        self, inputs: NDArray[np.float32], speedups: NDArray[np.float64], seed: int
    ) -> None:
        self._model = RandomForestRegressor(n_estimators=100, random_state=seed)
        self._model.fit(inputs, speedups)

    def predict(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        return np.ravel(self._model.predict(inputs))

    def to_onnx(self) -> Any:
        signature = [("normalised", FloatTensorType([None, self._model.n_features_in_]))]
        return convert_sklearn(self._model, "forest", signature, target_opset=OPSETS)
