"""Move results between ranks once a call is over: all-to-all in bounded rounds, and gathers."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.records import Records
from insitu_tune.core.collective import Intracomm, extremes, together
from insitu_tune.core.errors import TooLargeError
from insitu_tune.core.memory import check_fits

_MOST_ROWS = 2**31 - 1  # that MPI can count

Parcel = tuple[NDArray[np.int64], Records]  # the rank that each record goes to, and the records


def deliver(
    comm: Intracomm,
    kind: np.dtype[Any],
    parcels: Iterable[Parcel],
    receive: Callable[[Records], None],
) -> None:
    """Send each record to its rank, which passes it to `receive`. Collective."""
    if comm.size == 1:
        with together(comm):
            for _, records in parcels:
                receive(records)
        return
    parcels, arrivals = iter(parcels), np.empty(comm.size, np.int64)
    while True:
        with together(comm):
            outgoing, counts = np.empty(0, kind), np.zeros(comm.size, np.int64)
            if parcel := next(parcels, None):
                outgoing, counts = _by_rank(*parcel, comm.size)
        if extremes(comm, parcel is None) == [(1, 1)]:
            return
        comm.Alltoall(counts, arrivals)
        with together(comm):
            incoming = np.empty(arrivals.sum(), kind)
        with _row_type(kind.itemsize) as row:
            comm.Alltoallv(
                [outgoing.view(np.uint8), counts, row], [incoming.view(np.uint8), arrivals, row]
            )
        with together(comm):
            receive(incoming)


def _by_rank(ranks: NDArray[np.int64], records: Records, size: int) -> tuple[Records, Any]:
    """Return the records in the order of their ranks, and how many each rank has."""
    # numpy sorts keys of 16 bits by radix.
    order = np.argsort(ranks.astype(np.min_scalar_type(size)), kind="stable")
    return records.take(order), np.bincount(ranks, minlength=size)


def gather_columns(comm: Intracomm, columns: list[NDArray[Any]], what: str) -> list[NDArray[Any]]:
    """Join arrays of one length in rank order, on rank 0; elsewhere they come back empty."""
    counts = comm.gather(len(columns[0])) or []
    total, widths = sum(counts), [c.itemsize * math.prod(c.shape[1:]) for c in columns]
    with together(comm):
        if total > _MOST_ROWS:
            raise TooLargeError(f"{total:,} {what} are too many to gather; write a piece a rank")
        check_fits(2 * total * sum(widths), f"gathering {total:,} {what}")
        joined = [np.empty((total, *c.shape[1:]), c.dtype) for c in columns]
        columns = [np.ascontiguousarray(column) for column in columns]
    for part, whole, width in zip(columns, joined, widths, strict=True):
        with _row_type(width) as row:
            comm.Gatherv([part, len(part), row], [whole, counts, row] if counts else None)
    return joined


@contextmanager
def _row_type(size: int) -> Iterator[Any]:
    """Counting in rows, not bytes, keeps 2 billion of them within MPI's limit."""
    from mpi4py import MPI

    row = MPI.BYTE.Create_contiguous(size).Commit()
    try:
        yield row
    finally:
        row.Free()
