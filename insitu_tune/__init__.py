"""Choose the settings of in-situ particle advection, cycle by cycle."""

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
)
from insitu_tune.core.values import ENGINE_KNOBS, Settings, Workload
from insitu_tune.runtime.savings import Summary
from insitu_tune.runtime.tuner import Tuner

__version__ = "0.1.0"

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
    "Tuner",
    "Workload",
]
