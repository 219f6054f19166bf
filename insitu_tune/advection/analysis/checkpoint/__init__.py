"""Tracers on disk: the format, and a time level that waits for the restarted job's mesh."""
