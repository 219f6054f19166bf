"""Give one value to each point that several pieces share, where a reader made it from cells."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.collective import Intracomm
from insitu_tune.files.field import Interface


def interfaces_of(interfaces: Sequence[Interface], name: str | None) -> Iterator[Interface]:
    """Yield the interfaces of the velocity, or of a scalar, repeated as three components."""
    for interface in interfaces:
        columns = [0, 1, 2] if name is None else [3 + interface.scalars.index(name)] * 3
        yield Interface(interface.points, interface.sums[..., [*columns, -1]])


def join_interfaces(
    comm: Intracomm, interfaces: Sequence[Interface], blocks: Sequence[Any]
) -> None:
    """Set the velocity at the interfaces' points, in these unstructured blocks. Collective."""
    points = (
        np.concatenate([np.empty((0, 3)), *(interface.points for interface in interfaces)]) + 0.0
    )
    sums = np.concatenate([np.empty((0, 2, 4)), *(interface.sums for interface in interfaces)])
    bits = np.bitwise_xor.reduce(points.view(np.uint64) >> np.arange(3, dtype=np.uint64), axis=1)
    homes = bits % 1_000_003 % comm.size  # the rank that adds up a point's sums
    order = np.argsort(homes, kind="stable")
    groups = np.split(order, np.searchsorted(homes[order], np.arange(1, comm.size)))
    asked = comm.alltoall([(points[group], sums[group]) for group in groups])
    means = _means(*map(np.concatenate, zip(*asked, strict=True)))
    answers = comm.alltoall(np.split(means, np.cumsum([len(each) for each, _ in asked])[:-1]))
    points, values = points[order], np.concatenate(answers)
    for block in blocks:
        found = rows_among(_stacked(block.points), points)
        columns = block.velocity if isinstance(block.velocity, tuple | list) else block.velocity.T
        for column, joined in zip(columns, values.T, strict=False):
            column[found >= 0] = joined[found[found >= 0]]


def rows_among(points: NDArray[Any], known: NDArray[Any]) -> NDArray[np.int64]:
    """Return where each point stands in `known`, or -1."""
    rows = np.full(len(points), -1)
    maybe = np.flatnonzero(np.isin(points[:, 0], known[:, 0]))
    _, groups = np.unique(np.concatenate([known, points[maybe]]), axis=0, return_inverse=True)
    groups, row_of = groups.ravel(), np.full(len(groups), -1)
    row_of[groups[: len(known)]] = np.arange(len(known))
    rows[maybe] = row_of[groups[len(known) :]]
    return rows


def _means(points: NDArray[Any], sums: NDArray[Any]) -> NDArray[Any]:
    """Return the mean of the boundary faces at each point, or with none, that of the cells."""
    groups = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    totals = np.zeros_like(sums)
    np.add.at(totals, groups, sums)
    cells, faces = totals[groups, 0], totals[groups, 1]
    chosen = np.where(faces[:, 3:] > 0, faces, cells)
    return np.asarray(chosen[:, :3] / chosen[:, 3:])


def _stacked(points: Any) -> NDArray[Any]:
    return np.stack(points, axis=1) if isinstance(points, tuple | list) else np.asarray(points)
