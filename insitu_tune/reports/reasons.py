"""The words for each `reason` of the cycle log, and what to do where there is anything."""

from collections import Counter
from collections.abc import Sequence

from insitu_tune.reports.tables import Table
from insitu_tune.runtime.cycle_log.schema import Cycle

_RETRAIN = "Leave learning on, or train a model on this workload."
WORDS = {
    "model": "The trained model expected these settings to be faster.",
    "measure": "The best settings so far were run, to find their time.",
    "explore": "Other settings were tried.",
    "confirm": "Promising settings were tried again.",
    "no_evidence": "The baseline was kept, since nothing had been shown to beat it.",
    "learned": "These settings had been measured to beat the baseline.",
    "recheck": "The baseline was timed, to see that the gain still holds.",
    "drift": "The times had shifted, so the baseline was timed again.",
    "reverted": "The gain had gone, so the tuner went back to the baseline.",
    "inherited": "These were the best settings of a similar workload.",
    "resumed": "These were the best settings of an earlier run in the log.",
    "no_work": "There were no particles, or no steps.",
    "no_gain": "The model expected nothing to beat the baseline.",
    "unsure": "The model expected a gain, but was not sure enough. Learning would measure it.",
    "batch_not_under_steps": "The model's best batch size was not under the step count.",
    "out_of_range": f"The workload is far from any that the model saw. {_RETRAIN}",
    "unknown_flow_field": f"The model did not see this flow field. {_RETRAIN}",
    "unknown_seeding": f"The model did not see this seeding. {_RETRAIN}",
    "no_model": "There was no model and no learning. Turn on either, to tune.",
    "fixed": "The settings were fixed. Leave them out, to tune.",
    "off": "INSITU_TUNE=off was set. Unset it, to tune.",
    "error": "The model or the workload failed. Look for a warning in the job's standard error.",
    "budget": "The hook skipped a due cycle, to keep its budget.",
}


def caveats_table(cycles: Sequence[Cycle]) -> Table | None:
    """List what the model said of its own answers, such as that they rest on simulation."""
    counts = Counter(cycle.caveat for cycle in cycles if cycle.caveat)
    rows = [[caveat, f"{n:,}"] for caveat, n in counts.most_common(10)]
    return Table("The model's caveats", ["caveat", "cycles"], rows) if rows else None


def reasons_table(cycles: Sequence[Cycle]) -> Table:
    rows = [
        [reason or "-", f"{n:,}", WORDS.get(reason, "-")]
        for reason, n in Counter(cycle.reason for cycle in cycles).most_common(50)
    ]
    return Table("Reasons for the settings", ["reason", "cycles", "meaning"], rows)
