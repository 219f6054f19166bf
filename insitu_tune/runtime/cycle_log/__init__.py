"""The cycle log: a JSON Lines file with one line for each cycle."""

from insitu_tune.runtime.cycle_log.reader import read_cycle_log

__all__ = ["read_cycle_log"]
