"""Offline work: time workloads, and turn the timings into models."""

from typing import TYPE_CHECKING

from insitu_tune.core.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.training.corpus.reader import read_corpus
    from insitu_tune.training.evaluation.assessment import Assessment
    from insitu_tune.training.evaluation.validation import Validation
    from insitu_tune.training.models.export import export_models
    from insitu_tune.training.models.table_export import make_table
    from insitu_tune.training.timing.runner import open_runner
    from insitu_tune.training.timing.sweep import Sweep
else:  # each needs other extras
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {
            "Assessment": ".evaluation.assessment",
            "read_corpus": ".corpus",
            "export_models": ".models.export",
        }
        | {
            "make_table": ".models.table_export",
            "open_runner": ".timing.runner",
            "Sweep": ".timing.sweep",
        }
        | {"Validation": ".evaluation.validation"},
    )

__all__ = [
    "Assessment",
    "Sweep",
    "Validation",
    "export_models",
    "make_table",
    "open_runner",
    "read_corpus",
]
