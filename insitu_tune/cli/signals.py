"""How signals end a command. This is loaded before anything that is slow to import."""

import signal
import sys
from typing import NoReturn

from insitu_tune.core.atomic import tidy_up_on


def end_at_once() -> None:
    """Let Ctrl-C, SIGTERM and a closed pipe end the process quietly, wherever it is.

    An exception would have to wait for compiled code or MPI to return, which may be never.
    Nothing is lost, since each record is written as it is made.
    """
    for number in (*_ending_signals(), signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    tidy_up_on(_ending_signals())


def end_by_exception() -> None:
    """Let signals raise `SystemExit`, for a command that must end the programs that it starts."""

    def leave(number: int, _: object) -> NoReturn:
        for each in _ending_signals():  # a second Ctrl-C must not cut that short
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in _ending_signals():
        signal.signal(number, leave)


def _ending_signals() -> list[signal.Signals]:
    """Leave out any that the parent process ignores, as nohup does."""
    endings = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    return [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]
