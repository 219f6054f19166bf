"""Collective helpers: reductions, and errors that are raised on every rank so that none waits.

Use these reductions, not mpi4py's lower-case ones. On a communicator, the first lower-case one
holds the GIL while it waits for the other ranks, so two threads can deadlock.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ForwardRef, ParamSpec, TypeVar, cast
from zlib import crc32

import numpy as np

from insitu_tune.core.errors import (
    InputError,
    InsituTuneError,
    MissingExtraError,
    OutOfMemoryError,
    describe,
)

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm as Intracomm
    from mpi4py.MPI import Request as Request
else:  # for annotations; importing them would start MPI
    Intracomm, Request = ForwardRef("mpi4py.MPI.Intracomm"), ForwardRef("mpi4py.MPI.Request")

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


def or_world(comm: Intracomm | None) -> Intracomm:
    """Return `comm`, or the world if it is None. This is where MPI starts."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MissingExtraError(
            "no MPI library was found: load your cluster's MPI module, "
            "or on a workstation run: pip install mpich"
        ) from error
    if MPI.Is_finalized() or not MPI.Is_initialized():  # MPI would abort at the first call
        raise InputError(
            "MPI is not running: this was called before MPI_Init or after MPI_Finalize"
        )
    if comm is None:
        return MPI.COMM_WORLD
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    return comm


def total(comm: Intracomm, counts: Any) -> Any:
    """Return the sum over the ranks of a count, or of an array of counts. Collective."""
    own = np.array(counts, np.int64)
    comm.Allreduce(own, sums := np.empty_like(own))
    return sums if sums.ndim else int(sums)


def total_before(comm: Intracomm, count: int) -> int:
    """Return the sum of a count over the lower ranks. Collective."""
    comm.Scan(np.array(count, np.int64), inclusive := np.empty((), np.int64))
    return int(inclusive) - count


def greatest(comm: Intracomm, values: Any) -> Any:
    """Return `values`, a buffer, with each replaced by its greatest over the ranks. Collective."""
    from mpi4py import MPI

    comm.Allreduce(MPI.IN_PLACE, values, MPI.MAX)
    return values


def extremes(comm: Intracomm, *values: int | None) -> list[tuple[int, int] | None]:
    """Return each value's least and greatest over the ranks that gave one. Collective."""
    absent, own = -(2**63), array("q")  # an `array` is quicker to make than numpy's
    for value in values:
        own.extend((absent, absent) if value is None else (-value, value))
    found = greatest(comm, own)
    pairs = zip(found[::2], found[1::2], strict=True)
    return [None if high == absent else (-low, high) for low, high in pairs]


def differ(extreme: tuple[int, int] | None) -> bool:
    """Whether one of the results of `extremes` shows that ranks disagree."""
    return extreme is not None and extreme[0] != extreme[1]


def check_agreed(comm: Intracomm, names: str, *values: object) -> None:
    """Raise on every rank unless these arguments have the same `repr` on all. Collective."""
    if differ(*extremes(comm, crc32(repr(values).encode()))):
        raise InputError(f"{names} must be the same on every rank")


def raise_together(
    comm: Intracomm,
    error: BaseException | None,
    foreign: type[InsituTuneError] = InsituTuneError,
) -> None:
    """If any rank passes an error, raise the lowest such rank's on all. Collective.

    An exception that is not one of ours is raised as the class `foreign`, or `OutOfMemoryError`.
    """
    comm.Allreduce(array("q", [error is not None]), failures := array("q", [0]))
    if not failures[0]:
        return
    foreign = OutOfMemoryError if isinstance(error, MemoryError) else foreign
    kind = type(error) if isinstance(error, InsituTuneError) else foreign
    reports = comm.allgather(None if error is None else (kind, describe(error)))
    rank, (kind, message) = next((r, report) for r, report in enumerate(reports) if report)
    raise kind(f"rank {rank}: {message}" if rank else message) from error


class together:  # a class, since a generator would cost several times as much in every cycle
    """Run a block that does no communication; if it fails on any rank, raise on all."""

    def __init__(self, comm: Intracomm) -> None:
        self._comm = comm

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is None or isinstance(error, Exception):  # Ctrl-C waits for no one
            raise_together(self._comm, error)


def on_root(comm: Intracomm, action: Callable[[], _Value]) -> _Value:
    """Call `action` on rank 0, and give every rank its result or its error. Collective."""
    with together(comm):
        result = None if comm.rank else action()
    return cast(_Value, comm.bcast(result))


def interrupt_ends_job(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Decorate a collective call, so that Ctrl-C on only some ranks ends the whole job."""

    @wraps(function)
    def guarded(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Value:
        try:
            return function(*arguments, **options)
        except KeyboardInterrupt as interrupt:
            abort_at_exit(interrupt)
            raise

    return guarded


def abort_at_exit(interrupt: KeyboardInterrupt) -> None:
    """Have this process abort the job when it exits, and not wait in MPI_Finalize.

    A rank inside a blocking collective never hears of Ctrl-C.
    """
    from mpi4py import MPI, run

    if MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        run.set_abort_status(interrupt)
