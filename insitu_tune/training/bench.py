"""The name under which tests/support/faulty.py imports the budgeted runner."""

from insitu_tune.training.timing.budgeted_runner import BudgetedRunner

Bench = BudgetedRunner
