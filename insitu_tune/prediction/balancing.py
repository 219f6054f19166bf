"""Find the plan that a call with `balance` would follow, by the engine's own planner."""

from typing import NamedTuple

import numpy as np

from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.parallel.balance.pilot import POINTS_A_ROUTE, route_count
from insitu_tune.advection.parallel.balance.pilot_rule import CallSize
from insitu_tune.advection.parallel.balance.plan import Costs, Plan, longest_copy, make_plan
from insitu_tune.advection.parallel.balance.windows import Cut, Routes
from insitu_tune.prediction.legs import split_routes
from insitu_tune.prediction.trace import Integers, Trace

_MOST_PILOT_POINTS = 2_000_000


class Balancing(NamedTuple):
    """A plan, each block's window, and the most bytes that a rank sends and receives for it."""

    plan: Plan
    windows: Integers
    copied_bytes: float


def plan_balancing(
    trace: Trace, grid: RectilinearGrid, cut: Cut, call: CallSize, spare: float, costs: Costs
) -> Balancing | None:
    """Take the trace's last routes as the pilot. Return None if no plan pays."""
    sample = trace.last(min(route_count(call.particles, call.ranks), trace.routes))
    legs = split_routes(sample, grid, _MOST_PILOT_POINTS, every=-(-call.steps // POINTS_A_ROUTE))
    route = np.repeat(np.arange(legs.routes), np.diff(legs.offsets))
    rank, step = legs.rank.astype(np.int64), legs.step.astype(np.int64)
    routes = Routes.through(
        route, rank, trace.cells(legs.visit), step, call.particles / legs.routes
    )
    fullest = round(call.imbalance * call.particles / call.ranks)
    if not (plan := make_plan(routes, cut, np.full(call.ranks, spare), costs, fullest)):
        return None
    windows = cut.windows(plan.boxes)
    pool = np.repeat(np.arange(call.ranks), np.diff(plan.starts))
    sizes = cut.bytes_by_rank(windows, call.ranks)
    return Balancing(plan, windows, longest_copy(plan.pools, pool, plan.holders, sizes))
