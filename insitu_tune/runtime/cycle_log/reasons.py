"""`Reason`: why a cycle ran with its settings, as the log's key `reason` spells it."""

from enum import StrEnum
from typing import Self

_RETRAIN = "Leave learning on, or train a model on this workload."


class Reason(StrEnum):
    """The log's text, and the `meaning` that reports show. `Tuner.skip` may log any other text."""

    meaning: str

    def __new__(cls, text: str, meaning: str) -> Self:
        member = str.__new__(cls, text)
        member._value_, member.meaning = text, meaning
        return member

    MODEL = "model", "The trained model expected these settings to be faster."
    MEASURE = "measure", "The best settings so far were run, to find their time."
    EXPLORE = "explore", "Other settings were tried."
    CONFIRM = "confirm", "Promising settings were tried again."
    NO_EVIDENCE = "no_evidence", "The baseline was kept, since nothing had been shown to beat it."
    LEARNED = "learned", "These settings had been measured to beat the baseline."
    RECHECK = "recheck", "The baseline was timed, to see that the gain still holds."
    DRIFT = "drift", "The times had shifted, so the baseline was timed again."
    REVERTED = "reverted", "The gain had gone, so the tuner went back to the baseline."
    INHERITED = "inherited", "These were the best settings of a similar workload."
    RESUMED = "resumed", "These were the best settings of an earlier run in the log."
    NO_WORK = "no_work", "There were no particles, or no steps."
    NO_GAIN = "no_gain", "The model expected nothing to beat the baseline."
    UNSURE = (
        "unsure",
        "The model expected a gain, but was not sure enough. Learning would measure it.",
    )
    BATCH_NOT_UNDER_STEPS = (
        "batch_not_under_steps",
        "The model's best batch size was not under the step count.",
    )
    OUT_OF_RANGE = "out_of_range", f"The workload is far from any that the model saw. {_RETRAIN}"
    UNKNOWN_FLOW_FIELD = "unknown_flow_field", f"The model did not see this flow field. {_RETRAIN}"
    UNKNOWN_SEEDING = "unknown_seeding", f"The model did not see this seeding. {_RETRAIN}"
    NO_MODEL = "no_model", "There was no model and no learning. Turn on either, to tune."
    FIXED = "fixed", "The settings were fixed. Leave them out, to tune."
    OFF = "off", "INSITU_TUNE=off was set. Unset it, to tune."
    ERROR = (
        "error",
        "The model or the workload failed. Look for a warning in the job's standard error.",
    )
    BUDGET = "budget", "The hook skipped a due cycle, to keep its budget."
