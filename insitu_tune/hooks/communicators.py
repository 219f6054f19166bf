"""A duplicate of the caller's communicator for each open hook, so that hooks can run at once.

A result communicates on its hook's duplicate, and outlives the hook. So closing a hook does not
free the duplicate: it is kept for a later hook, and freed with the caller's communicator.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

from insitu_tune.core.collective import extremes
from insitu_tune.core.communicators import attached, private_comms

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_MOST_KEPT_FOR_RESULTS = 16
_UNUSED, _RESULTS_ONLY, _OPEN = range(3)


class Duplicate:
    """A communicator, and what still uses it on this rank. Making one is collective."""

    def __init__(self, original: Intracomm) -> None:
        self.comm = original.Dup()
        self.channel = private_comms(self.comm).comm
        self.hooks: WeakSet[object] = WeakSet()
        self.results: WeakSet[object] = WeakSet()

    @property
    def use(self) -> int:
        return _OPEN if self.hooks else _RESULTS_ONLY if self.results else _UNUSED


class _Pool(list[Duplicate]):
    """The same on every rank, with the latest to be given out last."""

    def __init__(self, _comm: Intracomm) -> None:
        super().__init__()

    def free(self) -> None:
        for duplicate in self:
            duplicate.comm.Free()


def duplicate_for(hook: object, comm: Intracomm) -> Duplicate:
    """Return a duplicate that no other open hook has. Collective, and for one thread at a time.

    One whose results are still held is taken only as a last resort, since another thread may be
    gathering those.
    """
    pool = attached(comm, _Pool)
    uses = [found and found[1] for found in extremes(comm, *(each.use for each in pool))]
    if _UNUSED in uses:
        duplicate = pool.pop(uses.index(_UNUSED))
    elif uses.count(_RESULTS_ONLY) >= _MOST_KEPT_FOR_RESULTS:
        duplicate = pool.pop(uses.index(_RESULTS_ONLY))
    else:
        duplicate = Duplicate(comm)
    pool.append(duplicate)
    duplicate.hooks.add(hook)
    return duplicate
