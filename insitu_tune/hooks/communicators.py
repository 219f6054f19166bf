"""A duplicate of the caller's communicator for each open hook, so that hooks can run at once.

A result communicates on its hook's duplicate, and outlives the hook. So closing a hook does not
free the duplicate: it is kept for a later hook, and freed with the caller's communicator.
"""

from enum import IntEnum
from weakref import WeakSet

from insitu_tune.core.collective import Intracomm, extremes
from insitu_tune.core.communicators import private_comms

_MOST_KEPT_FOR_RESULTS = 16


class _Use(IntEnum):
    NONE = 0
    RESULTS_ONLY = 1
    OPEN_HOOK = 2


class HookComm:
    """A duplicate communicator, and its users on this rank. The constructor is collective."""

    def __init__(self, original: Intracomm) -> None:
        self.comm = original.Dup()
        self.channel = private_comms(self.comm).comm
        self.hooks: WeakSet[object] = WeakSet()
        self.results: WeakSet[object] = WeakSet()

    @property
    def use(self) -> _Use:
        return _Use.OPEN_HOOK if self.hooks else _Use.RESULTS_ONLY if self.results else _Use.NONE


class HookCommPool:
    """The duplicates of one communicator, to which the pool is `attached`."""

    def __init__(self, original: Intracomm) -> None:
        self._original = original
        self._comms: list[HookComm] = []  # least recently taken first, on every rank

    def take(self, hook: object) -> HookComm:
        """Return a duplicate that no other open hook has. Collective, for one thread at a time.

        One whose results are still held is the last resort: another thread may be gathering them.
        """
        comms = self._comms
        uses = [found and found[1] for found in extremes(self._original, *(c.use for c in comms))]
        if _Use.NONE in uses:
            taken = comms.pop(uses.index(_Use.NONE))
        elif uses.count(_Use.RESULTS_ONLY) >= _MOST_KEPT_FOR_RESULTS:
            taken = comms.pop(uses.index(_Use.RESULTS_ONLY))
        else:
            taken = HookComm(self._original)
        comms.append(taken)
        taken.hooks.add(hook)
        return taken

    def free(self) -> None:
        for each in self._comms:
            each.comm.Free()
