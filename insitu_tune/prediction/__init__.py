"""Predict a job's time on one process, by replaying a sample of its particles' routes.

A route depends neither on the settings nor on the ranks. `trace` advects the sample once.
`segments` splits its routes among the ranks of a cut, or of a plan for `balance`. `events` plays
the POD loop on the segments, at the `costs` that `calibration` has measured. `replay` joins these
steps, and `search` finds the best settings.
"""

from typing import TYPE_CHECKING

from insitu_tune.core.imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.prediction.calibration import calibrate
    from insitu_tune.prediction.costs import MachineCosts, load_costs
    from insitu_tune.prediction.events import Replayed
    from insitu_tune.prediction.replay import Replay
    from insitu_tune.prediction.scaling import Prediction, predict
else:
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {"calibrate": ".calibration", "MachineCosts": ".costs", "load_costs": ".costs"}
        | {"Replay": ".replay", "Replayed": ".events"}
        | {"Prediction": ".scaling", "predict": ".scaling"},
    )

__all__ = ["MachineCosts", "Prediction", "Replay", "Replayed", "calibrate", "load_costs", "predict"]
