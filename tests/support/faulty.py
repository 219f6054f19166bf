"""`insitu-tune` with a fault: `python -m tests.support.faulty FAULT RANK ARGUMENT...`.

The fault strikes that rank once `FINISHED` cycles or runs have been recorded.
"""

import ctypes
import os
import resource
import signal
import sys
from pathlib import Path

FINISHED = 3


def _stall():
    """Say so, and stay in compiled code, where no handler of Python's can run."""
    os.symlink(str(os.getpid()), "stalled")
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


def _raise():
    raise RuntimeError("the kernel broke")


def _fill_the_disk():
    """Leave room for half a record."""
    size = max(path.stat().st_size for path in Path().rglob("*") if path.is_file())
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 50, size + 50))


_IN_MID_ADVECTION = {
    "raise": _raise,
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "stall": _stall,
    "full": _fill_the_disk,
}


def _after(owner, name, action):
    method = getattr(owner, name)

    def followed(*arguments, **options):
        result = method(*arguments, **options)
        action()
        return result

    setattr(owner, name, followed)


def _plant(fault):
    from insitu_tune import Tuner
    from insitu_tune.advection.parallel.exchange import Exchange
    from insitu_tune.training.timing.budgeted_runner import BudgetedRunner

    records, faults = [], [_IN_MID_ADVECTION.get(fault)]
    _after(Tuner, "record", lambda: records.append(1))
    _after(BudgetedRunner, "run", lambda: records.append(1))
    if fault == "stall-in-write":
        _after(os, "fsync", _stall)
    elif fault == "bug":  # between advections, where no other rank hears of it
        _after(Tuner, "record", lambda: len(records) == FINISHED and _raise())
        _after(BudgetedRunner, "run", lambda: len(records) == FINISHED and _raise())
    else:
        _after(Exchange, "progress", lambda: len(records) == FINISHED and faults and faults.pop()())


if __name__ == "__main__":
    from insitu_tune.__main__ import main
    from insitu_tune.core.launcher_env import launched

    fault, rank = sys.argv.pop(1), int(sys.argv.pop(1))
    if (launched().rank if launched() else 0) == rank:
        _plant(fault)
    main()
