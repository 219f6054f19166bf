"""The paper's random forest (section 4.1.3), in scikit-learn."""

from typing import Any

from insitu_tune.core.extras import needs_extra
from insitu_tune.training.models.classical import Classical

with needs_extra("train", "training the random forest"):
    from sklearn.ensemble import RandomForestRegressor


class Forest(Classical):
    """100 bootstrapped trees, split on squared error until their leaves are pure."""

    def _estimator(self, samples: int, seed: int) -> Any:
        return RandomForestRegressor(100, criterion="squared_error", random_state=seed)
