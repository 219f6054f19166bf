"""What a restart takes from the log."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from insitu_tune.core.errors import LogError
from insitu_tune.core.notices import logger
from insitu_tune.runtime.cycle_log import read_cycle_log
from insitu_tune.runtime.history import Cycle, cycles_of

_RESUMED_BYTES = 32 * 2**20  # about 60,000 cycles
_REMEMBERED = 3000  # cycles of one hook that still count for a learner
_HOOK_AND_ORIGIN = ("name", "flow_field", "seeding", "machine", "ranks", "kernel")


def earlier_cycles(
    path: str | os.PathLike[str], on_damage: Callable[[LogError], None]
) -> Iterator[Cycle]:
    """Yield the latest cycles of each hook on each machine, in order."""
    return cycles_of(_latest_records(path, on_damage), on_damage)


def _latest_records(
    path: str | os.PathLike[str], on_damage: Callable[[LogError], None]
) -> Iterator[Mapping[str, Any]]:
    """The log is read twice, first only to count, so that no record is held in memory."""
    read = partial(read_cycle_log, path, _RESUMED_BYTES, on_damage)
    # A kill is the usual reason for a restart, so its torn line is worth no warning.
    to_come = Counter(map(_kind, read(on_torn=logger.info)))
    for record in read(on_torn=lambda _: None):
        to_come[kind := _kind(record)] -= 1
        if to_come[kind] < _REMEMBERED:
            yield record


def _kind(record: Mapping[str, Any]) -> str:
    return str([record.get(key) for key in _HOOK_AND_ORIGIN])
