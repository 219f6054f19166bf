"""Standard error: notes, and progress as a bar on a terminal or as lines in a batch log."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from insitu_tune.core.notices import note

_TERMINAL_WIDTH = "INSITU_TUNE_TERMINAL_WIDTH"
_SECONDS_BETWEEN_LINES = 10.0


def pass_terminal_on() -> None:
    """Tell the ranks that we start about our terminal: they will see only a pipe."""
    if sys.stderr.isatty():
        os.environ[_TERMINAL_WIDTH] = str(shutil.get_terminal_size().columns)


@contextmanager
def progress(what: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number done so far."""
    if not shown:
        yield lambda _: None
    elif sys.stderr.isatty() or _TERMINAL_WIDTH in os.environ:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        width = int(os.environ.get(_TERMINAL_WIDTH, 0)) or None
        console = Console(stderr=True, force_terminal=True, width=width)
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
        # No thread redraws it, since one would disturb the timings.
        with Progress(*columns, console=console, auto_refresh=False) as bar:
            console.show_cursor()  # a signal would leave it hidden
            task = bar.add_task(what, total=total)
            yield lambda done: bar.update(task, completed=done, refresh=True)
    else:
        due = 0.0

        def print_line(done: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                note(f"{done} of {total} {what}")
                due = time.monotonic() + _SECONDS_BETWEEN_LINES

        yield print_line
