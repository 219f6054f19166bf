"""Predict a job's time on one process, by replaying a sample of its particles' routes.

A route depends neither on the settings nor on the ranks. `trace` advects the sample once. `legs`
splits its routes among the ranks of a cut, or of a plan from `balancing`. `events` plays the POD
loop on those legs, at the `costs` that `calibration` has measured. `replay` joins these steps, and
`search` finds the best settings.
"""

from typing import TYPE_CHECKING

from insitu_tune.core.imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.prediction.calibration import calibrate
    from insitu_tune.prediction.costs import MachineCosts, load_costs
    from insitu_tune.prediction.replay import Replay, Replayed
    from insitu_tune.prediction.scaling import Prediction, predict
else:
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {"calibrate": ".calibration", "MachineCosts": ".costs", "load_costs": ".costs"}
        | {"Replay": ".replay", "Replayed": ".replay"}
        | {"Prediction": ".scaling", "predict": ".scaling"},
    )

__all__ = ["MachineCosts", "Prediction", "Replay", "Replayed", "calibrate", "load_costs", "predict"]
