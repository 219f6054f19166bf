"""Choose the settings of in-situ particle advection, cycle by cycle."""

from typing import TYPE_CHECKING

from insitu_tune.core.errors import (
    AdvectionError,
    CorpusError,
    InputError,
    InsituTuneError,
    LogError,
    MissingExtraError,
    ModelError,
    ProgramError,
    TimeLimitError,
    TooLargeError,
)
from insitu_tune.core.imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.core.settings import ENGINE_KNOBS, Settings
    from insitu_tune.core.workload import Workload
    from insitu_tune.runtime.savings import Summary
    from insitu_tune.runtime.tuner import Tuner
else:  # these need numpy, and the command must set up Ctrl-C before it loads anything so slow
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {"ENGINE_KNOBS": ".core.settings", "Settings": ".core.settings"}
        | {"Workload": ".core.workload", "Summary": ".runtime.savings"}
        | {"Tuner": ".runtime.tuner", "runtime": ".runtime.tuner"},
    )

__version__ = "0.2.0"

__all__ = [
    "ENGINE_KNOBS",
    "AdvectionError",
    "CorpusError",
    "InputError",
    "InsituTuneError",
    "LogError",
    "MissingExtraError",
    "ModelError",
    "ProgramError",
    "Settings",
    "Summary",
    "TimeLimitError",
    "TooLargeError",
    "Tuner",
    "Workload",
]
