"""Share pieces of known sizes among ranks, and cut those that are too large for one."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_TOLERATED = 1.5  # times a rank's even share, which a part may be without another cut


class Subpiece(NamedTuple):
    """One of the parts into which a piece is cut: its index is `number`, and their count `of`."""

    piece: int
    number: int
    of: int


def own_parts(
    sizes: Sequence[float], rank: int, ranks: int, cuts: int | None = None
) -> list[Subpiece]:
    """Return a rank's parts, in order. With `cuts`, each piece is cut into so many."""
    weights = np.maximum(np.asarray(sizes, float), 1)
    counts = np.array([cuts] * len(weights) if cuts else _counts(weights, ranks), int)
    pieces, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
    own = np.flatnonzero(_owners((weights / counts)[pieces], ranks) == rank)
    return [
        Subpiece(int(pieces[n]), int(n - firsts[pieces[n]]), int(counts[pieces[n]])) for n in own
    ]


def _counts(weights: np.ndarray, ranks: int) -> list[int]:
    """Cut the piece with the largest parts once more, until each rank can have a fair share."""
    counts, total, limit = [1] * len(weights), len(weights), _TOLERATED * weights.sum() / ranks
    largest = sorted((-weight, piece) for piece, weight in enumerate(weights.tolist()))
    while largest and (total < ranks or -largest[0][0] > limit):
        piece = largest[0][1]
        counts[piece], total = counts[piece] + 1, total + 1
        heapq.heapreplace(largest, (-weights[piece] / counts[piece], piece))
    return counts


def _owners(weights: np.ndarray, ranks: int) -> np.ndarray:
    """Keep neighbours in the file together, unless that leaves a rank idle or overloaded."""
    middles = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1)
    owners = np.minimum(middles * ranks, ranks - 1).astype(int)
    loads = np.bincount(owners, weights, ranks)
    if not loads.all() or loads.max() > _TOLERATED * loads.mean():
        lightest = [(0.0, rank) for rank in range(ranks)]
        for part in np.argsort(-weights, kind="stable"):  # longest processing time first
            load, owners[part] = lightest[0]
            heapq.heapreplace(lightest, (load + weights[part], int(owners[part])))
    return np.asarray(owners)
