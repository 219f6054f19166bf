"""`Replay`: simulate one workload on one number of ranks, under any settings."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insitu_tune.advection.kernels import needs_whole_blocks
from insitu_tune.advection.mesh.domain import checked_spare_memory
from insitu_tune.advection.mesh.rectilinear import HIGH, LOW, RANK, RectilinearGrid
from insitu_tune.advection.parallel.balance.pilot import POINTS_A_ROUTE, route_count
from insitu_tune.advection.parallel.balance.pilot_rule import PILOTS_A_PLAN, CallSize
from insitu_tune.advection.parallel.balance.plan import Costs, Plan, longest_copy, make_plan
from insitu_tune.advection.parallel.balance.windows import Cut, Routes
from insitu_tune.core.checks import as_count, check_names, check_types
from insitu_tune.core.errors import InputError
from insitu_tune.core.settings import SETTINGS, Settings
from insitu_tune.core.workload import Workload
from insitu_tune.files.loading import LoadedField
from insitu_tune.prediction.costs import CostsSource, load_costs
from insitu_tune.prediction.events import Replayed, play
from insitu_tune.prediction.search import best_settings
from insitu_tune.prediction.segments import Segments, cut_grid, split_routes
from insitu_tune.prediction.trace import (
    FieldReads,
    Integers,
    Trace,
    check_field,
    check_workload,
    routes_wanted,
    seed_box,
    trace_routes,
)

MOST_RANKS = 32_768
_FEW_ROUTES = 8  # for each rank
_FEW_STEPS = 0.01  # of the workload's
_MOST_SEGMENTS = 4_000_000  # a run of so many takes about half a second
_MOST_PILOT_POINTS = 2_000_000


class _Balancing(NamedTuple):
    """A plan, each block's window, and the most bytes that a rank sends and receives for it."""

    plan: Plan
    windows: Integers
    copied_bytes: float


class _Queued(NamedTuple):
    """Segments, and the order in which their routes are injected."""

    segments: Segments
    order: Integers


