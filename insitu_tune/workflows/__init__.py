"""Tuned advection in one call. The hook, the commands and the demo are built on these names."""

from insitu_tune.workflows.advection_job import run_advection, run_ftle, run_poincare
from insitu_tune.workflows.tuned_engine import TunedCycle, TunedEngine, TunedTracers

__all__ = ["TunedCycle", "TunedEngine", "TunedTracers", "run_advection", "run_ftle", "run_poincare"]
