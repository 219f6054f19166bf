"""Make the plan for one call from a sample of its routes, or find that none pays.

For P ranks, planning takes time in proportion to P log P, to the routes and to the blocks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.mesh.interface import LOTS
from insitu_tune.advection.mesh.rectilinear import RANK
from insitu_tune.advection.parallel.balance.shares import Floats, Loads, Shares, pooled, shared
from insitu_tune.advection.parallel.balance.windows import (
    Cut,
    Integers,
    Routes,
    are_inside,
    busy_boxes,
    sums,
)

_LEAST_GAIN = 1.1  # a smaller one may be the sample's noise
_MOST_HOPS = 32  # that are told apart along a route


class Costs(NamedTuple):
    """Rough seconds on a CPU. Only their ratios count.

    Attributes:
        byte: To copy a byte.
        window: To set a window up.
        particle: To hand a particle out, and to send it home.
        pilot: For any pilot and its plan. Each rank of the job adds `planning`.
    """

    step: float = 20e-9
    byte: float = 0.5e-9
    window: float = 20e-6
    particle: float = 100e-9
    pilot: float = 1e-3
    planning: float = 70e-6

    def on_threads(self, threads: int) -> "Costs":
        return self._replace(step=self.step / threads)


class Plan(NamedTuple):
    """Which rank advects which particle, where. Outside the windows, a block's owner does.

    Attributes:
        boxes: Each rank's box, for `Cut.windows`. It is empty if no other rank copies from it.
        pools: Each rank's pool.
        starts: The rows of `holders` for pool `p` are those from `starts[p]` to `starts[p + 1]`.
        holders: The ranks that hold each pool's windows.
        stops: Where each holder's range of lots ends, and the next holder's starts. A particle's
            lot is a hash of its id: `lot_of`.
    """

    boxes: Integers
    pools: Integers
    starts: Integers
    holders: Integers
    stops: Integers

    def holders_of(self, owner: int) -> list[int]:
        """Return the ranks that hold this rank's windows, itself first."""
        pool = self.pools[owner]
        holders = self.holders[self.starts[pool] : self.starts[pool + 1]].tolist()
        place = holders.index(owner)
        return list(holders[place:] + holders[:place])

    def lots_of(self, rank: int) -> Integers:
        """Return, for each owner, this rank's first lot and its stop; -1 where it is no holder."""
        rows = np.flatnonzero(self.holders == rank)
        pools = np.searchsorted(self.starts, rows, side="right") - 1
        lots = np.full((len(self.pools), 2), -1)
        lots[pools, 0] = np.where(rows > self.starts[pools], self.stops[rows - 1], 0)
        lots[pools, 1] = self.stops[rows]
        return lots[self.pools]


def make_plan(
    routes: Routes, cut: Cut, memory: Floats, costs: Costs, seeds: int = 0
) -> Plan | None:
    """Return the quicker of the plans with and without pools, if it beats plain POD.

    Args:
        memory: The bytes that each rank may spend on copies.
        seeds: The most seeds that a rank has to hand out.
    """
    ranks = len(memory)
    alone = np.arange(ranks)
    inside: Any = np.ones(len(routes.steps), bool)
    plain = _longest_steps(routes, inside, alone, Shares(alone, alone, np.ones(ranks)))
    even = routes.steps.sum() / ranks
    if plain <= _LEAST_GAIN * even:
        return None
    repayable = (plain - even) * costs.step / costs.byte / 2
    memory = np.minimum(memory, repayable)
    boxes = busy_boxes(routes, cut, ranks, np.sort(memory)[ranks // 2])
    inside = are_inside(routes.cell, boxes.take(routes.rank, axis=0))
    windows = cut.windows(boxes)
    if not windows.any():
        return None
    sizes = cut.bytes_by_rank(windows, ranks)
    window_counts = np.bincount(cut.blocks[:, RANK], windows.any(axis=1), ranks)
    movable, fixed = (sums(routes.rank, routes.steps * part, ranks) for part in (inside, ~inside))
    loads = Loads(movable, fixed, sizes, memory)
    copy_seconds = sizes * costs.byte + window_counts * costs.window

    best, least = None, plain * costs.step / _LEAST_GAIN - seeds * costs.particle
    joined = pooled(routes, loads)
    for pools in [alone] if (joined == alone).all() else [joined, alone]:
        shares = shared(pools, loads)
        seconds = _longest_steps(routes, inside, pools, shares) * costs.step
        seconds += longest_copy(pools, shares.pool, shares.holder, copy_seconds)
        if seconds < least:
            best, least = (pools, shares), seconds
        if least <= _LEAST_GAIN * even * costs.step:
            break
    return best and as_plan(boxes, *best)


def _longest_steps(
    routes: Routes, inside: NDArray[np.bool_], pools: Integers, shares: Shares
) -> float:
    """Estimate the call's time in steps, as if it were bulk-synchronous.

    By default a rank sends only when it is out of work. So a particle's n-th hop between pools
    starts a new round, and each round lasts as long as its busiest rank.
    """
    ranks, pool = len(pools), pools[routes.rank]
    hops = np.cumsum(np.diff(pool, prepend=pool[:1]) != 0)
    is_first = np.diff(routes.route, prepend=-1) != 0
    hops = np.minimum(hops - np.maximum.accumulate(hops * is_first), _MOST_HOPS)
    rounds = hops.max(initial=0) + 1

    def by_round(holder: Integers, steps: Floats) -> Floats:
        return sums(holder * rounds + hops, steps, ranks * rounds).reshape(ranks, rounds)

    loads = by_round(routes.rank, routes.steps * ~inside)
    movable = by_round(pool, routes.steps * inside)
    np.add.at(loads, shares.holder, movable[shares.pool] * shares.fraction[:, None])
    return float(loads.max(axis=0).sum())


def longest_copy(pools: Integers, pool: Integers, holder: Integers, seconds: Floats) -> float:
    """Return the most seconds that a rank spends on the windows that it sends and receives.

    Args:
        pool: With `holder`, as in `Shares`.
        seconds: What one copy of each rank's windows takes.
    """
    ranks = len(pools)
    holders = np.bincount(pool, minlength=ranks)
    each = np.bincount(pools, seconds, ranks) * np.minimum(holders - 1, 2)  # down a binary tree
    return float(np.bincount(holder, each[pool]).max())


def as_plan(boxes: Integers, pools: Integers, shares: Shares) -> Plan:
    starts = np.searchsorted(shares.pool, np.arange(len(pools) + 1))
    reached = np.cumsum(shares.fraction)
    before = (reached - shares.fraction)[starts[shares.pool]]
    stops = np.round((reached - before) * LOTS).astype(np.int64).clip(0, LOTS)
    stops[starts[shares.pool + 1] - 1] = LOTS
    is_copied = np.diff(starts)[pools] > 1
    return Plan(boxes * is_copied[:, None], pools, starts, shares.holder, stops)
