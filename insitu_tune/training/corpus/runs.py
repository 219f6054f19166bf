"""A timed run, and its columns in a corpus."""

from collections.abc import Mapping
from typing import NamedTuple

from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload

FORMAT = 1
WORKLOAD_COLUMNS = ("flow_field", "seeding", "particles", "steps")
MEASURES = ("imbalance", "comm_seconds", "messages", "messages_per_launch", "idle_share")


def changed_settings(settings: Settings) -> list[str]:
    """Return the names of the settings that differ from their defaults."""
    return [name for name, value in settings.by_name().items() if value != SETTINGS[name].default]


class Setup(NamedTuple):
    """What, besides the workload and the run id, makes two timings comparable.

    Attributes:
        simulated: The time is a replay's, with the costs of `machine` and `kernel`.
    """

    machine: str = ""
    ranks: int | None = None
    kernel: str = ""
    grid: str = ""
    step_size: float | None = None
    simulated: bool = False


# A sweep's columns. `format` comes last, so a row that has it is known to be whole.
COLUMNS = (
    *(*WORKLOAD_COLUMNS, *SETTINGS, "seconds", *MEASURES),
    *("run_id", *Setup._fields, "cut_off", "format"),
)


class Run(NamedTuple):
    """One row of a corpus. It has `seconds`, or a `speedup`, or both.

    Attributes:
        cut_off: The run was stopped, and would have taken longer than `seconds`.
        measures: Values by name, for any of `MEASURES`.
    """

    workload: Workload
    settings: Settings
    setup: Setup
    run_id: str
    seconds: float | None
    speedup: float | None = None
    cut_off: bool = False
    measures: Mapping[str, float] = {}
