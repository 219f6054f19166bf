"""Worker threads that live for one call, and take tasks from a queue with the calling thread.

No thread outlasts its call, so none is there at a fork or at the interpreter's exit. A new thread
inherits its creator's floating-point modes, so it rounds and traps as the calling thread does.
"""

import _thread
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any

from insitu_tune.core.cores import unpin_thread
from insitu_tune.core.errors import describe
from insitu_tune.core.notices import note_once

_START_SECONDS = 2.0  # after which a thread that has not begun is taken to have died


class Task:
    """A call of `work`, whose argument is the scratch memory of the thread that makes it.

    Attributes:
        unfinished: Held until the call has ended, with `value` or `error`.
    """

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self.unfinished = _held_lock()
        self._work = work

    def run(self, scratch: Any) -> None:
        try:
            self.value = self._work(scratch)
        except BaseException as error:
            self.error = error
        finally:
            self.unfinished.release()


class Workers:
    """The calling thread, and the threads that it has started. Only that thread calls methods.

    The calling thread runs any task that no worker has taken. So it never waits for a worker to
    start or to wake, and all tasks are run even if no thread can be started.

    Args:
        scratch: The calling thread's scratch memory.
        make_scratch: Returns the same for a new thread.
    """

    def __init__(self, scratch: Any, make_scratch: Callable[[], Any]) -> None:
        self.scratch, self._make_scratch = scratch, make_scratch
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[tuple[Lock, Lock]] = []  # held until it begins, and while it lives
        self._can_start, self._is_closed = True, False

    @property
    def started(self) -> int:
        return len(self._threads)

    def submit(self, work: Callable[[Any], Any]) -> Task:
        self._tasks.put(task := Task(work))
        return task

    def grow(self, most: int) -> None:
        """Start threads until there are `most`, or one for each task that waits."""
        wanted = min(most, self._tasks.qsize())
        while self._can_start and len(self._threads) < wanted:
            scratch, locks = self._make_scratch(), (_held_lock(), Lock())
            self._threads.append(locks)  # first, since Ctrl-C may come as the thread starts
            try:
                # `threading` would wait for the thread to begin: for ever, if it lacks memory.
                _thread.start_new_thread(self._serve, (scratch, *locks))
            except (RuntimeError, MemoryError) as error:
                self._threads.pop()
                self._can_start = False
                note_once(f"the cpu kernel goes on with fewer threads: {describe(error)}")

    def result(self, task: Task) -> Any:
        """Return the task's value or raise its error, and run other tasks meanwhile."""
        with suppress(Empty):
            while task.unfinished.locked() and (other := self._tasks.get_nowait()):
                other.run(self.scratch)
                if other.error:
                    raise other.error
        with task.unfinished:
            if task.error:
                raise task.error
            return task.value

    def close(self) -> None:
        """Drop the tasks that have not begun, and wait for the threads to end.

        A running task reads the field by address, so even Ctrl-C must not cut this wait short.
        """
        self._is_closed, interrupt = True, None
        while self._threads:
            try:
                self._tasks.put(None)
                unbegun, alive = self._threads[-1]
                if unbegun.acquire(timeout=_START_SECONDS):
                    unbegun.release()
                with alive:
                    self._threads.pop()
            except BaseException as error:
                interrupt = error
        if interrupt:
            raise interrupt

    def _serve(self, scratch: Any, unbegun: Lock, alive: Lock) -> None:
        with alive:
            unbegun.release()
            unpin_thread()
            while (task := self._tasks.get()) and not self._is_closed:
                task.run(scratch)
            self._tasks.put(None)  # for the next worker, whichever took the one before


def _held_lock() -> Lock:
    lock = Lock()
    lock.acquire()
    return lock
