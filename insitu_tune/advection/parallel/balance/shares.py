"""Pool the ranks that particles cross between, and share each pool's work out among the ranks."""

import heapq
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.parallel.balance.windows import Integers, Routes

Floats = NDArray[np.float64]

_LARGEST_POOL = 16  # ranks
_TOLERANCE = 1.05  # a rank may have this many times the mean load


class Loads(NamedTuple):
    """Each rank's work and memory. Every array has an entry for each rank.

    Attributes:
        movable: The steps in its windows.
        fixed: Its other steps.
        sizes: The bytes of its windows.
        memory: The bytes that it may spend on copies.
    """

    movable: Floats
    fixed: Floats
    sizes: Floats
    memory: Floats


class Shares(NamedTuple):
    """A row for each rank that works in a pool's windows, sorted by pool. Members come first.

    Attributes:
        pool: A pool is named by one of its members.
        fraction: Of the particles in the pool's windows.
    """

    pool: Integers
    holder: Integers
    fraction: Floats


def pooled(routes: Routes, loads: Loads) -> Integers:
    """Return each rank's pool. As in Kruskal's algorithm, the busiest crossings are joined first.

    Every member holds the windows of all the others, so a particle crosses with no message.
    """
    ranks, sizes = len(loads.sizes), loads.sizes.tolist()
    left, entered = routes.rank[:-1], routes.rank[1:]
    crossing = (left != entered) & (routes.route[:-1] == routes.route[1:])
    pairs = (np.minimum(left, entered) * ranks + np.maximum(left, entered))[crossing]
    pairs, counts = np.unique(pairs, return_counts=True)
    work, memory = (loads.movable + loads.fixed).tolist(), loads.memory.tolist()
    level, typical_memory = _TOLERANCE * sum(work) / ranks, min(memory)
    pool_of, members = list(range(ranks)), [[rank] for rank in range(ranks)]
    for pair in pairs[np.argsort(-counts, kind="stable")].tolist():
        first, second = pool_of[pair // ranks], pool_of[pair % ranks]
        if first == second or len(joined := members[first] + members[second]) > _LARGEST_POOL:
            continue
        size = sum(sizes[rank] for rank in joined)
        needs_help = sum(work[rank] for rank in joined) > level * len(joined)
        if needs_help and size > typical_memory:
            continue
        if all(size - sizes[rank] <= memory[rank] for rank in joined):
            members[first] = joined
            for rank in members[second]:
                pool_of[rank] = first
    return np.array(pool_of)


def shared(pools: Integers, loads: Loads) -> Shares:
    """Share the work so that the busiest rank has the least, by bisection on that rank's load."""
    ranks = len(pools)
    counts = np.bincount(pools, minlength=ranks)
    work, sizes = (np.bincount(pools, each, ranks) for each in (loads.movable, loads.sizes))
    own = loads.fixed + (work / counts.clip(min=1))[pools]
    room = loads.memory - (sizes[pools] - loads.sizes)
    peaks = np.zeros(ranks)
    np.maximum.at(peaks, pools, own)

    def loans_at(level: float) -> tuple[list[tuple[int, int, float]], bool]:
        excess = np.minimum((peaks - level) * counts, work)
        return _loans(level, excess.tolist(), sizes.tolist(), own.tolist(), room.tolist())

    low = own.mean() * (1 + 1e-9)
    loans, are_enough = loans_at(low)
    high = low if are_enough else own.max()
    while high > _TOLERANCE * low:
        tried, are_enough = loans_at(level := (low * high) ** 0.5)
        low, high, loans = (low, level, tried) if are_enough else (level, high, loans)

    lenders, borrowers, steps = np.array(loans).reshape(-1, 3).T
    lenders, borrowers = lenders.astype(np.int64), borrowers.astype(np.int64)
    lent = steps / work[lenders]
    kept = (1 - np.bincount(lenders, lent, ranks)).clip(min=0)[pools] / counts[pools]
    columns = (pools, lenders), (np.arange(ranks), borrowers), (kept, lent)
    pool, holder, fraction = (np.concatenate(list[Any](parts)) for parts in columns)
    order = np.argsort(pool, kind="stable")
    return Shares(pool[order], holder[order], fraction[order])


def _loans(
    level: float, excess: list[float], sizes: list[float], own: list[float], room: list[float]
) -> tuple[list[tuple[int, int, float]], bool]:
    """Greedily give each pool's excess to the least loaded ranks, up to `level`.

    Return the pool, borrower and steps of each loan; and whether they take all the excess.
    """
    waiting = [(load, rank) for rank, load in enumerate(own) if load < level and room[rank] > 0]
    heapq.heapify(waiting)
    loans, are_enough, most_room = [], True, max(room)
    for pool in sorted(range(len(own)), key=excess.__getitem__, reverse=True):
        left = excess[pool]
        while left > 0 and waiting and sizes[pool] <= most_room:
            load, rank = heapq.heappop(waiting)
            if sizes[pool] <= room[rank]:
                steps = min(left, level - load)
                loans.append((pool, rank, steps))
                left, room[rank] = left - steps, room[rank] - sizes[pool]
                if _TOLERANCE * (load + steps) < level:
                    heapq.heappush(waiting, (load + steps, rank))
        are_enough &= left <= (_TOLERANCE - 1) * level
    return loans, are_enough
