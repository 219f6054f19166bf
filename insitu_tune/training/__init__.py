"""Offline tuning, by the method of Schwartz, Childs and Pugmire (EGPGV 2021).

`timing` runs workloads into a `corpus`, `models` are trained on the corpus, and `evaluation`
judges the models. Section numbers in this package are that paper's.
"""

from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.evaluation.assessment import Assessment
from insitu_tune.training.evaluation.validation import Validation
from insitu_tune.training.models.export import export_models
from insitu_tune.training.models.table_export import make_table
from insitu_tune.training.timing import open_replays, open_runner
from insitu_tune.training.timing.sweep import Sweep

__all__ = [
    "Assessment",
    "Sweep",
    "Validation",
    "export_models",
    "make_table",
    "open_replays",
    "open_runner",
    "read_corpus",
]
