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
from insitu_tune.core.values import Settings, Workload
from insitu_tune.runtime.tuner import Tuner

__version__ = "0.1.0"

__all__ = [
    "AdvectionError",
    "CorpusError",
    "InputError",
    "InsituTuneError",
    "LogError",
    "MissingExtraError",
    "ModelError",
    "ProgramError",
    "Settings",
    "TimeLimitError",
    "Tuner",
    "Workload",
]
