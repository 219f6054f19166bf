"""Tracers on disk: the format, and the stored time level that a restarted job goes on from."""
