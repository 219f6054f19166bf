"""Send seeds and particles to the ranks that a plan names, and finished particles home again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from insitu_tune.advection.backend.jit import EntryPoint, array_of, dispatched, inlined, variants
from insitu_tune.advection.mesh.interface import NOWHERE, Point, is_finite, locate, lot_of, owners
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK, RectilinearGrid, box_holds
from insitu_tune.advection.mesh.refined import RefinedGrid
from insitu_tune.advection.parallel.balance.plan import Plan
from insitu_tune.advection.parallel.balance.windows import Integers
from insitu_tune.advection.parallel.delivery import Parcel, deliver
from insitu_tune.advection.parallel.injection import LocalSeeds
from insitu_tune.advection.records import FINISHED, ROUND_RECORDS, Records, in_pages, join
from insitu_tune.core.collective import Intracomm, together

_SEED = np.dtype([("id", "i8"), ("position", "f8", 3)])


class Router:
    """Finds, on any rank, the one rank whose `steps_here` holds for a particle."""

    def __init__(self, comm: Intracomm, grid: Any, plan: Plan, windows: Integers) -> None:
        self._comm, self._grid = comm, grid
        self._tables = grid, windows, plan.pools, plan.starts, plan.holders, plan.stops

    def route(self, departed: Records) -> Integers:
        columns = (departed[name] for name in ("id", "stage_position", "block"))
        return self._ranks(*map(np.ascontiguousarray, columns))

    def hand_out(self, seeds: LocalSeeds) -> LocalSeeds:
        """Return the seeds that this rank starts. A seed in no block stays put. Collective."""
        comm, arrived = self._comm, [np.empty(0, _SEED)]
        if seeds.replicated:
            with together(comm):
                arrived += [page[ranks == comm.rank] for ranks, page in self._parcels(seeds, 0)]
        else:
            deliver(comm, _SEED, self._parcels(seeds, comm.rank), arrived.append)
        with together(comm):
            own = join(arrived)
            return LocalSeeds(own["position"].copy(), own["id"].copy())

    def send_home(self, finished: list[Records]) -> list[Records]:
        """Move each particle to where plain POD ends it: the owner of its last block sampled.

        Collective. It empties `finished` as it goes.
        """

        def parcels() -> Iterator[Parcel]:
            for page in in_pages(finished, ROUND_RECORDS):
                homes = owners(self._grid, page["block"])
                yield np.where(homes == NOWHERE, self._comm.rank, homes), page

        arrived: list[Records] = []
        deliver(self._comm, FINISHED, parcels(), arrived.append)
        return arrived

    def _parcels(self, seeds: LocalSeeds, keeper: int) -> Iterator[Parcel]:
        for first in range(0, len(seeds.positions), ROUND_RECORDS):
            positions = np.ascontiguousarray(seeds.positions[first : first + ROUND_RECORDS])
            ids = seeds.ids_of(np.arange(first, first + len(positions)))
            ranks = self._ranks(ids, positions, np.full(len(ids), NOWHERE, np.int32))
            page = np.empty(len(ids), _SEED)
            page["id"], page["position"] = ids, positions
            yield np.where(ranks == NOWHERE, keeper, ranks), page

    def _ranks(self, ids: Any, positions: Any, blocks: Any) -> Integers:
        ranks = np.empty(len(ids), np.int64)
        rank_finder(type(self._grid))(*self._tables, ids, positions, blocks, ranks)
        return ranks


def _find_ranks(
    grid: Any,
    windows: Any,
    pools: Any,
    starts: Any,
    holders: Any,
    stops: Any,
    ids: Any,
    positions: Any,
    blocks: Any,
    ranks: Any,
) -> None:
    """Fill in `ranks`. A seed has `NOWHERE` for its block, and gets that rank if it is outside."""
    block = NOWHERE
    for n in range(len(ids)):
        point = positions[n, 0], positions[n, 1], positions[n, 2]
        ranks[n], is_seed = NOWHERE, blocks[n] == NOWHERE
        # Seeds come in bunches, so most are in the same window as the last.
        in_window = is_seed & _spans(grid, windows, block, point)
        if not in_window:
            if not is_finite(point):
                continue
            found = locate(grid, point, int(blocks[n]), (NOWHERE, NOWHERE, NOWHERE))
            block = found.block
            if block == NOWHERE or (found.outside and is_seed):
                continue
            in_window = box_holds(windows, block, 0, found.cell)
        ranks[n] = grid.boxes[block, RANK]
        if in_window:
            ranks[n] = holder_of(starts, holders, stops, pools[ranks[n]], ids[n])


@inlined
def holder_of(starts: Any, holders: Any, stops: Any, pool: int, particle_id: int) -> Any:
    """Return the rank that advects a particle in a pool's windows. The arrays are a `Plan`'s."""
    row, count, lot = starts[pool], starts[pool + 1] - starts[pool], lot_of(particle_id)
    while count > 1:  # a binary search with no branch, since lots are random
        half = count >> 1
        row, count = row + half * (lot >= stops[row + half - 1]), count - half
    return holders[row]


@dispatched
def _spans(grid: Any, windows: Any, block: int, point: Point) -> Any:
    """A quick test that a point is in a block's window. It may give false negatives."""
    raise NotImplementedError


_spans.register(RefinedGrid, lambda grid, windows, block, point: False)


@_spans.register(RectilinearGrid)
def _spans_coords(grid: RectilinearGrid, windows: Any, block: int, point: Point) -> Any:
    inside, coords = block != NOWHERE, grid.coords
    for axis in range(3):
        low, high = np.uint64(windows[block, LOW + axis]), np.uint64(windows[block, HIGH + axis])
        inside &= (coords[axis, low] <= point[axis]) & (point[axis] < coords[axis, high])
    return inside


@variants
def rank_finder(grid: type) -> EntryPoint:
    integers, positions = array_of(np.int64), array_of(np.float64, 2, readonly=True)
    tables = array_of(np.int64, 2), *[integers] * 4
    return EntryPoint(_find_ranks, grid, *tables, integers, positions, array_of(np.int32), integers)
