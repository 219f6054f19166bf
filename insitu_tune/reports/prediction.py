"""The tables of `predict` and `calibrate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from insitu_tune.core.workload import Workload
from insitu_tune.prediction.costs import MachineCosts
from insitu_tune.reports.tables import Table, changes, duration

if TYPE_CHECKING:
    from insitu_tune.prediction import Prediction


def prediction_table(
    field: str, workload: Workload, costs: MachineCosts, predictions: Sequence["Prediction"]
) -> Table:
    rows = [
        [
            f"{each.ranks:,}",
            *(duration(each.default_seconds), f"{each.default_idle_share:.0%}"),
            changes(each.settings),
            *(duration(each.seconds), f"{each.idle_share:.0%}"),
            f"{each.speedup:.2f}",
            _saving(each.default_seconds - each.seconds),
        ]
        for each in predictions
    ]
    which = "best settings found" if predictions[0].searched else "settings given"
    header = ["ranks", "by default", "waiting", which, "time", "waiting", "speedup", "saves"]
    steps = max(predictions, key=lambda each: each.routes).mean_steps
    note = f"A particle takes {steps:,.0f} steps on average."
    return Table(costs.heading(field, workload), header, rows, note)


def costs_table(costs: MachineCosts) -> Table:
    rows = [
        [name, f"{seconds:.3g}", "assumed" if name in costs.assumed else "measured"]
        for name, seconds in costs.seconds._asdict().items()
    ]
    fit = f"A rank has {costs.lanes:,.0f} lanes. The replay's median error on these runs is "
    return Table(costs.description, ["cost", "seconds", ""], rows, f"{fit}{costs.fit_error:.1%}.")


def _saving(seconds: float) -> str:
    return f"{'-' * (seconds < 0)}{duration(abs(seconds))}"
