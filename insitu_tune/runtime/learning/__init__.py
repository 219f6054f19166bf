"""Learning from measured cycles: workloads and times in, settings out. No MPI and no clock."""

from insitu_tune.runtime.learning.learner import Learner, Origin

__all__ = ["Learner", "Origin"]
