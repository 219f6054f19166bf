"""Offline work: time workloads, and turn the timings into models."""

from typing import TYPE_CHECKING

from insitu_tune.core.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from insitu_tune.training.assess import Assessment
    from insitu_tune.training.corpus import read_corpus
    from insitu_tune.training.export import export_models
    from insitu_tune.training.lookup import make_table
    from insitu_tune.training.runner import open_runner
    from insitu_tune.training.sweep import Sweep
    from insitu_tune.training.validation import Validation
else:  # each needs other extras
    __getattr__, __dir__ = lazy_imports(
        globals(),
        {"Assessment": ".assess", "read_corpus": ".corpus", "export_models": ".export"}
        | {"make_table": ".lookup", "open_runner": ".runner", "Sweep": ".sweep"}
        | {"Validation": ".validation"},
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
