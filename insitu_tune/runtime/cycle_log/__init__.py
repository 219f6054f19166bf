"""The cycle log: a JSON Lines file with one line for each cycle."""

from insitu_tune.runtime.cycle_log.reader import is_cycle_log, read_cycle_log

__all__ = ["is_cycle_log", "read_cycle_log"]