class Replay:
    """Simulates the engine's calls on a field that is loaded on one process.

    A call is one of many alike, as in situ: it has nothing to compile, and may keep a plan.

    Args:
        blocks: With `spare_memory`, as for `load_field`.
        costs: As for `load_costs`.
        trace: From `trace_routes`, of this field, seeding and steps, for as many ranks or more.
            That is not checked. Default: trace the routes now.

    Attributes:
        costs: May be replaced by others of the same kernel and threads.
    """

    def __init__(
        self,
        field: LoadedField,
        workload: Workload,
        step_size: float,
        ranks: int,
        costs: CostsSource = "cpu",
        *,
        blocks: Sequence[int] | None = None,
        spare_memory: float | None = None,
        trace: Trace | None = None,
    ) -> None:
        check_types(LoadedField, "what load_field returns", field=field)
        check_workload(workload)
        check_field(field)
        self.workload, self.ranks, self.costs = workload, checked_ranks(ranks), load_costs(costs)
        self._mean = workload.particles / self.ranks
        self._field, self._spare_memory = field, checked_spare_memory(spare_memory)
        self._grid = cut_grid(field, blocks, self.ranks)
        trace = trace or trace_routes(field, workload, step_size, self.ranks)
        self._trace = trace.first(routes_wanted(self.ranks))
        self._field_reads = FieldReads.of(self._trace, workload.particles, math.prod(field.shape))
        self._plain = self._queued(None)
        self._call = CallSize(self.ranks, workload.particles, workload.steps, *self._seed_spread())

    @property
    def imbalance(self) -> float:
        """The fullest rank's seeds over the mean."""
        return self._call.imbalance

    @property
    def routes(self) -> int:
        """How many routes stand for the particles, without `balance`."""
        return self._plain.segments.routes

    @property
    def mean_steps(self) -> float:
        """The steps that a particle takes before it ends."""
        segments = self._plain.segments
        return float(segments.step[segments.offsets[1:] - 1].mean())

    @property
    def is_undersampled(self) -> bool:
        """Whether the bounds on tracing and on segments have left too few routes to trust."""
        return self.routes < min(self.workload.particles, _FEW_ROUTES * self.ranks)

    @property
    def caveats(self) -> list[str]:
        """Sentences for the user, if the figures are rough or the job looks like a mistake."""
        holders, ranks, found = len(np.unique(self._grid.boxes[:, RANK])), self.ranks, []
        if holders < ranks:
            found.append(f"the cut gives a block to only {holders:,} of the {ranks:,} ranks")
        if self.is_undersampled:
            found.append(
                f"only {self.routes:,} routes were replayed for {ranks:,} ranks, so times and "
                "waiting are overstated, and the speedup and the settings are unreliable"
            )
        if self.mean_steps < _FEW_STEPS * self.workload.steps:
            found.append(
                f"a particle ends after {self.mean_steps:.3g} steps on average; "
                "check the field, and the unit of the step size"
            )
        return found

    def run(self, settings: Settings, limit: float = math.inf) -> Replayed:
        """Simulate a call, for at most `limit` of its seconds."""
        costs, levels = self.costs.seconds, math.log2(self.ranks)
        balances = settings.balance and self.ranks > 1
        balancing, (segments, order) = (self._balanced if balances else None) or (None, self._plain)
        fixed = costs.call + levels * (costs.collectives + balances * costs.balance)
        planning = levels * costs.plan + balancing.copied_bytes * costs.byte if balancing else 0.0

        # The costs of a seed and a hand-out fall half before the loop, and half after it.
        seeded, ending = self.imbalance * self._mean, self._most_ending
        injected = seeded
        if balancing:
            injected = min(seeded, self._on_fullest_rank(segments.rank[segments.offsets[:-1]]))
        hand_out = costs.hand_out / 2 if balancing else 0.0
        before = fixed + planning + seeded * hand_out + injected * costs.seed / 2
        after = ending * (costs.seed / 2 + hand_out)
        others_wait = (seeded + ending - 2 * self._mean) * hand_out
        others_wait += (injected + ending - 2 * self._mean) * costs.seed / 2

        reads = self._field_reads
        step = costs.step + reads.cells * costs.cell + reads.lines * costs.line
        how = settings, self.costs.lanes, costs._replace(step=step), max(limit - before, 0.0)
        loop = play(segments, order, self.ranks, self.workload.particles, *how)
        waiting = loop.idle_seconds / self.ranks
        pilots = waiting / PILOTS_A_PLAN if balancing else 0.0  # waiting brings a new one
        seconds = float(min(before + loop.seconds + after + pilots, limit))
        return Replayed(
            seconds,
            min((waiting + max(others_wait, 0.0)) / seconds, 1.0),
            float(loop.comm_seconds + (planning + seeded * hand_out) * self.ranks),
            round(loop.messages),
            round(loop.launches),
            seconds == limit,
            loop.effort,
        )

    def best(
        self, knobs: Collection[str] = tuple(SETTINGS), base: Settings | None = None
    ) -> tuple[Settings, Replayed]:
        """Search these settings, with the others as in `base`. Return the quickest found."""
        check_names(knobs, list(SETTINGS), "the search")
        fullest = math.ceil(self.imbalance * self._mean)
        free = set(knobs) - ({"balance"} if self.ranks == 1 else set())
        return best_settings(self.run, free, base or Settings(), self.workload.steps, fullest)

    @cached_property
    def _balanced(self) -> tuple[_Balancing, _Queued] | None:
        call, costs, domain = self._call, Costs().on_threads(self.costs.threads), self._field.domain
        if not (
            call.is_worth_a_first_pilot(costs)
            or call.is_worth_another(costs, self.run(Settings()).idle_share, 0.0, has_plan=False)
        ):
            return None
        whole_blocks = needs_whole_blocks(self.costs.kernel)
        cut = Cut.of(self._grid.boxes, domain.axes, 3 * domain.item_size, whole_blocks)
        spare = cut.spare_bytes(self._spare_memory, self.ranks)
        balancing = _plan_balancing(self._trace, self._grid, cut, call, spare, costs)
        return balancing and (balancing, self._queued(balancing))

    @cached_property
    def _most_ending(self) -> float:
        """The particles that plain POD leaves on the fullest rank."""
        segments = self._plain.segments
        return self._on_fullest_rank(segments.rank[segments.offsets[1:] - 2])

    def _on_fullest_rank(self, ranks: NDArray[np.int32]) -> float:
        """Return the most particles on one rank, given the rank of each route."""
        return float(np.bincount(ranks).max() * self.workload.particles / len(ranks))

    def _queued(self, balancing: _Balancing | None) -> _Queued:
        planned = balancing and (balancing.plan, balancing.windows)
        segments = split_routes(self._trace, self._grid, _MOST_SEGMENTS, planned)
        # Injection sorts the seeds by their place, x first.
        return _Queued(
            segments, np.argsort(self._trace.visits[segments.visit[segments.offsets[:-1]]])
        )

    def _seed_spread(self) -> tuple[float, float]:
        """Return the seeds' imbalance, and the share of the domain's volume that they fill."""
        domain, boxes, segments = self._field.domain, self._grid.boxes, self._plain.segments
        low, high = seed_box(self._field, self.workload.seeding)
        shares, volume = np.ones(len(boxes)), 1.0
        for a, axis in enumerate(domain.axes):
            if not axis.flat:
                ends = axis.coords[boxes[:, [LOW + a, HIGH + a]]].clip(low[a], high[a])
                shares *= np.diff(ends)[:, 0] / (high[a] - low[a])
                volume *= (high[a] - low[a]) / np.ptp(axis.bounds)
        fullest = np.bincount(boxes[:, RANK], shares).max()
        if segments.routes == self.workload.particles:
            fullest = np.bincount(segments.rank[segments.offsets[:-1]]).max() / segments.routes
        return max(float(fullest) * self.ranks, 1.0), volume


def _plan_balancing(
    trace: Trace, grid: RectilinearGrid, cut: Cut, call: CallSize, spare: float, costs: Costs
) -> _Balancing | None:
    """Run the engine's planner, with the trace's last routes as the pilot. None if no plan pays."""
    sample = trace.last(min(route_count(call.particles, call.ranks), trace.routes))
    segments = split_routes(
        sample, grid, _MOST_PILOT_POINTS, every=-(-call.steps // POINTS_A_ROUTE)
    )
    route = np.repeat(np.arange(segments.routes), np.diff(segments.offsets))
    rank, step = segments.rank.astype(np.int64), segments.step.astype(np.int64)
    weight = call.particles / segments.routes
    routes = Routes.through(route, rank, trace.cells(segments.visit), step, weight)
    fullest = round(call.imbalance * call.particles / call.ranks)
    if not (plan := make_plan(routes, cut, np.full(call.ranks, spare), costs, fullest)):
        return None
    windows = cut.windows(plan.boxes)
    pool = np.repeat(np.arange(call.ranks), np.diff(plan.starts))
    sizes = cut.bytes_by_rank(windows, call.ranks)
    return _Balancing(plan, windows, longest_copy(plan.pools, pool, plan.holders, sizes))


def checked_ranks(ranks: object) -> int:
    if (count := as_count(ranks, "ranks", 1)) > MOST_RANKS:
        raise InputError(f"a replay takes at most {MOST_RANKS:,} ranks, not {count:,}")
    return count
